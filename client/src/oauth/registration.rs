//! Dynamic client registration (RFC 7591).

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Client, Discovered, Metadata, Scopes};
use crate::error::{Error, Result, error};
use crate::net::{self, Http, Reply};
use crate::{AuthMethod, OAuthSettings};

/// What a login is going to ask of its client.
pub(crate) struct Needs<'a> {
    /// Absent in the device flow.
    pub(crate) redirect_uri: Option<&'a str>,
    pub(crate) scope: &'a Scopes,
}

impl Needs<'_> {
    /// Some servers hold a client to its loopback port, and some to the scopes that it registered with.
    pub(crate) fn are_met_by(&self, client: &Client, now: f64) -> bool {
        let has_flow = match self.redirect_uri {
            Some(uri) => client.redirect_uris.iter().any(|registered| registered == uri),
            None => has_device_grant(client),
        };
        has_flow && !client.has_expired(now) && (client.scope.is_empty() || client.scope.covers(self.scope))
    }

    /// Even a device's client gets one, since Hermes cannot read a registration without.
    pub(crate) fn redirect_uris(&self) -> Vec<String> {
        vec![self.redirect_uri.unwrap_or("http://127.0.0.1/callback").to_owned()]
    }
}

pub(crate) async fn register(
    http: &Http,
    settings: &OAuthSettings,
    at: &Discovered,
    needs: &Needs<'_>,
) -> Result<Client> {
    let Some(endpoint) = &at.metadata.registration_endpoint else {
        let document = match at.metadata.client_id_metadata_document_supported {
            true => ", or publish a client metadata document and set `oauth.client_metadata_url`",
            false => "",
        };
        return Err(error!(
            Config,
            "{} does not register clients by itself; {PRE_REGISTER}{document}", at.metadata.issuer
        ));
    };
    let url = http.vet("registration endpoint", endpoint)?;
    let method = wanted_method(settings, &at.metadata);
    let mut grant_types = vec!["authorization_code", "refresh_token"];
    grant_types.extend(needs.redirect_uri.is_none().then_some(DEVICE_GRANT));
    let is_web = needs.redirect_uri.and_then(|uri| Url::parse(uri).ok()).is_some_and(|uri| !net::is_loopback(&uri));
    let mut request = json!({
        "client_name": settings.client_name,
        "application_type": settings.application_type.as_deref().unwrap_or(if is_web { "web" } else { "native" }),
        "redirect_uris": needs.redirect_uris(),
        "grant_types": grant_types,
        "response_types": ["code"],
        "token_endpoint_auth_method": method.name(),
    });
    let without_scope = request.clone();
    let mut scope = needs.scope.clone();
    if let Some(scope) = scope.parameter() {
        request["scope"] = scope.into();
    }

    let mut reply = post(http, settings, url.clone(), &request).await?;
    // Some issuers let anyone register, but not name scopes.
    if reply.status.is_client_error() && !scope.is_empty() && blames_scope(&reply) {
        scope = Scopes::default();
        reply = post(http, settings, url, &without_scope).await?;
    }
    let members = reply.members.clone().filter(|_| reply.status.is_success() && reply.text("error").is_none());
    let Some(Ok(mut client)) = members.map(|members| Client::deserialize(Value::Object(members))) else {
        return Err(refusal(&reply));
    };

    if needs.redirect_uri.is_none() && !client.grant_types.is_empty() && !has_device_grant(&client) {
        return Err(error!(
            Refused,
            "{} will not register a client for the device flow; {PRE_REGISTER}",
            reply.place()
        ));
    }
    // What the response leaves out was registered as asked, except that a secret is there to be used.
    if client.token_endpoint_auth_method.is_none() && method != AuthMethod::None {
        client.token_endpoint_auth_method = Some(method.name().to_owned());
    }
    let method = client.auth_method(settings, &at.metadata);
    Ok(Client {
        client_secret: client.client_secret.filter(|_| method != AuthMethod::None),
        token_endpoint_auth_method: Some(method.name().to_owned()),
        redirect_uris: if client.redirect_uris.is_empty() { needs.redirect_uris() } else { client.redirect_uris },
        grant_types: match client.grant_types.is_empty() {
            true => grant_types.into_iter().map(str::to_owned).collect(),
            false => client.grant_types,
        },
        scope: if client.scope.is_empty() { scope } else { client.scope },
        issuer: Some(at.authority.listed_as.clone()),
        ..client
    })
}

fn has_device_grant(client: &Client) -> bool {
    client.grant_types.iter().any(|grant| grant == DEVICE_GRANT)
}

fn wanted_method(settings: &OAuthSettings, metadata: &Metadata) -> AuthMethod {
    let is_public = metadata.token_endpoint_auth_methods_supported.is_empty() || AuthMethod::None.is_listed(metadata);
    let usual = if is_public { AuthMethod::None } else { AuthMethod::for_a_secret(metadata) };
    settings.token_endpoint_auth_method.unwrap_or(usual)
}

/// Follows a redirect within the origin, unless the request carries a token.
async fn post(http: &Http, settings: &OAuthSettings, mut url: Url, body: &Value) -> Result<Reply> {
    let mut redirects = 0;
    loop {
        let mut request = http.oauth_request(Method::POST, &url)?.json(body);
        if let Some(token) = &settings.registration_token {
            request = request.bearer_auth(http.redactor().reveal(token));
        }
        let reply = http.exchange(request, &url, PATIENCE).await?;
        let may_follow = settings.registration_token.is_none() && redirects < net::MOST_REDIRECTS;
        match net::repeat_at(reply.status, &reply.headers, &url).filter(|_| may_follow) {
            Some(next) => url = next,
            None => return Ok(reply),
        }
        redirects += 1;
    }
}

fn blames_scope(reply: &Reply) -> bool {
    reply.text("error") == Some("invalid_scope")
        || reply.text("error_description").is_some_and(|text| text.to_lowercase().contains("scope"))
}

fn refusal(reply: &Reply) -> Error {
    let failure = reply.failure("registration");
    let advice = match reply.status.as_u16() {
        _ if reply.is_transient() => return failure,
        401 => "if you have an initial access token, set `oauth.registration_token`; or else ",
        300..=399 => "a registration follows no redirect to another origin, so the issuer's metadata is out of date; ",
        _ if reply.complaint().to_lowercase().contains("redirect") => {
            "try `oauth.redirect_host: localhost` or `oauth.redirect_uri`; or else "
        }
        _ => "",
    };
    Error::new(failure.kind(), format!("{failure}; {advice}{PRE_REGISTER}"))
}

pub(crate) const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
const PRE_REGISTER: &str = "get a client from the provider and set `oauth.client_id` (and `oauth.client_secret`)";
const PATIENCE: Duration = Duration::from_secs(30);
