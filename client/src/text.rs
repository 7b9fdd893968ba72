//! Makes other people's text fit to show.

use url::{Position, Url};

/// The text on one line, without control characters or marks that reorder what a terminal shows.
pub fn printable(text: &str) -> String {
    let visible = text.chars().filter_map(|c| match c {
        '\n' | '\t' | '\u{2028}' | '\u{2029}' => Some(' '),
        '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => None,
        c => (!c.is_control()).then_some(c),
    });
    visible.collect()
}

/// The text, cut to a length that suits a message. What may echo a secret goes through a `Redactor` instead.
pub(crate) fn excerpt(text: &str) -> String {
    let text = printable(text);
    match text.char_indices().nth(LONGEST_EXCERPT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.trim().to_owned(),
    }
}

/// A URL without its user, path and query, where keys are sometimes kept.
pub(crate) fn origin(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort])
}

/// The text of a file without the byte order mark that some editors put first.
pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

const LONGEST_EXCERPT: usize = 400;
