//! Logging in with a code that the user enters elsewhere (RFC 8628).

use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::adapter::Asker;
use crate::client::Client;
use crate::failure::{Outcome, fail};
use crate::flaws::Flaw::*;
use crate::login::{self, Login};
use crate::registration::{self, Flow, Registration};
use crate::token::{self, Form, Setback, Tokens};

/// Runs the device flow.
pub async fn log_in(client: &Client, asker: &Asker) -> Outcome<()> {
    let login = Login::plan(client).await?;
    let Some(endpoint) = &login.issuer.device_authorization_endpoint else { return fail("there is no device flow") };
    let registration = registration::obtain(client, &login.issuer, Flow::Device).await?;
    let form = Form::default().with_if(!NoResourceInDevice.on(), "resource", &login.resource.id);
    let form = form.with_if(!login.scopes.is_empty(), "scope", &login.scopes.to_string());
    loop {
        let reply = token::post(client, endpoint, &registration, form.clone(), login::PATIENCE).await;
        let codes = Codes::deserialize(reply.or_else(|setback| login::refused(client, &registration, setback))?)?;
        asker.tell(match &codes.verification_uri_complete {
            Some(complete) if HidesUserCode.on() => json!({"event": "device", "url": complete}),
            _ => json!({"event": "device", "url": codes.verification_uri, "user_code": codes.user_code}),
        });
        match codes.poll(client, &login, &registration).await {
            Ok(tokens) => return login.finish(client, registration, tokens).await,
            Err(Setback::Refused { code, .. }) if code == "expired_token" && RestartsDeviceFlow.on() => {}
            Err(setback) => return login::refused(client, &registration, setback),
        }
    }
}

#[derive(Deserialize)]
struct Codes {
    device_code: String,
    user_code: String,
    #[serde(alias = "verification_url")]
    verification_uri: String,
    verification_uri_complete: Option<String>,
    expires_in: u32,
    interval: Option<u32>,
}

impl Codes {
    async fn poll(&self, client: &Client, login: &Login, registration: &Registration) -> Result<Tokens, Setback> {
        let form = Form::default().with("grant_type", GRANT_TYPE).with("device_code", &self.device_code);
        let form = form.with("resource", &login.resource.id);
        let end = Instant::now() + Duration::from_secs(self.expires_in.into());
        let mut interval = Duration::from_secs(self.interval.unwrap_or(5).into());
        while Instant::now() < end {
            sleep(if IgnoresInterval.on() { Duration::from_millis(200) } else { interval }).await;
            let endpoint = &login.issuer.token_endpoint;
            match token::request(client, endpoint, registration, form.clone(), login::PATIENCE).await {
                Err(Setback::Refused { code, .. }) if code == "authorization_pending" => {}
                Err(Setback::Refused { code, .. }) if code == "slow_down" && IgnoresSlowDown.on() => {}
                Err(Setback::Refused { code, .. }) if code == "slow_down" => interval += SLOW_DOWN,
                Err(Setback::Refused { .. }) if PollsAfterDenial.on() => {}
                Err(Setback::Unavailable { status: StatusCode::TOO_MANY_REQUESTS, .. }) => interval += SLOW_DOWN,
                Err(Setback::Lost(_)) if NoPollBackoff.on() => {}
                Err(Setback::Lost(_)) => interval = (interval * 2).max(Duration::from_secs(1)),
                answer => return answer,
            }
        }
        Err(Setback::Refused { code: "expired_token".to_owned(), reason: "the user code expired".to_owned() })
    }
}

/// The grant type of a poll.
pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";
const SLOW_DOWN: Duration = Duration::from_secs(5);
