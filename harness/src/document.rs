//! Reads the TOML files that users write, and says where and why one is wrong.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// The largest file that is read. A plan of 1,000 steps is about 40 KiB.
pub const MAX_BYTES: u64 = 4 << 20;

/// The text of a TOML file, with the name to blame.
#[derive(Clone, Debug)]
pub struct Document {
    name: String,
    text: String,
}

/// What is wrong with a file, ready to show.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct DocumentError(pub String);

impl Document {
    /// A document that is already in memory.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// Reads a UTF-8 file of at most [`MAX_BYTES`].
    pub fn read(path: &Path) -> Result<Self, DocumentError> {
        let name = path.display().to_string();
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .map_err(|error| DocumentError(format!("cannot read {name}: {error}")))?;
        if text.len() as u64 > MAX_BYTES {
            return Err(DocumentError(format!("{name} is larger than {} MiB", MAX_BYTES >> 20)));
        }
        Ok(Self { name, text })
    }

    /// Its text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The folder that paths in it start from.
    pub fn folder(&self) -> &Path {
        Path::new(&self.name).parent().unwrap_or(Path::new(""))
    }

    /// Parses the whole document.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, DocumentError> {
        toml::from_str(&self.text).map_err(|error| self.blame(error.span(), &with_suggestion(error.message())))
    }

    /// An error that points at the first mention of `needle`, for faults that only show after parsing.
    pub fn error_at(&self, needle: &str, message: &str) -> DocumentError {
        self.blame(self.text.find(needle).map(|start| start..start + needle.len()), message)
    }

    fn blame(&self, span: Option<Range<usize>>, message: &str) -> DocumentError {
        let Some(span) = span else { return DocumentError(format!("{}: {message}", self.name)) };
        let snippet = Snippet::source(&self.text).path(&self.name).annotation(AnnotationKind::Primary.span(span));
        DocumentError(Renderer::plain().render(&[Level::ERROR.no_name().primary_title(message).element(snippet)]))
    }
}

/// Deserializes a table that was put together from several sources.
pub fn from_table<T: DeserializeOwned>(table: Table) -> Result<T, DocumentError> {
    table.try_into().map_err(|error: toml::de::Error| DocumentError(with_suggestion(error.message())))
}

/// Lays `overlay` over `base`: tables merge, and any other value replaces the one under it.
pub fn merge(base: &mut Table, overlay: &Table) {
    for (key, value) in overlay {
        match (base.get_mut(key), value) {
            (Some(Value::Table(below)), Value::Table(above)) => merge(below, above),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

/// Each value that is not a table, with its dotted key as TOML spells it.
pub fn dotted(table: &Table) -> Vec<(String, &Value)> {
    let mut pairs = Vec::new();
    for (key, value) in table {
        let key = toml_edit::Key::new(key.as_str());
        match value {
            Value::Table(inner) => {
                pairs.extend(dotted(inner).into_iter().map(|(rest, it)| (format!("{key}.{rest}"), it)))
            }
            _ => pairs.push((key.to_string(), value)),
        }
    }
    pairs
}

/// "; did you mean `x`?" with the names nearest to a mistyped one, or nothing if none is near.
pub fn did_you_mean<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&typed, name).max(if name.contains(&typed) { 0.8 } else { 0.0 });
    let mut near: Vec<_> = names.into_iter().map(|name| (likeness(name), name)).filter(|(s, _)| *s >= 0.8).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near: Vec<_> = near.iter().take(3).map(|(_, name)| format!("`{name}`")).collect();
    if near.is_empty() { String::new() } else { format!("; did you mean {}?", near.join(" or ")) }
}

/// Serde lists every name that it would accept; the nearest one is more use.
fn with_suggestion(message: &str) -> String {
    let unknown = message.starts_with("unknown field") || message.starts_with("unknown variant");
    let mut quoted = message.split('`').skip(1).step_by(2);
    let hint = quoted.next().filter(|_| unknown).map(|typed| did_you_mean(typed, quoted)).unwrap_or_default();
    match message.split_once(", expected") {
        Some((problem, " u8" | " u16" | " u32" | " u64" | " usize")) => format!("{problem}, expected a whole number"),
        Some((problem, " a sequence")) => format!("{problem}, expected a list in square brackets"),
        Some((problem, _)) if !hint.is_empty() => format!("{problem}{hint}"),
        _ => message.to_owned(),
    }
}
