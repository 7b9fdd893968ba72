//! The library's modules import one way.

use std::fs;
use std::path::Path;

/// From the bottom up. A module may name only those on earlier lines.
const LAYERS: &[&[&str]] = &[
    &["clock", "revision", "secret", "text"],
    &["error"],
    &["file", "redact"],
    &["config"],
    &["net"],
    &["oauth"],
    &["store"],
    &["grant"],
    &["mcp"],
    &["doctor"],
    &["home"],
    &["dashboard", "proxy"],
];

#[test]
fn no_module_names_one_above_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code_in(&src.join("lib.rs"));
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let modules: Vec<_> = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert_eq!(modules.len(), LAYERS.concat().len(), "every module of lib.rs has a place in LAYERS");

    let mut upward = Vec::new();
    for module in modules {
        let folder = src.join(module);
        let code = code_in(&if folder.is_dir() { folder } else { folder.with_extension("rs") });
        for name in code.split("crate::").skip(1).flat_map(first_segments) {
            let owner = if layer(name).is_some() { Some(name) } else { exporter(&root, name) };
            if owner.is_some_and(|owner| owner != module && layer(owner) >= layer(module)) {
                upward.push(format!("{module} names {name}"));
            }
        }
    }
    assert_eq!(upward, Vec::<String>::new());
}

/// The Rust in a file or below a folder, without comments.
fn code_in(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code_in(&entry.unwrap().path())).collect();
    }
    let text =
        if path.extension().is_some_and(|it| it == "rs") { fs::read_to_string(path).unwrap() } else { "".into() };
    text.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

/// The names at the start of `a::b` or of `{a, b::c}`.
fn first_segments(path: &str) -> Vec<&str> {
    match path.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').filter_map(|item| words(item).next()).collect(),
        None => words(path).take(1).collect(),
    }
}

/// The module from which lib.rs re-exports this name.
fn exporter<'a>(root: &'a str, name: &str) -> Option<&'a str> {
    let mut exports = root.split("pub use ").skip(1).filter_map(|rest| rest.split(';').next());
    words(exports.find(|export| words(export).any(|word| word == name))?).next()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
