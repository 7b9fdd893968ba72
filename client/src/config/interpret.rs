//! From an entry's text to settings. An error names the key, and never quotes a value that may be secret.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::keys::IgnoredKey;
use super::node::Node;
use super::read_text;
use super::settings::{Provenance, parse_server_url};
use super::variables::Variables;
use crate::{Auth, OAuthSettings, Protocol, Secret, Settings, Verification};

type Parsed<T> = Result<T, String>;

pub(super) fn settings(node: &Node, variables: &Variables) -> Parsed<Settings> {
    node.pairs().ok_or("it must be a mapping, such as `url: https://example.com/mcp`")?;
    let entry = &mut Reader::new(node, variables);
    let Some(url) = entry.read("url", parse_server_url)? else {
        let misspelt = IgnoredKey::find(node, &entry.known).into_iter().find(|ignored| ignored.stands_for("url"));
        return Err(misspelt.map_or("url is missing".to_owned(), |key| format!("url is missing, and {key}")));
    };
    let default = Settings::for_url(url);
    entry.read("transport", |name| match name.eq_ignore_ascii_case("sse") {
        true => Err("is `sse`, but only Streamable HTTP is supported".to_owned()),
        false => Ok(()),
    })?;
    let verification = |value: &str| match flag(value) {
        Ok(true) => Ok(Verification::System),
        Ok(false) => Ok(Verification::Off),
        Err(_) => Ok(Verification::File(variables.path(value))),
    };
    let headers = entry.pairs("headers")?;
    Ok(Settings {
        auth: entry.read("auth", choice)?.unwrap_or(Auth::Unstated),
        headers: headers.iter().map(|(name, value)| header(name, value)).collect::<Parsed<_>>()?,
        enabled: entry.read("enabled", flag)?.unwrap_or(default.enabled),
        timeout: entry.read("timeout", seconds)?.unwrap_or(default.timeout),
        connect_timeout: entry.read("connect_timeout", seconds)?.unwrap_or(default.connect_timeout),
        protocol: entry.read("protocol", protocol)?.unwrap_or(default.protocol),
        ssl_verify: entry.read("ssl_verify", verification)?.unwrap_or(default.ssl_verify),
        client_cert: client_cert(entry)?,
        allow_http: entry.read("allow_http", flag)?.unwrap_or(default.allow_http),
        allow_private_network: entry.read("allow_private_network", flag)?.unwrap_or(default.allow_private_network),
        oauth: oauth(entry)?,
        url: default.url,
        provenance: Provenance { ignored: IgnoredKey::find(node, &entry.known), ..entry.provenance.clone() },
    })
}

/// Whether the entry says `enabled: false`, whatever else is wrong with it.
pub(super) fn is_disabled(node: &Node, variables: &Variables) -> bool {
    Reader::new(node, variables).read("enabled", flag) == Ok(Some(false))
}

/// The entry's URL, whatever else is wrong with it.
pub(super) fn url(node: &Node, variables: &Variables) -> Option<url::Url> {
    Reader::new(node, variables).read("url", parse_server_url).ok()?
}

/// In Hermes' form of the list, a third item that names no file is the key's passphrase.
fn client_cert(entry: &mut Reader<'_>) -> Parsed<Vec<PathBuf>> {
    let mut files = entry.list("client_cert")?.unwrap_or_default();
    let passphrases = files.extract_if(files.len().min(2).., |item| !entry.variables.path(item).is_file());
    entry.provenance.secrets.extend(passphrases.map(Secret::new));
    files.extend(entry.read("client_key", text)?);
    let files: Vec<_> = files.iter().map(|file| entry.variables.path(file)).collect();
    match files.iter().find(|file| read_text(file).is_ok_and(|pem| pem.contains("ENCRYPTED"))) {
        Some(file) => Err(format!(
            "the key in {} has a passphrase, which is not supported; name a private copy made with `openssl pkey`",
            file.display()
        )),
        None => Ok(files),
    }
}

fn oauth(entry: &mut Reader<'_>) -> Parsed<OAuthSettings> {
    let variables = entry.variables;
    entry.mapping("oauth")?;
    let default = OAuthSettings::default();
    let key = |value: &str| match value.contains("-----BEGIN") {
        true => secret(value),
        false => match read_text(&variables.path(value)) {
            Ok(pem) if !pem.is_empty() => secret(&pem),
            _ => Err("is neither a PEM key nor a readable file that holds one".to_owned()),
        },
    };
    let port = |value: &str| value.parse().map_err(|_| "must be a number from 0 to 65535".to_owned());
    let may_use_document = entry.read("oauth.cimd", flag)?.unwrap_or(true);
    Ok(OAuthSettings {
        flow: entry.read("oauth.flow", choice)?.unwrap_or(default.flow),
        client_id: entry.read("oauth.client_id", text)?,
        client_secret: entry.read("oauth.client_secret", secret)?,
        token_endpoint_auth_method: entry.read("oauth.token_endpoint_auth_method", choice)?,
        basic_with_client_id: entry.read("oauth.basic_with_client_id", flag)?.unwrap_or(default.basic_with_client_id),
        private_key: entry.read("oauth.private_key", key)?,
        signing_algorithm: entry.read("oauth.signing_algorithm", text)?,
        key_id: entry.read("oauth.key_id", text)?,
        assertion_audience: entry.read("oauth.assertion_audience", text)?,
        client_metadata_url: entry.read("oauth.client_metadata_url", text)?.filter(|_| may_use_document),
        client_name: entry.read("oauth.client_name", text)?.unwrap_or(default.client_name),
        application_type: entry.read("oauth.application_type", text)?,
        registration_token: entry.read("oauth.registration_token", secret)?,
        scope: entry.list("oauth.scope")?.map(|scopes| scopes.join(" ")),
        offline_access: entry.read("oauth.offline_access", flag)?.unwrap_or(default.offline_access),
        refresh_scope: entry.read("oauth.refresh_scope", flag)?.unwrap_or(default.refresh_scope),
        redirect_host: entry.read("oauth.redirect_host", text)?.unwrap_or(default.redirect_host),
        redirect_port: entry.read("oauth.redirect_port", port)?.unwrap_or(default.redirect_port),
        redirect_uri: entry.read("oauth.redirect_uri", text)?,
        timeout: entry.read("oauth.timeout", seconds)?.unwrap_or(default.timeout),
        authorize_params: entry.pairs("oauth.authorize_params")?,
        issuer: entry.read("oauth.issuer", text)?,
        resource: entry.read("oauth.resource", text)?,
        trust_prm_resource: entry.read("oauth.trust_prm_resource", flag)?.unwrap_or(default.trust_prm_resource),
        send_resource: entry.read("oauth.send_resource", choice)?.unwrap_or(default.send_resource),
        assume_pkce: entry.read("oauth.assume_pkce", flag)?.unwrap_or(default.assume_pkce),
        token_type: entry.read("oauth.token_type", text)?,
        user_agent: entry.read("oauth.user_agent", text)?.unwrap_or(default.user_agent),
    })
}

/// Reads keys such as `oauth.scope`, and notes which were asked for, so that the others can be reported.
struct Reader<'a> {
    node: &'a Node,
    variables: &'a Variables,
    known: Vec<String>,
    provenance: Provenance,
}

impl<'a> Reader<'a> {
    fn new(node: &'a Node, variables: &'a Variables) -> Self {
        Self { node, variables, known: Vec::new(), provenance: Provenance::default() }
    }

    fn read<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Parsed<Option<T>> {
        let node = self.find(key);
        self.text(key, node)?.as_deref().map(parse).transpose().map_err(|why| format!("{key} {why}"))
    }

    /// One text counts as a list of one.
    fn list(&mut self, key: &str) -> Parsed<Option<Vec<String>>> {
        let items = match self.find(key) {
            Node::Null => return Ok(None),
            Node::List(items) => items,
            one => std::slice::from_ref(one),
        };
        items.iter().filter_map(|item| self.text(key, item).transpose()).collect::<Parsed<_>>().map(Some)
    }

    fn pairs(&mut self, key: &str) -> Parsed<Vec<(String, String)>> {
        let mut pairs = BTreeMap::new();
        for (name, value) in self.mapping(key)? {
            pairs.insert(name.clone(), self.text(&format!("{key}.{name}"), value)?.unwrap_or_default());
        }
        Ok(pairs.into_iter().collect())
    }

    fn mapping(&mut self, key: &str) -> Parsed<&'a [(String, Node)]> {
        self.find(key).pairs().ok_or_else(|| format!("{key} must be a mapping, with a `name: value` on each line"))
    }

    fn find(&mut self, key: &str) -> &'a Node {
        self.known.push(key.to_owned());
        key.split('.').fold(self.node, Node::get)
    }

    /// An empty value counts as not set.
    fn text(&mut self, key: &str, node: &Node) -> Parsed<Option<String>> {
        let raw = match node {
            Node::Null => return Ok(None),
            Node::Text(raw) => raw,
            Node::List(_) | Node::Mapping(_) => return Err(format!("{key} must be one value; put it in quotes")),
        };
        let value = self.variables.expand(raw, &mut self.provenance).map_err(|why| format!("{key}: {why}"))?;
        Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty()))
    }
}

fn header(name: &str, value: &str) -> Parsed<(HeaderName, HeaderValue)> {
    let key = HeaderName::try_from(name).map_err(|_| "headers has a name that HTTP does not allow".to_owned())?;
    let mut value =
        HeaderValue::from_bytes(value.as_bytes()).map_err(|_| format!("headers.{name} holds a control character"))?;
    value.set_sensitive(true);
    Ok((key, value))
}

fn text(value: &str) -> Parsed<String> {
    Ok(value.to_owned())
}

fn secret(value: &str) -> Parsed<Secret> {
    Ok(Secret::new(value))
}

fn flag(value: &str) -> Parsed<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("must be true or false".to_owned()),
    }
}

fn seconds(value: &str) -> Parsed<Duration> {
    let number = value.parse::<f64>().ok().filter(|seconds| *seconds > 0.0 && *seconds <= 1e7);
    number.map(Duration::from_secs_f64).ok_or_else(|| "must be a number of seconds, above 0 and up to 10000000".into())
}

fn choice<T: DeserializeOwned>(value: &str) -> Parsed<T> {
    let name = value.to_ascii_lowercase().replace('-', "_");
    let name: StrDeserializer<'_, serde::de::value::Error> = name.as_str().into_deserializer();
    T::deserialize(name).map_err(|cause| {
        let cause = cause.to_string();
        format!("must be {}", cause.rsplit_once("expected ").map_or("another value", |(_, choices)| choices))
    })
}

fn protocol(value: &str) -> Parsed<Protocol> {
    match value.to_ascii_lowercase().as_str() {
        "auto" => Ok(Protocol::Auto),
        "legacy" => Ok(Protocol::Legacy),
        "stateless" => Ok(Protocol::Stateless),
        date if crate::revision::REVISIONS.contains(&date) => Ok(Protocol::Revision(date.to_owned())),
        _ => Err(format!("must be auto, legacy, stateless or one of {}", crate::revision::REVISIONS.join(", "))),
    }
}
