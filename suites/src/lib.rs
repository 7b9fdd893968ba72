//! The data that grantlab ships with, embedded so that an installed binary needs no other file.

use include_dir::{Dir, DirEntry, include_dir};

/// One folder of embedded files.
#[derive(Clone, Copy, Debug)]
pub struct Folder(&'static Dir<'static>);

/// Sources of the adapters that built-in targets install.
pub static ADAPTERS: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/adapters"));
/// Written cases, one folder for each area.
pub static CASES: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/cases"));
/// The cases that each edition of the suite added.
pub static EDITIONS: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/editions"));
/// Named server behaviours.
pub static QUIRKS: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/quirks"));
/// Shrunk counterexamples that once found a bug.
pub static REGRESSIONS: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/regressions"));
/// What each rule demands, with its level and source.
pub static RULES: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/rules"));
/// How to start each built-in client.
pub static TARGETS: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/targets"));
/// Overlays that a case can be run under.
pub static VARIANTS: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/variants"));
/// Combinations of quirks that model a vendor.
pub static VENDORS: Folder = Folder(&include_dir!("$CARGO_MANIFEST_DIR/vendors"));

impl Folder {
    /// Every text file at any depth, as its relative path and its contents, sorted by path.
    pub fn files(self) -> Vec<(&'static str, &'static str)> {
        let mut files = Vec::new();
        let mut pending = vec![self.0];
        while let Some(dir) = pending.pop() {
            for entry in dir.entries() {
                match entry {
                    DirEntry::Dir(inner) => pending.push(inner),
                    DirEntry::File(file) => files.extend(file.path().to_str().zip(file.contents_utf8())),
                }
            }
        }
        files.sort_unstable();
        files
    }

    /// Every TOML file, as its relative path without the extension and its contents.
    pub fn documents(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.files().into_iter().filter_map(|(path, text)| Some((path.strip_suffix(".toml")?, text)))
    }

    /// The TOML file that [`Folder::documents`] lists under `name`.
    pub fn document(self, name: &str) -> Option<&'static str> {
        self.0.get_file(format!("{name}.toml"))?.contents_utf8()
    }
}
