//! Changes one value in YAML text, and keeps its comments, its line endings and every other key.

use std::str::FromStr;

use serde_json::{Value, json};
use yaml_edit::{Document, Mapping, YamlFile};

use crate::text::without_bom;

/// Sets the value under these keys, or with none removes the last key. Nothing is returned if the text has no such place.
pub(super) fn change(before: &str, keys: &[&str], value: Option<&Value>) -> Option<String> {
    let body = without_bom(before);
    let (bom, newline) = (&before[..before.len() - body.len()], if body.contains("\r\n") { "\r\n" } else { "\n" });
    let mut text = body.replace("\r\n", "\n");
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    let file = YamlFile::from_str(&text).ok()?;
    let after = match file.document().and_then(|document| document.as_mapping()) {
        Some(root) => {
            change_in(&root, keys, value)?;
            below_comments(&text, file.to_string())
        }
        // There is at most a comment to keep.
        None => text + &to_yaml(&nest(keys, value?))?,
    };
    Some(format!("{bom}{}", after.replace('\n', newline)))
}

fn change_in(parent: &Mapping, keys: &[&str], value: Option<&Value>) -> Option<()> {
    let (key, inner) = keys.split_first()?;
    let is_it = |written: &yaml_edit::YamlNode| written.as_scalar().is_some_and(|scalar| scalar.as_string() == *key);
    let written = parent.keys().filter(is_it).last();
    let child = written.as_ref().and_then(|key| parent.get_mapping(key)).filter(|child| !child.is_empty());
    match (child.filter(|_| !inner.is_empty()), value) {
        (Some(child), _) => change_in(&child, inner, value),
        (None, None) => parent.remove(written.filter(|_| inner.is_empty())?).map(drop),
        (None, Some(value)) => {
            // The serializer quotes whatever an older YAML parser would take for a date or a boolean, keys too.
            let pair = nest(keys, value);
            let yaml = if parent.is_flow_style() { pair.to_string() } else { to_yaml(&pair)? };
            let (quoted, value) = Document::from_str(&yaml).ok()?.as_mapping()?.iter().next()?;
            parent.set(written.unwrap_or(quoted), value);
            Some(())
        }
    }
}

/// Moves new lines past the comments that end the block above them, which the editor would part from their block.
fn below_comments(before: &str, after: String) -> String {
    let (old, new): (Vec<_>, Vec<_>) = (before.split_inclusive('\n').collect(), after.split_inclusive('\n').collect());
    let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let end = start + new.len().saturating_sub(old.len());
    if end == start || old[start..] != new[end..] {
        return after;
    }
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let is_inner_comment = |line: &&&str| line.trim_start().starts_with('#') && indent(line) > indent(new[start]);
    let comments = start + old[start..].iter().take_while(is_inner_comment).count();
    [&old[..comments], &new[start..end], &old[comments..]].concat().concat()
}

fn nest(keys: &[&str], value: &Value) -> Value {
    keys.iter().rfold(value.clone(), |inner, key| json!({ *key: inner }))
}

fn to_yaml(value: &Value) -> Option<String> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false }).ok()
}
