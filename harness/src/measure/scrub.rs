//! The only ways in which a server's text gets into a measurement. Each admits a known form, and drops the rest.

use serde_json::Value;

/// The words that a path may keep. Any other segment could name a user or a tenant, or be a key.
const PATH_WORDS: &str = "access api as auth authorization authorize clients common connect dcr default id issuer login \
    mcp o oauth oauth2 oidc openid protected protocol realms reg register registration registrations resource \
    revocation revoke server services sse tenant token tokens well known";

/// The words that may follow a dot in a scope. With any other it could be a host.
const SCOPE_WORDS: &str =
    "access admin all call default delete execute full list manage read readonly readwrite tools write";

/// A path of the same shape, with `id` for each segment that is not made of usual words.
pub(super) fn path(path: &str) -> String {
    let is_version = |word: &str| word.len() <= 2 && word.trim_start_matches('v').bytes().all(|b| b.is_ascii_digit());
    let is_usual = |word: &str| is_version(word) || PATH_WORDS.split(' ').any(|usual| usual == word);
    let keeps = |segment: &str| segment.len() <= 32 && segment.split(['-', '_', '.']).all(is_usual);
    path.split('/').map(|segment| if keeps(segment) { segment } else { "id" }).collect::<Vec<_>>().join("/")
}

/// An error code or a token type.
pub(super) fn code(text: &str) -> Option<String> {
    let is_word = |word: &str| (1..=16).contains(&word.len()) && word.bytes().all(|b| b.is_ascii_alphabetic());
    (text.len() <= 48 && text.split('_').all(is_word)).then(|| text.to_owned())
}

/// Advertised scopes. One that could hold a host or an identifier is numbered instead.
pub(super) fn scopes<'a>(advertised: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    const MOST: usize = 32;
    let is_plain = |scope: &str| {
        let digits = scope.bytes().filter(u8::is_ascii_digit).count();
        let is_usual = |word: &str| SCOPE_WORDS.split(' ').any(|usual| usual.eq_ignore_ascii_case(word));
        scope.split('.').skip(1).all(is_usual)
            && scope.len() <= 32
            && digits <= 2
            && scope.bytes().all(|b| b.is_ascii_alphanumeric() || b":._-".contains(&b))
    };
    let name = |(number, scope)| if is_plain(scope) { String::from(scope) } else { format!("scope-{number}") };
    (1..=MOST).zip(advertised.into_iter().filter(|scope| !scope.is_empty())).map(name).collect()
}

/// A token that can be told from others. Tools that clean a capture put one placeholder in the place of all.
pub(super) fn distinct(token: &Value) -> Option<&str> {
    let is_placeholder = |text: &str| {
        let text = text.to_ascii_lowercase();
        ["redacted", "removed", "sanitized", "masked", "***"].iter().any(|mark| text.contains(mark))
            || text.bytes().all(|byte| byte == b'x')
    };
    token.as_str().filter(|text| !is_placeholder(text))
}
