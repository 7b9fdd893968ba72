//! The proxies that the environment names. reqwest reads the same variables, but goes direct if it cannot use one.

use std::env;

use reqwest::{NoProxy, Proxy};
use url::Url;

use crate::error::{Result, error};

/// The first that applies to a request is the one to use.
pub(super) fn from_environment() -> Result<Vec<Proxy>> {
    type Scope = fn(Url) -> reqwest::Result<Proxy>;
    let scopes: [(_, Scope); 3] =
        [("HTTPS_PROXY", Proxy::https), ("HTTP_PROXY", Proxy::http), ("ALL_PROXY", Proxy::all)];
    // Under CGI, `HTTP_PROXY` is a header of the visitor's.
    let scopes =
        scopes.into_iter().filter(|(name, _)| *name != "HTTP_PROXY" || env::var_os("REQUEST_METHOD").is_none());
    let proxy = |(name, scope): (&str, Scope)| {
        let value = env::var(name).or_else(|_| env::var(name.to_lowercase())).ok().filter(|it| !it.is_empty())?;
        // The value may hold a password.
        let unusable = || error!(Config, "{name} is not the URL of an http, https or SOCKS proxy");
        Some(parse(&value).and_then(|url| scope(url).ok()).ok_or_else(unusable))
    };
    scopes.filter_map(proxy).map(|proxy| Ok(proxy?.no_proxy(NoProxy::from_env()))).collect()
}

fn parse(value: &str) -> Option<Url> {
    let (scheme, rest) = value.trim().split_once("://").unwrap_or(("http", value.trim()));
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        // As GNOME exports it.
        "socks" => "socks5h".to_owned(),
        known @ ("http" | "https" | "socks4" | "socks4a" | "socks5" | "socks5h") => known.to_owned(),
        _ => return None,
    };
    Url::parse(&format!("{scheme}://{rest}")).ok().filter(Url::has_host)
}
