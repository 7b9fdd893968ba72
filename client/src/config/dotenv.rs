//! `.env` in the dialect of python-dotenv, which Hermes uses. There a bare `$` is plain text; the Rust crates expand
//! it, and so spoil secrets.

use crate::text::without_bom;

/// The assignments in order. A value whose quote is never closed is missing.
pub(super) fn parse(text: &str) -> Vec<(String, Option<String>)> {
    let text = without_bom(text).replace("\r\n", "\n").replace('\r', "\n");
    let (mut assignments, mut rest) = (Vec::new(), text.as_str());
    while !rest.is_empty() {
        let (line, mut next) = split_line(rest);
        if let Some((left, value)) = line.split_once('=').filter(|_| !line.trim_start().starts_with('#')) {
            let name = left.trim();
            let name = name.strip_prefix("export").filter(|it| it.starts_with([' ', '\t'])).unwrap_or(name);
            let value = match value.trim_start().starts_with(['"', '\'']) {
                true => unquote(rest[left.len() + 1..].trim_start()).map(|(value, after)| {
                    next = after;
                    value
                }),
                false => Some(without_comment(value).trim().to_owned()),
            };
            assignments.push((name.trim().trim_matches('\'').to_owned(), value));
        }
        rest = next;
    }
    assignments
}

/// The value, and the lines after it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut chars = text.chars();
    let (quote, mut value) = (chars.next()?, String::new());
    loop {
        match chars.next()? {
            '\\' => match (chars.next()?, quote) {
                (c @ ('\\' | '\''), _) | (c @ '"', '"') => value.push(c),
                ('n', '"') => value.push('\n'),
                ('r', '"') => value.push('\r'),
                ('t', '"') => value.push('\t'),
                (c, _) => value.extend(['\\', c]),
            },
            c if c == quote => break,
            c => value.push(c),
        }
    }
    // Otherwise this quote opens another assignment's value.
    let (trailer, next) = split_line(chars.as_str());
    (trailer.trim().is_empty() || trailer.trim_start().starts_with('#')).then_some((value, next))
}

fn without_comment(value: &str) -> &str {
    &value[..[" #", "\t#"].iter().filter_map(|mark| value.find(mark)).min().unwrap_or(value.len())]
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::parse;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_value_comes_back_whole(value in "(\\PC|\n)*", quote in "[\"']", start in "\u{feff}?(export )?", end in "( # x)?\r?\n") {
            let escaped = value.replace('\\', "\\\\").replace(&quote, &format!("\\{quote}"));
            let read = parse(&format!("{start}KEY = {quote}{escaped}{quote}{end}# KEY=no\nnonsense\n"));
            prop_assert_eq!(read, [("KEY".to_owned(), Some(value))]);
        }

        #[test]
        fn a_bare_value_keeps_its_dollars_and_hashes(value in "[a-z$#=]+", end in "( # x)?\r?\n") {
            let read = parse(&format!("KEY={value}{end}"));
            prop_assert_eq!(read, [("KEY".to_owned(), Some(value))]);
        }
    }
}
