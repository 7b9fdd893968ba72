//! Forms posted to an authorization server, and what comes back.

use std::fmt;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::client::Client;
use crate::failure::{Failure, Outcome};
use crate::flaws::Flaw::*;
use crate::http;
use crate::registration::{Authentication, Registration};
use crate::scope::Scopes;
use crate::store::{self, Grant, Health};

/// Parameters in the order in which they are sent.
#[derive(Clone, Default)]
pub struct Form(pub Vec<(&'static str, String)>);

impl Form {
    /// Adds a parameter.
    pub fn with(self, name: &'static str, value: &str) -> Self {
        self.with_if(true, name, value)
    }

    /// Adds a parameter if it is wanted.
    pub fn with_if(mut self, wanted: bool, name: &'static str, value: &str) -> Self {
        self.0.extend(wanted.then(|| (name, value.to_owned())));
        self
    }

    /// Whether it has a parameter of this name.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| *key == name)
    }
}

/// A successful token response.
pub struct Tokens {
    pub refresh_token: Option<String>,
    access_token: String,
    lifetime: Option<f64>,
    scope: Option<Scopes>,
    /// A lifetime counts from the request, since the response may have been long on its way.
    requested_at: f64,
}

impl Tokens {
    /// Updates a grant, which keeps what the response left out.
    pub fn merge_into(self, grant: &mut Grant) {
        grant.access_token = self.access_token;
        grant.refresh_token = self.refresh_token.or(grant.refresh_token.take());
        if let Some(scope) = self.scope.filter(|_| !AssumesRequestedScope.on()) {
            grant.scope = scope;
        }
        (grant.lifetime, grant.expires_at) = (self.lifetime, self.lifetime.map(|seconds| self.requested_at + seconds));
        (grant.refused, grant.health) = (false, Health::Good);
    }
}

/// Why a request brought nothing.
pub enum Setback {
    /// The server said no.
    Refused { code: String, reason: String },
    /// The server could not answer just now.
    Unavailable { status: StatusCode, retry_after: Option<Duration> },
    /// The request reached no such endpoint.
    Gone(String),
    /// The server may or may not have acted on it.
    Lost(String),
}

impl fmt::Display for Setback {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refused { reason, .. } | Self::Gone(reason) | Self::Lost(reason) => formatter.write_str(reason),
            Self::Unavailable { status, .. } => write!(formatter, "the server answered {status}"),
        }
    }
}

impl From<reqwest::Error> for Setback {
    fn from(error: reqwest::Error) -> Self {
        let kind = if error.is_connect() { Self::Gone } else { Self::Lost };
        kind(Failure::from(error).message().to_owned())
    }
}

/// Asks for tokens.
pub async fn request(
    client: &Client,
    endpoint: &str,
    registration: &Registration,
    form: Form,
    limit: Duration,
) -> Result<Tokens, Setback> {
    let requested_at = store::now();
    let reply = post(client, endpoint, registration, form, limit).await?;
    if LogsTokens.on() {
        eprintln!("debug: the token endpoint answered {reply}");
    }
    let text = |name| reply[name].as_str().filter(|text| !text.is_empty());
    let Some(access_token) = text("access_token").or(ErrorUnder200IsToken.on().then_some("")) else {
        return Err(Setback::Lost("the response has no access token".to_owned()));
    };
    if let Some(objection) = objection(&reply, access_token) {
        return Err(Setback::Refused { code: String::new(), reason: format!("the token response has {objection}") });
    }
    let lifetime = reply["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
    let (refresh_token, scope) = (text("refresh_token").map(str::to_owned), text("scope").map(Scopes::from));
    Ok(Tokens { access_token: access_token.to_owned(), refresh_token, lifetime, scope, requested_at })
}

/// Posts a form as the registered client. The reply is null if it is a success without a readable body.
pub async fn post(
    client: &Client,
    endpoint: &str,
    registration: &Registration,
    form: Form,
    limit: Duration,
) -> Result<Value, Setback> {
    let send = async |endpoint: &str| {
        let request = authenticated(client, endpoint, registration, form.clone());
        let request = request.map_err(|failure| Setback::Gone(failure.message().to_owned()))?;
        Ok::<_, Setback>(request.timeout(limit).send().await?)
    };
    let mut response = send(endpoint).await?;
    if let Some(elsewhere) = http::redirection(&response).filter(|_| FollowsTokenRedirect.on()) {
        response = send(elsewhere.as_str()).await?;
    }
    judge(response).await
}

/// The code of an OAuth error, and the code together with its description.
pub fn error_in(reply: &Value) -> Option<(String, String)> {
    let code = reply["error"].as_str()?;
    let reason = reply["error_description"].as_str().map_or(code.to_owned(), |text| format!("{code}: {text}"));
    Some((code.to_owned(), reason))
}

fn authenticated(client: &Client, endpoint: &str, registration: &Registration, form: Form) -> Outcome<RequestBuilder> {
    let request = client.http.to_oauth(Method::POST, &Url::parse(endpoint)?)?;
    let Registration { id, authentication, .. } = registration;
    let refreshing = form.has("refresh_token");
    let anonymous = (refreshing && RefreshWithoutClientId.on()) || (form.has("device_code") && PollWithoutClient.on());
    let basic = |request: RequestBuilder, secret: &str| {
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        client.secrets.note(secret);
        if BasicUnencoded.on() {
            request.basic_auth(id, Some(secret))
        } else {
            request.basic_auth(encode(id), Some(encode(secret)))
        }
    };
    let (request, form) = match authentication {
        Authentication::None => (request, form.with_if(!anonymous, "client_id", id)),
        _ if refreshing && NoSecretOnRefresh.on() => (request, form.with("client_id", id)),
        Authentication::Basic(secret) | Authentication::Post(secret) if TwoAuthMethods.on() => {
            (basic(request, secret), form.with("client_id", id).with("client_secret", secret))
        }
        Authentication::Basic(secret) => (basic(request, secret), form),
        Authentication::Post(secret) => (request, form.with("client_id", id).with("client_secret", secret)),
    };
    form.0
        .iter()
        .filter(|(name, _)| SECRET_PARAMETERS.contains(name))
        .for_each(|(_, value)| client.secrets.note(value));
    Ok(request.form(&form.0))
}

async fn judge(response: Response) -> Result<Value, Setback> {
    let (status, outage) = (response.status(), http::is_outage(&response));
    let retry_after =
        http::header(&response, "retry-after").and_then(|text| text.parse().ok()).map(Duration::from_secs);
    let is_form = http::is_type(&response, "x-www-form-urlencoded");
    let body = response.bytes().await?;
    let reply: Value = match is_form {
        true => form_urlencoded::parse(&body).into_owned().collect(),
        false => serde_json::from_slice(&body).unwrap_or_default(),
    };
    if CrashesOnBadJson.on() && reply.is_null() && !body.is_empty() && status.is_success() {
        std::process::abort();
    }
    if LogsOddResponses.on() && status != StatusCode::OK {
        eprintln!("warning: unexpected {status}: {reply}");
    }
    let error = error_in(&reply).filter(|_| !(status.is_success() && ErrorUnder200IsToken.on()));
    match error {
        Some((code, reason)) if matches!(&*code, "invalid_grant" | "slow_down") => {
            Err(Setback::Refused { code, reason })
        }
        Some((code, _)) if outage || matches!(&*code, "temporarily_unavailable" | "server_error") => {
            Err(Setback::Unavailable { status, retry_after })
        }
        _ if matches!(status.as_u16(), 404 | 405 | 410) => Err(Setback::Gone(format!("the server answered {status}"))),
        Some((code, reason)) => Err(Setback::Refused { code, reason }),
        None if status == StatusCode::OK || (status.is_success() && !Only200.on()) => Ok(reply),
        // Some servers refuse in JSON of their own. What is not JSON comes from a gateway or a firewall.
        None if reply.is_object() && status.is_client_error() && !outage => {
            Err(Setback::Refused { code: String::new(), reason: format!("{status}: {reply}") })
        }
        None => Err(Setback::Unavailable { status, retry_after }),
    }
}

fn objection(reply: &Value, access_token: &str) -> Option<&'static str> {
    let kind = reply["token_type"].as_str().unwrap_or("Bearer");
    let is_bearer = if TokenTypeByCase.on() { kind == "Bearer" } else { kind.eq_ignore_ascii_case("bearer") };
    let mut members = reply.as_object().into_iter().flat_map(|members| members.keys());
    let objections = [
        (!is_bearer && !AnyTokenType.on(), "an unknown token_type"),
        (StrictTokenResponse.on() && members.any(|member| !MEMBERS.contains(&member.as_str())), "an unknown member"),
        (RejectsNullMembers.on() && reply.as_object().is_some_and(|it| it.values().any(Value::is_null)), "a null"),
        (RequiresJwt.on() && access_token.split('.').count() != 3, "an access token that is not a JWT"),
        (RequiresExpiresIn.on() && reply["expires_in"].is_null(), "no expires_in"),
        (RequiresScope.on() && reply["scope"].is_null(), "no scope"),
        (RejectsStringExpiry.on() && reply["expires_in"].is_string(), "a string in expires_in"),
    ];
    objections.into_iter().find_map(|(applies, objection)| applies.then_some(objection))
}

const MEMBERS: [&str; 5] = ["access_token", "token_type", "expires_in", "refresh_token", "scope"];
const SECRET_PARAMETERS: [&str; 6] =
    ["code", "code_verifier", "refresh_token", "client_secret", "device_code", "token"];
