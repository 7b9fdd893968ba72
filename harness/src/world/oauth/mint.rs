//! Tokens that skip the login, good or bad, for testing an MCP server.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Client, TokenFormat};
use crate::history::{Issuer, SecretKind};
use crate::world::ledger::Terms;
use crate::world::secrets::Claims;
use crate::world::{Site, World};

/// The one thing that is wrong with an access token, for which an MCP server must refuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TokenFlaw {
    /// Its `aud` is another server.
    WrongAudience,
    /// Its `iss` is another issuer, although the right key signed it.
    WrongIssuer,
    /// Its `exp` was an hour ago.
    Expired,
    /// Its `nbf` is in an hour.
    NotYetValid,
    /// It names the right key, but another one signed it.
    WrongSignature,
}

/// Far more than any verifier's leeway.
const HOUR: u64 = 3600;

impl World {
    /// A token response for a new grant that skips the login, with the `client_id` of the public client that it is for.
    /// One with a flaw has no refresh token.
    pub fn mint(&mut self, scope: Option<&str>, flaw: Option<TokenFlaw>, now: SystemTime) -> Result<Value, String> {
        let scopes = self.config.scopes.grant(scope).map_err(|refused| refused.description)?;
        let home = self.layout.first_listed();
        let issuer = self.layout.home(home).issuer;
        let (symbol, client_id) = self.secrets.mint(SecretKind::ClientId, issuer);
        self.ledger.clients.insert(symbol.serial, Client::public(&client_id));
        let audience = match flaw {
            Some(TokenFlaw::WrongAudience) => format!("{}/another-server", self.layout.origin(Site::Stranger)),
            _ => self.default_audience(),
        };
        let terms = Terms { issuer, client_id: client_id.clone(), audience, scopes, refreshable: flaw.is_none() };
        let mut reply = self.open_grant(home, terms, now.into()).1;
        let sound = reply["access_token"].as_str();
        if let Some(flawed) = sound.zip(flaw).and_then(|(token, flaw)| self.with_flaw(token, flaw)) {
            reply["access_token"] = flawed.into();
        }
        reply["client_id"] = client_id.into();
        Ok(reply)
    }

    /// The token is void as well, so that introspection and this world's own MCP server refuse it too.
    fn with_flaw(&self, token: &str, flaw: TokenFlaw) -> Option<String> {
        let claims = Claims { void: flaw != TokenFlaw::WrongAudience, ..self.secrets.open(SecretKind::Access, token)? };
        let (issuer, format) = (claims.secret.issuer, self.config.token.format);
        if format == TokenFormat::Opaque {
            return Some(self.secrets.opaque(&claims));
        }
        let other = if issuer == Issuer::A { Issuer::B } else { Issuer::A };
        let mut public: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
        public.as_object_mut()?.shift_remove("jti");
        let (now, expires) = (public["iat"].as_u64()?, public["exp"].as_u64()?);
        match flaw {
            TokenFlaw::WrongIssuer => public["iss"] = self.issuer_url(other).into(),
            TokenFlaw::Expired => (public["iat"], public["exp"]) = ((now - 2 * HOUR).into(), (now - HOUR).into()),
            TokenFlaw::NotYetValid => (public["nbf"], public["exp"]) = ((now + HOUR).into(), (expires + HOUR).into()),
            TokenFlaw::WrongAudience | TokenFlaw::WrongSignature => {}
        }
        let token = self.secrets.access_jwt(&claims, format.algorithm(), public);
        match flaw {
            TokenFlaw::WrongSignature => self.secrets.signed_again(&token, other, format.algorithm()),
            _ => Some(token),
        }
    }
}
