//! Getting a client id: pre-registered, from a metadata document, or by dynamic registration.

use std::time::Duration;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::client::Client;
use crate::discovery::Issuer;
use crate::failure::{Outcome, fail};
use crate::flaws::Flaw::*;
use crate::{store, token};

/// A client id and secret that the user supplied.
#[derive(Clone, Deserialize)]
pub struct Credentials {
    id: String,
    secret: Option<String>,
}

/// Who this client is to one issuer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registration {
    pub issuer: String,
    pub id: String,
    pub authentication: Authentication,
}

/// How the client proves who it is.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Authentication {
    None,
    Basic(String),
    Post(String),
}

/// What a login needs the issuer to allow.
#[derive(Clone, Copy)]
pub enum Flow<'a> {
    Browser { redirect_uri: &'a str },
    Device,
}

/// The registration to log in with.
pub async fn obtain(client: &Client, issuer: &Issuer, flow: Flow<'_>) -> Outcome<Registration> {
    let advertised = issuer.client_id_metadata_document_supported == Some(true) || CimdUnadvertised.on();
    let passed_over = RegistersBeforeCimd.on() && issuer.registration_endpoint.is_some();
    let document = client.settings.client_metadata_url.as_ref().filter(|_| advertised && !passed_over);
    let ignored = IgnoresStaticClient.on() || (CimdBeforeStatic.on() && document.is_some());
    if let Some(credentials) = client.settings.client.clone().filter(|_| !ignored) {
        let owner = owner_of(client, &credentials, issuer)?;
        if owner == issuer.issuer || ReusesStaticClient.on() {
            return Ok(Registration::new(issuer, credentials.id, credentials.secret, None));
        }
        if !StaticMismatchRegisters.on() {
            return fail(format!("the pre-registered client belongs to the issuer {owner}, not to {}", issuer.issuer));
        }
    }
    if let Some(stored) = stored(client, issuer, flow)? {
        return Ok(stored);
    }
    if let Some(document) = document {
        let url = Url::parse(document)?;
        if url.scheme() != "https" || url.path() == "/" {
            return fail(format!("{document} is not an https URL with a path"));
        }
        let id = if CimdWithoutPath.on() { url.origin().ascii_serialization() } else { document.clone() };
        return Ok(Registration::new(issuer, id, None, None));
    }
    match issuer.registration_endpoint.as_ref().filter(|_| !NoRegistration.on()) {
        Some(endpoint) => register(client, issuer, endpoint, flow).await,
        None => fail(format!("{} needs a pre-registered client id", issuer.issuer)),
    }
}

/// The port of the redirect URI that was last registered. Some servers allow no other.
pub fn registered_port(client: &Client) -> Option<u16> {
    let newest = records(client).ok()?.pop()?;
    Url::parse(&newest.redirect_uri).ok()?.port()
}

/// Makes the next login register again if this error code says that the issuer no longer knows the client.
pub fn forget_if_rejected(client: &Client, registration: &Registration, code: &str) -> Outcome<()> {
    if code != "invalid_client" || KeepsDeadRegistration.on() {
        return Ok(());
    }
    let mut records = records(client)?;
    records.retain(|record| record.registration.id != registration.id);
    client.store.write(RECORDS, &records)
}

impl Registration {
    fn new(issuer: &Issuer, id: String, secret: Option<String>, method: Option<&str>) -> Self {
        let authentication = match (secret, method.unwrap_or(secret_method(issuer))) {
            (None, _) | (_, "none") => Authentication::None,
            (Some(secret), "client_secret_basic") if !AlwaysPostsSecret.on() => Authentication::Basic(secret),
            (Some(secret), _) => Authentication::Post(secret),
        };
        Self { issuer: issuer.issuer.clone(), id, authentication }
    }
}

/// A dynamic registration in the store.
#[derive(Serialize, Deserialize)]
struct Record {
    registration: Registration,
    redirect_uri: String,
    for_device: bool,
    expires_at: Option<f64>,
}

fn records(client: &Client) -> Outcome<Vec<Record>> {
    Ok(client.store.read(RECORDS)?.unwrap_or_default())
}

fn stored(client: &Client, issuer: &Issuer, flow: Flow) -> Outcome<Option<Registration>> {
    let records = records(client)?;
    let is_ours = |record: &Record| record.registration.issuer == issuer.issuer || ReusesClient.on();
    if NeverRegistersAgain.on() && !records.iter().all(is_ours) {
        return fail("the stored registration is not valid here");
    }
    let fits = |record: &Record| {
        let expired = record.expires_at.is_some_and(|end| end <= store::now()) && !KeepsDeadRegistration.on();
        is_ours(record) && !expired && (record.for_device || !matches!(flow, Flow::Device))
    };
    Ok(records.into_iter().rfind(fits).filter(|_| !RegistersEveryLogin.on()).map(|record| record.registration))
}

/// Pre-registered credentials belong to the first issuer that they were used with.
fn owner_of(client: &Client, credentials: &Credentials, issuer: &Issuer) -> Outcome<String> {
    match client.store.read::<(String, String)>(OWNER)? {
        Some((id, owner)) if id == credentials.id => Ok(owner),
        _ => client.store.write(OWNER, &(&credentials.id, &issuer.issuer)).map(|()| issuer.issuer.clone()),
    }
}

async fn register(client: &Client, issuer: &Issuer, endpoint: &str, flow: Flow<'_>) -> Outcome<Registration> {
    let (redirect_uri, for_device) = match flow {
        Flow::Browser { redirect_uri } => (redirect_uri.to_owned(), false),
        Flow::Device => (crate::callback::redirect_uri(crate::callback::RELAYED_PORT), true),
    };
    let request = client.http.to_oauth(Method::POST, &Url::parse(endpoint)?)?.timeout(Duration::from_secs(30));
    let response = request.json(&application(issuer, &redirect_uri, for_device)).send().await?;
    let (status, text) = (response.status(), response.text().await?);
    let reply: Value = serde_json::from_str(&text).unwrap_or_default();
    let Some(id) = reply["client_id"].as_str().filter(|id| status.is_success() && !id.is_empty()) else {
        if HidesRegistrationError.on() {
            return fail("the login failed");
        }
        let reason = token::error_in(&reply).map_or_else(|| text.chars().take(200).collect(), |(_, reason)| reason);
        return fail(format!("the registration was refused with {status}: {reason}"));
    };
    let secret = reply["client_secret"].as_str().filter(|_| !IgnoresIssuedSecret.on()).map(str::to_owned);
    let registration = Registration::new(issuer, id.to_owned(), secret, reply["token_endpoint_auth_method"].as_str());
    let expires_at = reply["client_secret_expires_at"].as_f64().filter(|end| *end > 0.0);
    let mut records = records(client)?;
    records.push(Record { registration: registration.clone(), redirect_uri, for_device, expires_at });
    client.store.write(RECORDS, &records).map(|()| registration)
}

fn application(issuer: &Issuer, redirect_uri: &str, for_device: bool) -> Value {
    let mut grant_types = vec!["authorization_code"];
    grant_types.extend((!NoRefreshGrantType.on()).then_some("refresh_token"));
    grant_types.extend(for_device.then_some(crate::device::GRANT_TYPE));
    let may_be_public = issuer.token_endpoint_auth_methods_supported.is_none() || lists(issuer, "none");
    let mut application = json!({
        "client_name": "grantlab specimen", "grant_types": grant_types, "response_types": ["code"],
        "token_endpoint_auth_method": if may_be_public { "none" } else { secret_method(issuer) },
    });
    if !RegistersWithoutRedirect.on() {
        let other_path = redirect_uri.replace("/callback", "/oauth/callback");
        application["redirect_uris"] = json!([if UnregisteredRedirect.on() { &other_path } else { redirect_uri }]);
    }
    if !NoApplicationType.on() {
        application["application_type"] = if RegistersAsWeb.on() { "web" } else { "native" }.into();
    }
    application
}

/// How to send a secret when nothing was registered. Basic is the default of RFC 8414 §2.
fn secret_method(issuer: &Issuer) -> &'static str {
    if lists(issuer, "client_secret_post") { "client_secret_post" } else { "client_secret_basic" }
}

fn lists(issuer: &Issuer, method: &str) -> bool {
    issuer.token_endpoint_auth_methods_supported.iter().flatten().any(|listed| listed == method)
}

const RECORDS: &str = "clients.json";
const OWNER: &str = "pre-registered.json";
