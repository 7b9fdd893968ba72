//! The device flow (RFC 8628).

use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::redeem::Code;
use super::{Redeemed, Redemption, discover};
use crate::error::{Result, error};
use crate::grant::Account;
use crate::grant::job;
use crate::oauth::{TokenReply, lenient};
use crate::store::Login;
use crate::text::excerpt;
use crate::{ErrorKind, Secret};

/// A login that waits for the user to enter a code on another device.
#[derive(Debug)]
pub struct DeviceLogin {
    user_code: String,
    verification_uri: String,
    verification_uri_complete: Option<String>,
    device_code: Secret,
    interval: Duration,
    deadline: Instant,
    login: Login,
}

impl DeviceLogin {
    /// The code to show, even beside a link that holds it: the user should compare the two.
    pub fn user_code(&self) -> &str {
        &self.user_code
    }

    /// Where the user enters the code.
    pub fn verification_uri(&self) -> &str {
        &self.verification_uri
    }

    /// The same page with the code filled in, if the issuer has one.
    pub fn verification_uri_complete(&self) -> Option<&str> {
        self.verification_uri_complete.as_deref()
    }
}

pub(crate) async fn begin_on_device(account: &Account) -> Result<DeviceLogin> {
    let preparation = discover(account).await?;
    let found = &preparation.found;
    let Some(endpoint) = found.metadata.device_authorization_endpoint.clone() else {
        return Err(error!(Refused, "{} does not offer the device flow; try --detach", found.metadata.issuer));
    };
    let (login, _) = preparation.for_person(None).await?;
    let resource = account.resource(Some(&login.binding));
    let scope = login.binding.requested_scope.parameter();
    let fields = [("scope", scope.as_deref()), ("resource", resource.as_deref())];
    let reply = account.caller(&login.client).post(&login.metadata, &endpoint, &fields, PATIENCE).await?;

    let members = reply.members.as_ref().filter(|_| reply.status.is_success());
    let offer = members.and_then(|members| Offer::deserialize(members).ok());
    let (Some(offer), Some(page)) = (offer, reply.text("verification_uri").or(reply.text("verification_url"))) else {
        return Err(reply.failure("the device request"));
    };
    let vet = |page: &str| account.http.vet("verification page", page).map(String::from);
    let lifetime = offer.expires_in.map_or(account.settings.oauth.timeout, Duration::from_secs);
    Ok(DeviceLogin {
        user_code: excerpt(&offer.user_code),
        verification_uri: vet(page)?,
        verification_uri_complete: reply.text("verification_uri_complete").map(vet).transpose()?,
        device_code: Secret::new(offer.device_code),
        interval: offer.interval.map_or(STEP, Duration::from_secs).max(SHORTEST_INTERVAL),
        deadline: Instant::now() + lifetime.min(LONGEST_LIFE),
        login,
    })
}

pub(crate) async fn finish_on_device(account: &Account, device: DeviceLogin) -> Result<()> {
    let DeviceLogin { device_code, mut interval, deadline, login, .. } = device;
    while Instant::now() + interval <= deadline {
        sleep(interval).await;
        let redemption = Redemption { login: login.clone(), code: Code::Device(device_code.clone()) };
        let reply = match job::redeem(account, redemption).await? {
            Redeemed::Saved(access) => {
                account.remember(&access);
                return Ok(());
            }
            Redeemed::NotIssued(reply) => reply,
        };
        match reply {
            TokenReply::Refused { code: Some(code), .. } if code == "authorization_pending" => {}
            // Any other error of the issuer's ends the login (RFC 8628 §3.5). One with no code is a gateway's.
            TokenReply::Transient { code, error, retry_after }
                if error.kind() == ErrorKind::Unavailable && code.as_deref().is_none_or(|code| code == "slow_down") =>
            {
                tracing::debug!("{error}");
                interval = (interval + STEP).max(Duration::from_secs(retry_after.unwrap_or(0)).min(LONGEST_LIFE));
            }
            TokenReply::Unknown(error) if error.kind() == ErrorKind::Unavailable => {
                tracing::warn!("{error}");
                interval *= 2;
            }
            reply => return reply.issued().map(drop),
        }
    }
    Err(error!(Refused, "the code expired before it was entered; begin the login again"))
}

#[derive(Deserialize)]
struct Offer {
    #[serde(deserialize_with = "lenient::required_text")]
    device_code: String,
    #[serde(deserialize_with = "lenient::required_text")]
    user_code: String,
    #[serde(default, deserialize_with = "lenient::whole")]
    expires_in: Option<u64>,
    #[serde(default, deserialize_with = "lenient::whole")]
    interval: Option<u64>,
}

/// The default interval, and what each `slow_down` adds to it (RFC 8628 §3.5).
const STEP: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_LIFE: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(30);
