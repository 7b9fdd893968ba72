//! The authorization servers, a module for each endpoint.

mod authorize;
mod client;
mod client_auth;
mod consent;
mod device;
mod introspect;
mod issue;
mod metadata;
mod mint;
mod redirect;
mod refresh;
mod register;
mod revoke;
mod token;

pub(super) use authorize::Code;
pub use authorize::{AuthorizeConfig, IssParameter, Pkce};
pub(super) use client::Client;
pub use client::{ClientConfig, Credentials, GrantType};
pub use client_auth::{AuthMethod, BodyClientId};
pub use consent::Consent;
pub use device::DeviceConfig;
pub(super) use device::DeviceRequest;
pub use issue::{Expiry, RefreshTokens, TokenFormat};
pub use metadata::{ServerMetadataConfig, ServerMetadataPlace};
pub use mint::TokenFlaw;
pub use redirect::RedirectPolicy;
pub use redirect::is_loopback;
pub use refresh::{RefreshScope, Reuse, Rotation};
pub use register::{RegistrationConfig, SecretPolicy};
pub use token::TokenConfig;

use consent::{Page, is_for_a_person};

use super::draft::{Draft, Refused};
use super::ledger::Instant;
use super::{Received, World};
use crate::history::{Endpoint, Issuer};

impl World {
    pub(super) fn oauth(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        let result = match request.route.endpoint {
            Endpoint::ServerMetadata => Ok(self.server_metadata(request.route.home)),
            Endpoint::Jwks => {
                Ok(Draft::json(200, self.secrets.jwks(self.issuer_of(request), self.config.token.format.algorithm())))
            }
            Endpoint::Register => self.register(request, now),
            Endpoint::Authorize => self.authorize(request, now),
            Endpoint::Consent => self.consent(request, now),
            Endpoint::Device => self.start_device(request, now),
            Endpoint::Verify => Ok(self.verify_device(request, now)),
            Endpoint::Revoke => self.revoke(request, now),
            Endpoint::Introspect => self.introspect(request, now),
            _ => self.token(request, now),
        };
        match result {
            Err(refused) if is_for_a_person(request) => Ok(Page::refusal(refused)),
            // RFC 6749 §5.2.
            Err(refused) if refused.status == 401 && request.credentials("Basic").is_some() => {
                Ok(Draft::from(refused).header("www-authenticate", r#"Basic realm="grantlab""#))
            }
            other => other,
        }
    }

    fn issuer_of(&self, request: &Received) -> Issuer {
        self.layout.home(request.route.home).issuer
    }
}
