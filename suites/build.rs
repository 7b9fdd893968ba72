//! `include_dir!` cannot tell cargo which files it read, so this does.

fn main() {
    for folder in ["adapters", "cases", "quirks", "regressions", "rules", "targets", "variants", "vendors"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
