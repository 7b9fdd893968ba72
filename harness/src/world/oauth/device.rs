//! The device flow (RFC 8628).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::consent::Page;
use super::metadata::drop_nulls;
use super::{Client, Consent, GrantType};
use crate::history::{Refusal, SecretKind};
use crate::world::draft::{Draft, Refused};
use crate::world::layout::VERIFY_PATH;
use crate::world::ledger::{Instant, Terms};
use crate::world::{Received, World};

/// The device flow. It is offered if `token.grant-types` has it, and the user answers as `authorize.consent` says.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct DeviceConfig {
    /// Seconds between polls. A poll that comes in less than half that gets `slow_down`. With 0, the reply has no
    /// `interval`, which means 5.
    pub interval: u64,
    /// Seconds until the codes expire.
    pub lifetime: u64,
    /// How many polls get `slow_down` first, however slow they are.
    pub slow_downs: u64,
    /// How many polls then get `authorization_pending`, even if the user has answered.
    pub pending_polls: u64,
}

impl Default for DeviceConfig {
    fn default() -> Self {
        Self { interval: 1, lifetime: 600, slow_downs: 0, pending_polls: 0 }
    }
}

pub(in crate::world) struct DeviceRequest {
    terms: Terms,
    user_code: String,
    expires: Instant,
    allowed: Option<bool>,
    polls: u64,
    /// A poll before this is too fast.
    next_poll: Instant,
    redeemed: bool,
}

/// RFC 8628 §3.2.
const DEFAULT_INTERVAL: u64 = 5;
/// RFC 8628 §6.1.
const LETTERS: &[u8] = b"BCDFGHJKLMNPQRSTVWXZ";

impl World {
    pub(super) fn start_device(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        request.check_params()?;
        let client = self.authenticate(request, now)?;
        self.check_offered(GrantType::DeviceCode)?;
        client.check_grant_type(GrantType::DeviceCode)?;
        let terms = self.terms_for(request, &client, self.config.authorize.resource)?;
        let (symbol, device_code) = self.secrets.mint(SecretKind::DeviceCode, terms.issuer);
        let letter = |byte: &u8| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]);
        let user_code: String = self.secrets.derive(&format!("user code {symbol}"))[..8].iter().map(letter).collect();

        let (config, uri) = (&self.config.device, self.layout.endpoint_url(request.route.home, VERIFY_PATH));
        let shown = format!("{}-{}", &user_code[..4], &user_code[4..]);
        let mut reply = json!({
            "device_code": device_code,
            "user_code": shown,
            "verification_uri": uri,
            "verification_uri_complete": format!("{uri}?user_code={shown}"),
            "expires_in": config.lifetime,
            "interval": (config.interval > 0).then_some(config.interval),
        });
        drop_nulls(&mut reply);
        let expires = now.after(config.lifetime);
        let device =
            DeviceRequest { terms, user_code, expires, allowed: None, polls: 0, next_poll: now, redeemed: false };
        self.ledger.devices.insert(symbol.serial, device);
        Ok(Draft::json(200, reply))
    }

    pub(super) fn verify_device(&mut self, request: &Received, now: Instant) -> Draft {
        let Some(typed) = request.param("user_code") else { return Page::CodeEntry { problem: "" }.draft(200) };
        let typed = typed.to_ascii_uppercase().replace(['-', ' '], "");
        let issuer = self.issuer_of(request);
        let found = self.ledger.devices.iter().rev().find(|(_, it)| it.user_code == typed && it.terms.issuer == issuer);
        let Some((&serial, device)) = found else { return ask_again(UNKNOWN) };
        if let Some(problem) = device.why_closed(now) {
            return ask_again(problem);
        }
        self.consent_page(request, &device.terms, "device", serial)
            .unwrap_or_else(|| self.answer_device(serial, self.config.authorize.consent == Consent::Instant, now))
    }

    pub(super) fn answer_device(&mut self, serial: u64, allowed: bool, now: Instant) -> Draft {
        let Some(device) = self.ledger.devices.get_mut(&serial) else { return ask_again(UNKNOWN) };
        if let Some(problem) = device.why_closed(now) {
            return ask_again(problem);
        }
        device.allowed = Some(allowed);
        Page::Notice { text: if allowed { "The device is connected." } else { "The device was denied." } }.draft(200)
    }

    pub(super) fn poll_device(&mut self, request: &Received, client: &Client, now: Instant) -> Result<Draft, Refused> {
        let serial = self.open_for(request, SecretKind::DeviceCode, "device_code")?.secret.serial;
        let device = self.ledger.devices.get_mut(&serial).filter(|device| device.terms.client_id == client.id);
        let device =
            device.ok_or_else(|| Refused::invalid_grant(Refusal::UnknownToken, "not this client's device code"))?;
        if device.redeemed {
            return Err(Refused::invalid_grant(Refusal::Spent, "the device code has been used before"));
        }
        if now >= device.expires {
            return Err(Refused::new(Refusal::Expired, "expired_token", "the device code has expired"));
        }
        self.config.token.resource.check(request, &device.terms.audience)?;

        let config = &self.config.device;
        let interval = if config.interval == 0 { DEFAULT_INTERVAL } else { config.interval };
        // Half, because a busy machine can bring two punctual polls closer together.
        let early =
            now < std::mem::replace(&mut device.next_poll, Instant(now.0.saturating_add(interval.saturating_mul(500))));
        device.polls += 1;
        if early || device.polls <= config.slow_downs {
            return Err(Refused::new(Refusal::SlowDown, "slow_down", "poll less often"));
        }
        match device.allowed.filter(|_| device.polls - config.slow_downs > config.pending_polls) {
            None => Err(Refused::new(Refusal::Pending, "authorization_pending", "the user has not answered yet")),
            Some(false) => Err(Refused::new(Refusal::Denied, "access_denied", "the user denied the request")),
            Some(true) => {
                device.redeemed = true;
                let terms = device.terms.clone();
                Ok(self.log_in(request.route.home, terms, None, now).1)
            }
        }
    }
}

impl DeviceRequest {
    /// Why the user can no longer answer it.
    fn why_closed(&self, now: Instant) -> Option<Problem> {
        match self.allowed {
            Some(_) => Some((Refusal::Spent, "That code was already used.")),
            None => (now >= self.expires).then_some((Refusal::Expired, "That code has expired.")),
        }
    }
}

type Problem = (Refusal, &'static str);

const UNKNOWN: Problem = (Refusal::UnknownToken, "That code is unknown.");

fn ask_again((refusal, problem): Problem) -> Draft {
    Page::CodeEntry { problem }.draft(400).refusing(refusal, problem.to_owned())
}
