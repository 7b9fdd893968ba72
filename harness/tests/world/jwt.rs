use std::time::SystemTime;

use grantlab::world::TokenFlaw;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value;

use crate::probe::Probe;

/// What a careful MCP server makes of a token.
fn verify(probe: &mut Probe, algorithm: Algorithm, token: &str) -> Result<(), ErrorKind> {
    let keys: JwkSet = serde_json::from_value(probe.play("get http://a.test/oauth/jwks").json).unwrap();
    let key = keys.find(&jsonwebtoken::decode_header(token).unwrap().kid.unwrap()).unwrap();
    let mut validation = Validation::new(algorithm);
    validation.set_issuer(&["http://a.test"]);
    validation.set_audience(&["http://mcp.test/mcp"]);
    validation.validate_nbf = true;
    let verified = jsonwebtoken::decode::<Value>(token, &DecodingKey::from_jwk(key).unwrap(), &validation);
    verified.map(drop).map_err(|error| error.into_kind())
}

#[test]
fn a_minted_token_has_just_the_flaw_that_was_asked_for() {
    for (format, algorithm) in
        [("jwt", Some(Algorithm::ES256)), ("jwt-rs256", Some(Algorithm::RS256)), ("opaque", None)]
    {
        for (flaw, expected) in [
            (None, Ok(())),
            (Some(TokenFlaw::WrongAudience), Err(ErrorKind::InvalidAudience)),
            (Some(TokenFlaw::WrongIssuer), Err(ErrorKind::InvalidIssuer)),
            (Some(TokenFlaw::Expired), Err(ErrorKind::ExpiredSignature)),
            (Some(TokenFlaw::NotYetValid), Err(ErrorKind::ImmatureSignature)),
            (Some(TokenFlaw::WrongSignature), Err(ErrorKind::InvalidSignature)),
        ] {
            let mut probe = Probe::new(&format!("token.format = '{format}'"));
            // The verifier reads the real clock.
            probe.now = SystemTime::now();
            let reply = probe.world.mint(None, flaw, probe.now).unwrap();
            let token = reply["access_token"].as_str().unwrap();
            if let Some(algorithm) = algorithm {
                assert_eq!(verify(&mut probe, algorithm, token), expected, "{format} {flaw:?}");
            }
            assert_eq!(reply["refresh_token"].is_string(), flaw.is_none());
            assert_eq!(probe.world.redact(&format!("{token}abc")).text, "AT1@Aabc");
            let status = if flaw.is_some() { "HTTP 401" } else { "HTTP 200" };
            probe.expect(&format!("mcp initialize?@authorization=Bearer+{token}"), &[status]);
        }
    }
}
