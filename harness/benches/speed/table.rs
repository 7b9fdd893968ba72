//! Prints figures as Markdown, and collects how they compare with the targets.

use std::sync::Mutex;
use std::time::Duration;

static TARGETS: Mutex<Vec<[String; 4]>> = Mutex::new(Vec::new());

pub fn heading<const N: usize>(columns: [&str; N]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(N));
}

pub fn row<const N: usize>(cells: [&str; N]) {
    println!("| {} |", cells.join(" | "));
}

pub fn target(work: &str, goal: &str, measured: String, is_met: bool) {
    let cells = [work.to_owned(), goal.to_owned(), measured, verdict(is_met).to_owned()];
    TARGETS.lock().expect("no panic while it is locked").push(cells);
}

/// A target that a peer's figure be so many times ours.
pub fn lead(work: &str, peer: &str, wanted: f64, ratio: f64) {
    target(work, &format!("{peer} takes {wanted}× or more"), format!("{ratio:.1}×"), ratio >= wanted);
}

pub fn print_targets() {
    println!("\n### Targets");
    heading(["Work", "Target", "Measured", "Met"]);
    for cells in TARGETS.lock().expect("no panic while it is locked").iter() {
        row(cells.each_ref().map(String::as_str));
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "**no**" }
}

pub fn time(duration: Duration) -> String {
    let (value, unit) = match duration.as_secs_f64() {
        seconds @ 1.0.. => (seconds, "s"),
        seconds @ 0.001.. => (seconds * 1e3, "ms"),
        seconds => (seconds * 1e6, "µs"),
    };
    format!("{value:.*} {unit}", usize::from(value < 100.0))
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
