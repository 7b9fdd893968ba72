//! From an entry's text to settings. An error names the key, and never quotes a value that may be secret.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::entry::{Entry, OAuthEntry, OneOrMore, Pairs, Text};
use super::read_text;
use super::settings::parse_server_url;
use super::variables::Variables;
use crate::{Auth, OAuthSettings, Protocol, Secret, Settings, Verification};

type Parsed<T> = Result<T, String>;

/// The value of `$entry.$key` as `$parse` reads it, if it is set.
macro_rules! read {
    ($reader:ident, $entry:ident.$key:ident, $parse:expr) => {
        $reader.read(stringify!($key), $entry.$key.as_deref(), $parse)?
    };
}

pub(super) fn settings(entry: &Entry, variables: &Variables) -> Parsed<Settings> {
    let top = Reader { variables, prefix: "" };
    let default = Settings::for_url(read!(top, entry.url, parse_server_url).ok_or("url is missing")?);
    read!(top, entry.transport, |name| match name.eq_ignore_ascii_case("sse") {
        true => Err("is `sse`, but only Streamable HTTP is supported".to_owned()),
        false => Ok(()),
    });
    let mut identity = top.list("client_cert", &entry.client_cert)?;
    identity.extend(read!(top, entry.client_key, text));
    let verification = |value: &str| match flag(value) {
        Ok(true) => Ok(Verification::System),
        Ok(false) => Ok(Verification::Off),
        Err(_) => Ok(Verification::File(variables.path(value))),
    };
    let headers = top.pairs("headers", &entry.headers)?;
    Ok(Settings {
        auth: read!(top, entry.auth, choice).unwrap_or(Auth::Unstated),
        headers: headers.iter().map(|(name, value)| header(name, value)).collect::<Parsed<_>>()?,
        enabled: read!(top, entry.enabled, flag).unwrap_or(default.enabled),
        timeout: read!(top, entry.timeout, seconds).unwrap_or(default.timeout),
        connect_timeout: read!(top, entry.connect_timeout, seconds).unwrap_or(default.connect_timeout),
        protocol: read!(top, entry.protocol, protocol).unwrap_or(default.protocol),
        ssl_verify: read!(top, entry.ssl_verify, verification).unwrap_or(default.ssl_verify),
        client_cert: identity.iter().map(|file| variables.path(file)).collect(),
        allow_http: read!(top, entry.allow_http, flag).unwrap_or(default.allow_http),
        allow_private_network: read!(top, entry.allow_private_network, flag).unwrap_or(default.allow_private_network),
        oauth: entry.oauth.as_ref().map_or(Ok(default.oauth), |entry| oauth(entry, variables))?,
        url: default.url,
    })
}

fn oauth(entry: &OAuthEntry, variables: &Variables) -> Parsed<OAuthSettings> {
    let oauth = Reader { variables, prefix: "oauth." };
    let default = OAuthSettings::default();
    let key = |value: &str| match value.contains("-----BEGIN") {
        true => secret(value),
        false => match read_text(&variables.path(value)) {
            Ok(pem) if !pem.is_empty() => secret(&pem),
            _ => Err("is neither a PEM key nor a readable file that holds one".to_owned()),
        },
    };
    let port = |value: &str| value.parse().map_err(|_| "must be a number from 0 to 65535".to_owned());
    let may_use_document = read!(oauth, entry.cimd, flag).unwrap_or(true);
    Ok(OAuthSettings {
        flow: read!(oauth, entry.flow, choice).unwrap_or(default.flow),
        client_id: read!(oauth, entry.client_id, text),
        client_secret: read!(oauth, entry.client_secret, secret),
        token_endpoint_auth_method: read!(oauth, entry.token_endpoint_auth_method, choice),
        basic_with_client_id: read!(oauth, entry.basic_with_client_id, flag).unwrap_or(default.basic_with_client_id),
        private_key: read!(oauth, entry.private_key, key),
        signing_algorithm: read!(oauth, entry.signing_algorithm, text),
        client_metadata_url: read!(oauth, entry.client_metadata_url, text).filter(|_| may_use_document),
        client_name: read!(oauth, entry.client_name, text).unwrap_or(default.client_name),
        application_type: read!(oauth, entry.application_type, text),
        registration_token: read!(oauth, entry.registration_token, secret),
        scope: entry.scope.is_some().then(|| oauth.list("scope", &entry.scope)).transpose()?.map(|all| all.join(" ")),
        offline_access: read!(oauth, entry.offline_access, flag).unwrap_or(default.offline_access),
        refresh_scope: read!(oauth, entry.refresh_scope, flag).unwrap_or(default.refresh_scope),
        redirect_host: read!(oauth, entry.redirect_host, text).unwrap_or(default.redirect_host),
        redirect_port: read!(oauth, entry.redirect_port, port).unwrap_or(default.redirect_port),
        redirect_uri: read!(oauth, entry.redirect_uri, text),
        timeout: read!(oauth, entry.timeout, seconds).unwrap_or(default.timeout),
        authorize_params: oauth.pairs("authorize_params", &entry.authorize_params)?,
        issuer: read!(oauth, entry.issuer, text),
        resource: read!(oauth, entry.resource, text),
        send_resource: read!(oauth, entry.send_resource, choice).unwrap_or(default.send_resource),
        assume_pkce: read!(oauth, entry.assume_pkce, flag).unwrap_or(default.assume_pkce),
        token_type: read!(oauth, entry.token_type, text),
        user_agent: read!(oauth, entry.user_agent, text).unwrap_or(default.user_agent),
    })
}

struct Reader<'a> {
    variables: &'a Variables,
    prefix: &'static str,
}

impl Reader<'_> {
    /// An empty value counts as not set.
    fn read<T>(&self, key: &str, raw: Option<&str>, parse: impl FnOnce(&str) -> Parsed<T>) -> Parsed<Option<T>> {
        let prefix = self.prefix;
        let value = self.variables.expand(raw.unwrap_or_default()).map_err(|why| format!("{prefix}{key}: {why}"))?;
        let value = Some(value.trim()).filter(|value| !value.is_empty());
        value.map(parse).transpose().map_err(|why| format!("{prefix}{key} {why}"))
    }

    fn list(&self, key: &str, raw: &Option<OneOrMore>) -> Parsed<Vec<String>> {
        let items = raw.iter().flat_map(OneOrMore::as_slice);
        items.filter_map(|item| self.read(key, Some(item), text).transpose()).collect()
    }

    fn pairs(&self, key: &str, raw: &Option<Pairs<Text>>) -> Parsed<Vec<(String, String)>> {
        let pair = |(name, value): &(String, Text)| {
            let value = self.read(&format!("{key}.{name}"), value.as_deref(), text)?;
            Ok((name.clone(), value.unwrap_or_default()))
        };
        raw.iter().flat_map(|pairs| &pairs.0).map(pair).collect()
    }
}

pub(super) fn header(name: &str, value: &str) -> Parsed<(HeaderName, HeaderValue)> {
    let key = HeaderName::try_from(name).map_err(|_| "headers has a name that HTTP does not allow".to_owned())?;
    let mut value = HeaderValue::try_from(value).map_err(|_| format!("headers.{name} holds a control character"))?;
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
