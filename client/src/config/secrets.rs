//! What in a server's settings must not be shown.

use url::Url;

use crate::{Secret, Settings};

impl Settings {
    /// Whatever came from a variable or is sent in a header, and what looks like a key in the URL.
    pub(crate) fn secrets(&self) -> Vec<Secret> {
        let variables = self.provenance.secrets.iter().flat_map(|value| in_variable(value.expose().trim()));
        let headers = self.headers.values().flat_map(|value| in_header(&String::from_utf8_lossy(value.as_bytes())));
        variables.chain(headers).chain(keys_in(&self.url)).map(Secret::new).collect()
    }
}

/// Of a whole URL the host stays visible, as it is to the network.
fn in_variable(value: &str) -> Vec<String> {
    match Url::parse(value).ok().filter(|url| matches!(url.scheme(), "https" | "http")) {
        Some(url) => keys_in(&url).chain([url.path().trim_matches('/').to_owned()]).collect(),
        None => vec![value.to_owned()],
    }
}

/// A server may echo the credential without its scheme, or one cookie of several.
fn in_header(value: &str) -> Vec<String> {
    let credential = value.split_once(' ').map(|(_, rest)| rest.trim());
    let members = value.split([';', ',']).filter_map(|member| Some(member.split_once('=')?.1.trim_matches([' ', '"'])));
    [value].into_iter().chain(credential).chain(members).map(str::to_owned).collect()
}

fn keys_in(url: &Url) -> impl Iterator<Item = String> + use<'_> {
    let segments = url.path().split('/').filter(|segment| is_key(segment));
    segments.map(str::to_owned).chain(url.query_pairs().map(|(_, value)| value.into_owned()))
}

/// Whether a URL, as it is written in the file, spells out a key rather than naming a variable.
pub(super) fn spells_a_key(url: &str) -> bool {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let segments = address.split('/').skip(3).filter(|segment| is_key(segment));
    segments.chain(query.split('&')).any(|part| !part.is_empty() && !names_a_variable(part))
}

pub(super) fn names_a_variable(value: &str) -> bool {
    value.contains("${") && value.ends_with('}')
}

fn is_key(segment: &str) -> bool {
    segment.len() >= SHORTEST_KEY && segment.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

const SHORTEST_KEY: usize = 16;
