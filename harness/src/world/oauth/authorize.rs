//! The authorization endpoint.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Client, Consent, GrantType, RedirectPolicy, RefreshTokens};
use crate::history::{Issuer, Refusal, SecretKind};
use crate::world::draft::{Draft, Refused, Shape};
use crate::world::layout::HomeId;
use crate::world::ledger::{Instant, Terms};
use crate::world::scope::{has, invalid_scope, words};
use crate::world::secrets::{is_verifier, s256};
use crate::world::{MissingScope, Received, ResourceParameter, World};

/// The authorization endpoint.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct AuthorizeConfig {
    /// What the user does, here and in the device flow.
    pub consent: Consent,
    /// The callback's `iss` (RFC 9207), on success and on error.
    pub iss: IssParameter,
    /// Whether the metadata promises an `iss`.
    pub iss_advertised: bool,
    /// What it demands of PKCE.
    pub pkce: Pkce,
    /// Which redirect URIs it accepts.
    pub redirect: RedirectPolicy,
    /// What it makes of `resource`, here and in the device flow.
    pub resource: ResourceParameter,
    /// Whether a request without `state` is refused.
    pub needs_state: bool,
    /// Whether every value in the callback is percent-encoded in full, which is legal.
    pub escapes_all: bool,
    /// Seconds for which a code is good.
    pub code_lifetime: u64,
}

impl Default for AuthorizeConfig {
    fn default() -> Self {
        Self {
            consent: Consent::default(),
            iss: IssParameter::default(),
            iss_advertised: true,
            pkce: Pkce::default(),
            redirect: RedirectPolicy::default(),
            resource: ResourceParameter::default(),
            needs_state: false,
            escapes_all: false,
            code_lifetime: 600,
        }
    }
}

/// The callback's `iss`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IssParameter {
    /// The issuer's identifier.
    #[default]
    Correct,
    /// There is none.
    Omitted,
    /// The other issuer's identifier.
    Mismatched,
    /// It is there, with no value.
    Empty,
    /// With a trailing slash added, or taken away.
    TrailingSlash,
    /// With the scheme in capitals.
    UpperCase,
    /// With the port spelt another way: a leading zero, or the default port written out.
    PortSpelling,
    /// With a dot of the host percent-encoded, even after form-decoding.
    Escaped,
}

/// What the authorization endpoint demands of PKCE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Pkce {
    /// A challenge, by `S256`.
    #[default]
    S256,
    /// A challenge, by `S256` or `plain`. Both are advertised.
    PlainToo,
    /// Nothing, but a challenge that is sent is checked.
    Optional,
}

/// An authorization request, from its arrival until its code is spent.
pub(in crate::world) struct Code {
    pub terms: Terms,
    pub callback: Callback,
    /// Always in its S256 form.
    pub challenge: Option<String>,
    pub nonce: Option<String>,
    pub expires: Instant,
    /// The code, until the user has answered.
    pub unsent: Option<String>,
    /// The grant that its exchange made.
    pub redeemed: Option<u64>,
}

/// Where and how the answer to an authorization request goes.
#[derive(Clone)]
pub(in crate::world) struct Callback {
    pub uri: String,
    state: Option<String>,
    home: HomeId,
}

impl World {
    /// An error before the client and its redirect URI are known is shown, not redirected (RFC 6749 §4.1.2.1).
    pub(super) fn authorize(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        let client = self.client(self.issuer_of(request), request.require("client_id")?, now)?;
        let uri = self.config.authorize.redirect.resolve(&client, request.param("redirect_uri"))?;
        let callback = Callback { uri, state: request.param("state").map(str::to_owned), home: request.route.home };
        let (terms, challenge) = match self.examine(request, &client) {
            Ok(examined) => examined,
            Err(refused) => return Ok(self.call_back(&callback, refused.into())),
        };
        let dead = request.param("scope").is_none() && self.config.scopes.missing == MissingScope::DeadCode;
        let expires = if dead { now } else { now.after(self.config.authorize.code_lifetime) };
        let (symbol, code) = self.secrets.mint(SecretKind::Code, terms.issuer);
        let nonce = request.param("nonce").map(str::to_owned);
        let record = Code { terms, callback, challenge, nonce, expires, unsent: Some(code), redeemed: None };
        let page = self.consent_page(request, &record.terms, "code", symbol.serial);
        self.ledger.codes.insert(symbol.serial, record);
        page.map_or_else(|| self.answer_code(symbol.serial, self.config.authorize.consent == Consent::Instant), Ok)
    }

    /// Sends the user's answer to the client.
    pub(super) fn answer_code(&mut self, serial: u64, allowed: bool) -> Result<Draft, Refused> {
        let pending = self.ledger.codes.get_mut(&serial).and_then(|it| Some((it.unsent.take()?, it.callback.clone())));
        let (code, callback) = pending.ok_or_else(|| Refused::malformed("this request has been answered"))?;
        let denied = || Refused::new(Refusal::Denied, "access_denied", "the user denied the request").into();
        Ok(self.call_back(&callback, if allowed { Draft::json(200, json!({"code": code})) } else { denied() }))
    }

    /// What a request to start a grant would be given.
    pub(super) fn terms_for(
        &self,
        request: &Received,
        client: &Client,
        resource: ResourceParameter,
    ) -> Result<Terms, Refused> {
        let asked = request.param("scope");
        let beyond = |ceiling: &String| words(asked?).find(|scope| words(ceiling).all(|allowed| allowed != *scope));
        if let Some(scope) = client.ceiling.as_ref().and_then(beyond) {
            return Err(invalid_scope(format!("the client did not register {scope}")));
        }
        let scopes = self.config.scopes.grant(asked)?;
        let offered = match self.config.token.refresh_tokens {
            RefreshTokens::Always => true,
            RefreshTokens::Never => false,
            RefreshTokens::OfflineAccess => has(&scopes, "offline_access"),
            RefreshTokens::AccessTypeOffline => request.param("access_type") == Some("offline"),
        };
        Ok(Terms {
            issuer: self.issuer_of(request),
            client_id: client.id.clone(),
            audience: self.audience_for(request, resource)?,
            scopes,
            refreshable: offered && client.grant_types.contains(&GrantType::RefreshToken),
        })
    }

    fn examine(&self, request: &Received, client: &Client) -> Result<(Terms, Option<String>), Refused> {
        let config = &self.config.authorize;
        request.check_params()?;
        if request.require("response_type")? != "code" {
            return Err(Refused::new(Refusal::Malformed, "unsupported_response_type", "response_type must be code"));
        }
        client.check_grant_type(GrantType::AuthorizationCode)?;
        if config.needs_state {
            request.require("state")?;
        }
        let pkce = |description| Refused::new(Refusal::Pkce, "invalid_request", description);
        let challenge = match (request.param("code_challenge"), request.param("code_challenge_method")) {
            (None, _) if config.pkce == Pkce::Optional => None,
            (None, _) => return Err(pkce("code_challenge is missing")),
            (Some(challenge), _) if !is_verifier(challenge) => return Err(pkce("code_challenge is malformed")),
            (Some(challenge), Some("S256")) => Some(challenge.to_owned()),
            (Some(verifier), None | Some("plain")) if config.pkce == Pkce::PlainToo => Some(s256(verifier)),
            _ => return Err(pkce("code_challenge_method must be S256")),
        };
        Ok((self.terms_for(request, client, config.resource)?, challenge))
    }

    fn call_back(&self, callback: &Callback, mut draft: Draft) -> Draft {
        for (name, value) in [("state", callback.state.clone()), ("iss", self.iss(callback.home))] {
            if let Some(value) = value {
                draft.members[name] = value.into();
            }
        }
        draft.status = http::StatusCode::FOUND;
        draft.shape = Shape::Callback { uri: callback.uri.clone(), escape_all: self.config.authorize.escapes_all };
        draft
    }

    fn iss(&self, home: HomeId) -> Option<String> {
        let id = self.layout.claimed_id(home);
        let (scheme, rest) = id.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Some(match self.config.authorize.iss {
            IssParameter::Correct => id.to_owned(),
            IssParameter::Omitted => return None,
            IssParameter::Mismatched => {
                self.issuer_url(if home == HomeId::A { Issuer::B } else { Issuer::A }).to_owned()
            }
            IssParameter::Empty => String::new(),
            IssParameter::TrailingSlash => id.strip_suffix('/').map_or_else(|| format!("{id}/"), str::to_owned),
            IssParameter::UpperCase => format!("{}://{rest}", scheme.to_uppercase()),
            IssParameter::PortSpelling => match authority.rsplit_once(':') {
                Some((host, port)) => format!("{scheme}://{host}:0{port}{path}"),
                None => format!("{scheme}://{authority}:{}{path}", if scheme == "https" { 443 } else { 80 }),
            },
            IssParameter::Escaped => id.replacen('.', "%2E", 1),
        })
    }
}
