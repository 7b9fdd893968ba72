//! The token endpoint, with the code and client credentials grants.

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::client::wire_name;
use super::*;
use crate::history::{Refusal, SecretKind};
use crate::world::ResourceParameter;
use crate::world::ledger::Terms;
use crate::world::secrets::{Claims, is_verifier, s256};

/// The token endpoint.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct TokenConfig {
    /// What a refresh does to the refresh token, and what becomes of a spent one.
    pub rotation: Rotation,
    /// How long a timed grace window lasts.
    pub grace_seconds: u64,
    /// How many of a grant's latest spent tokens that window covers. If left out, 1 for `grace-same-response`, and
    /// otherwise 64, which is the most.
    pub grace_generations: Option<usize>,
    /// What a spent refresh token does when it is refused, if not what `rotation` says.
    pub reuse: Option<Reuse>,
    /// What an access token looks like.
    pub format: TokenFormat,
    /// Seconds for which an access token is good.
    pub lifetime: u64,
    /// Whether that lifetime is stated and enforced.
    pub expiry: Expiry,
    /// Filler for each access token in turn, in characters: `[4096, 0]` alternates long and short ones.
    pub padding: Vec<u16>,
    /// Which logins get a refresh token. The client must also be registered for the `refresh_token` grant.
    pub refresh_tokens: RefreshTokens,
    /// Seconds for which a refresh token is good; for ever if left out.
    pub refresh_lifetime: Option<u64>,
    /// Seconds for which an ID token is good. One comes with a login that was granted `openid`.
    pub id_token_lifetime: u64,
    /// The grant types that are offered and advertised.
    pub grant_types: Vec<GrantType>,
    /// The methods of client authentication that are offered and advertised.
    pub auth_methods: Vec<AuthMethod>,
    /// Whether `client_id` may be in the form beside Basic credentials.
    pub body_client_id: BodyClientId,
    /// Resources that the issuer serves besides the world's own MCP server, or `"*"` for any. The first is the audience
    /// of a request that names none.
    pub resources: Vec<String>,
    /// What every grant but a refresh makes of `resource`.
    pub resource: ResourceParameter,
    /// What a refresh makes of `resource`.
    pub refresh_resource: ResourceParameter,
    /// What a refresh makes of `scope`.
    pub refresh_scope: RefreshScope,
    /// Whether a public client's refresh must carry its `client_id`.
    pub refresh_needs_client_id: bool,
    /// Whether a code exchange must repeat `redirect_uri`, as in OAuth 2.0. One that is sent is always checked.
    pub needs_redirect_uri: bool,
    /// Whether a second exchange of a code revokes the grant that the first made.
    pub code_replay_revokes: bool,
    /// Whether a login revokes the client's earlier grants.
    pub login_revokes_others: bool,
    /// Whether a refresh revokes the grant's earlier access tokens.
    pub refresh_revokes_access: bool,
    /// Whether access tokens go on working once the issuer has revoked their grant, as where the MCP server only checks
    /// a signature. A `revoke` step, or `/revoke` of the control API, still ends them.
    pub access_outlives_grant: bool,
    /// Whether the MCP server refuses each access token that a refresh gives, although the refresh succeeds.
    pub refresh_gives_dead_access: bool,
    /// Whether a refresh that fails over `resource` or `scope` has spent the refresh token all the same.
    pub failed_refresh_spends: bool,
    /// After this many refreshes with a dead token, every token request gets 429.
    pub ban_after: Option<u64>,
}

impl Default for TokenConfig {
    fn default() -> Self {
        use AuthMethod::{ClientSecretBasic, ClientSecretPost, PrivateKeyJwt};
        Self {
            rotation: Rotation::default(),
            grace_seconds: 60,
            grace_generations: None,
            reuse: None,
            format: TokenFormat::default(),
            lifetime: 3600,
            expiry: Expiry::default(),
            padding: Vec::new(),
            refresh_tokens: RefreshTokens::default(),
            refresh_lifetime: None,
            id_token_lifetime: 3600,
            grant_types: GrantType::ALL.to_vec(),
            auth_methods: vec![AuthMethod::None, ClientSecretBasic, ClientSecretPost, PrivateKeyJwt],
            body_client_id: BodyClientId::default(),
            resources: Vec::new(),
            resource: ResourceParameter::default(),
            refresh_resource: ResourceParameter::default(),
            refresh_scope: RefreshScope::default(),
            refresh_needs_client_id: true,
            needs_redirect_uri: false,
            code_replay_revokes: true,
            login_revokes_others: false,
            refresh_revokes_access: false,
            access_outlives_grant: false,
            refresh_gives_dead_access: false,
            failed_refresh_spends: false,
            ban_after: None,
        }
    }
}

impl World {
    pub(super) fn token(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        if self.config.token.ban_after.is_some_and(|limit| self.ledger.dead_refreshes >= limit) {
            return Err(Refused::new(Refusal::Blocked, "too_many_requests", "too many dead refresh tokens").status(429));
        }
        request.check_params()?;
        let name = request.require("grant_type")?;
        let grant_type = GrantType::deserialize(name.into_deserializer());
        let grant_type = grant_type.map_err(|_: serde::de::value::Error| unsupported(name))?;
        self.check_offered(grant_type)?;
        let client = match self.assumed_client(request, now) {
            Some(client) => client,
            None => self.authenticate(request, now)?,
        };
        client.check_grant_type(grant_type)?;
        match grant_type {
            GrantType::AuthorizationCode => self.redeem_code(request, &client, now),
            GrantType::RefreshToken => self.refresh(request, &client, now),
            GrantType::ClientCredentials => self.client_credentials(request, &client, now),
            GrantType::DeviceCode => self.poll_device(request, &client, now),
        }
    }

    pub(super) fn check_offered(&self, grant_type: GrantType) -> Result<(), Refused> {
        if self.config.token.grant_types.contains(&grant_type) {
            Ok(())
        } else {
            Err(unsupported(&wire_name(grant_type)))
        }
    }

    /// The secret in a parameter, if it is of this kind and this issuer's.
    pub(super) fn open_for(&self, request: &Received, kind: SecretKind, name: &str) -> Result<Claims, Refused> {
        let claims = self.secrets.open(kind, request.require(name)?);
        let unknown = || Refused::invalid_grant(Refusal::UnknownToken, format!("this issuer never issued that {name}"));
        claims.filter(|claims| claims.secret.issuer == self.issuer_of(request)).ok_or_else(unknown)
    }

    fn redeem_code(&mut self, request: &Received, client: &Client, now: Instant) -> Result<Draft, Refused> {
        let config = &self.config.token;
        let serial = self.open_for(request, SecretKind::Code, "code")?.secret.serial;
        let code = self.ledger.codes.get(&serial).filter(|code| code.terms.client_id == client.id);
        let code = code.ok_or_else(|| Refused::invalid_grant(Refusal::UnknownToken, "not this client's code"))?;
        if let Some(grant) = code.redeemed {
            if config.code_replay_revokes {
                self.ledger.revoke(grant);
            }
            return Err(Refused::invalid_grant(Refusal::Spent, "the code has been used before"));
        }
        if now >= code.expires {
            return Err(Refused::invalid_grant(Refusal::Expired, "the code has expired"));
        }
        if request.param("redirect_uri").map_or(config.needs_redirect_uri, |uri| uri != code.callback.uri) {
            return Err(Refused::invalid_grant(
                Refusal::RedirectUri,
                format!("redirect_uri must be {}", code.callback.uri),
            ));
        }
        let verifier = request.param("code_verifier");
        if verifier.is_some_and(|verifier| !is_verifier(verifier)) || verifier.map(s256) != code.challenge {
            return Err(Refused::invalid_grant(Refusal::Pkce, "code_verifier is missing, malformed or wrong"));
        }
        config.resource.check(request, &code.terms.audience)?;

        let (grant, draft) = self.log_in(request.route.home, code.terms.clone(), code.nonce.clone(), now);
        self.ledger.codes.entry(serial).and_modify(|code| code.redeemed = Some(grant));
        Ok(draft)
    }

    fn client_credentials(&mut self, request: &Received, client: &Client, now: Instant) -> Result<Draft, Refused> {
        if client.auth_method == Some(AuthMethod::None) {
            return Err(Refused::new(
                Refusal::GrantType,
                "unauthorized_client",
                "a public client cannot act for itself",
            ));
        }
        let terms = Terms { refreshable: false, ..self.terms_for(request, client, self.config.token.resource)? };
        Ok(Draft::json(200, self.open_grant(request.route.home, terms, now).1))
    }
}

fn unsupported(name: &str) -> Refused {
    Refused::new(Refusal::GrantType, "unsupported_grant_type", format!("{name} is not offered"))
}
