//! Lays out JSON for a terminal without interpreting it, so that no number is rounded and no string is refused.

use std::io::{self, Write};

/// Writes valid JSON indented by two. `show` may change the text of each string.
pub(super) fn write_pretty(json: &str, show: impl Fn(String) -> String, out: &mut impl Write) -> io::Result<()> {
    let (mut rest, mut depth) = (json.trim_start(), 0usize);
    let new_line = |depth: usize, out: &mut dyn Write| write!(out, "\n{:1$}", "", 2 * depth.min(DEEPEST_INDENT));
    while let Some(first) = rest.bytes().next() {
        let length = match first {
            b'"' => string_length(rest),
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            _ => rest.find([',', '}', ']', ' ', '\t', '\r', '\n']).unwrap_or(rest.len()),
        };
        let token = &rest[..length];
        rest = rest[length..].trim_start();
        match first {
            b'"' => write_string(token, &show, out)?,
            b'{' | b'[' if rest.starts_with(['}', ']']) => {
                write!(out, "{token}{}", &rest[..1])?;
                rest = rest[1..].trim_start();
            }
            b'{' | b'[' | b',' => {
                depth += usize::from(first != b',');
                out.write_all(token.as_bytes()).and_then(|()| new_line(depth, out))?;
            }
            b'}' | b']' => {
                depth = depth.saturating_sub(1);
                new_line(depth, out).and_then(|()| out.write_all(token.as_bytes()))?;
            }
            b':' => out.write_all(b": ")?,
            _ => out.write_all(token.as_bytes())?,
        }
    }
    out.write_all(b"\n").and_then(|()| out.flush())
}

fn string_length(text: &str) -> usize {
    let mut is_escaped = true;
    let end = text.bytes().position(|byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    });
    end.map_or(text.len(), |end| end + 1)
}

/// Needless escapes are undone, and those added that JSON does not demand for characters that steer a terminal.
fn write_string(token: &str, show: impl Fn(String) -> String, out: &mut impl Write) -> io::Result<()> {
    let text = match serde_json::from_str(token) {
        Ok(text) => serde_json::to_string(&show(text))?,
        // It holds half a surrogate pair, which only its escape can spell.
        Err(_) => show(token.to_owned()),
    };
    let is_control = |c: char| ('\u{7f}'..='\u{9f}').contains(&c);
    text.split_inclusive(is_control).try_for_each(|part| match part.chars().next_back().filter(|c| is_control(*c)) {
        Some(c) => write!(out, "{}\\u{:04x}", &part[..part.len() - c.len_utf8()], u32::from(c)),
        None => out.write_all(part.as_bytes()),
    })
}

const DEEPEST_INDENT: usize = 64;
