//! `${VARIABLE}` in a setting, filled from the home's `.env` or else the environment.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::env;
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use super::{ENV_FILE, read_text};
use crate::error::Result;
use crate::text::without_bom;

pub(super) struct Variables {
    dir: PathBuf,
    file: OnceCell<Result<HashMap<String, String>>>,
}

impl Variables {
    pub(super) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), file: OnceCell::new() }
    }

    /// An unset variable is an error: sent as literal text, it would pass for a wrong secret.
    pub(super) fn expand(&self, text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, (name, after))) =
            rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
        {
            expanded.push_str(before);
            expanded.push_str(&self.value(name.strip_prefix("env:").unwrap_or(name).trim())?);
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// A file named in a setting: `~` is the user's home, and a relative path starts beside `config.yaml`.
    pub(super) fn path(&self, text: &str) -> PathBuf {
        match (text.strip_prefix("~/"), env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.dir.join(text),
        }
    }

    fn value(&self, name: &str) -> Result<String, String> {
        let path = self.dir.join(ENV_FILE);
        let file = self.file.get_or_init(|| read_text(&path).map(|text| parse_env(&text)));
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let value = match name {
            "userHome" => env::home_dir().as_deref().map(text),
            "workspaceFolder" => env::current_dir().ok().as_deref().map(text),
            "workspaceFolderBasename" => env::current_dir().ok().and_then(|dir| Some(text(dir.file_name()?.as_ref()))),
            "pathSeparator" | "/" => Some(MAIN_SEPARATOR_STR.to_owned()),
            _ => file.as_ref().map_err(ToString::to_string)?.get(name).cloned().or_else(|| env::var(name).ok()),
        };
        value.ok_or_else(|| format!("the variable {name} is set neither in the environment nor in {}", path.display()))
    }
}

/// The dialect of python-dotenv, in which a bare `$` is plain text. The Rust crates expand it, and so spoil secrets.
fn parse_env(text: &str) -> HashMap<String, String> {
    let assignment = |line: &str| {
        let line = line.trim();
        let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
        (!name.starts_with('#')).then(|| (name.trim().to_owned(), unquote(value)))
    };
    without_bom(text).split(['\r', '\n']).filter_map(assignment).collect()
}

fn unquote(value: &str) -> String {
    let mut chars = value.trim_start().chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        let comment = [" #", "\t#"].iter().filter_map(|mark| value.find(mark)).min();
        return value[..comment.unwrap_or(value.len())].trim().to_owned();
    };
    let mut text = String::new();
    while let Some(c) = chars.next().filter(|c| *c != quote) {
        match (c, chars.clone().next()) {
            ('\\', Some('n')) if quote == '"' => text.extend(chars.next().map(|_| '\n')),
            ('\\', Some(next)) if next == quote || next == '\\' => text.extend(chars.next()),
            _ => text.push(c),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::parse_env;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_value_comes_back_whole(value in "\\PC*", quote in "[\"']", start in "\u{feff}?(export )?", end in "( # x)?\r?\n") {
            let escaped = value.replace('\\', "\\\\").replace(&quote, &format!("\\{quote}"));
            let read = parse_env(&format!("{start}KEY = {quote}{escaped}{quote}{end}# KEY=no\nnonsense\n"));
            prop_assert_eq!(read.into_iter().collect::<Vec<_>>(), [("KEY".to_owned(), value)]);
        }

        #[test]
        fn a_bare_value_keeps_its_dollars_and_hashes(value in "[a-z$#=]+", end in "( # x)?\r?\n") {
            let read = parse_env(&format!("KEY={value}{end}"));
            prop_assert_eq!(&read["KEY"], &value);
        }
    }
}
