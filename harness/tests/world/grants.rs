use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use grantlab::history::Refusal;
use jsonwebtoken::jwk::{Jwk, JwkSet};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde_json::{Value, json};

use crate::probe::Probe;

const BASIC: &str = "register?token_endpoint_auth_method=client_secret_basic";

#[test]
fn the_default_world_refuses_each_flaw_of_a_login() {
    for (script, refusal) in [
        ("register?redirect_uris=[]", Refusal::RedirectUri),
        (r#"register?redirect_uris=["http://example.test/"]"#, Refusal::RedirectUri),
        ("register?redirect_uris=7", Refusal::Malformed),
        ("register?@content-type=text/plain", Refusal::Malformed),
        ("authorize?client_id=nobody", Refusal::UnknownClient),
        ("authorize?client_id=https://client.test/id.json", Refusal::UnknownClient),
        ("authorize?redirect_uri=http://localhost:7/callback", Refusal::RedirectUri),
        ("authorize?response_type=token", Refusal::Malformed),
        ("authorize?state=a&state=b", Refusal::Malformed),
        ("authorize?code_challenge=", Refusal::Pkce),
        ("authorize?code_challenge_method=plain", Refusal::Pkce),
        ("authorize?scope=invented", Refusal::Scope),
        ("authorize?resource=http://stranger.test/", Refusal::Resource),
        ("authorize?resource=http://mcp.test/mcp%23x", Refusal::Resource),
        ("authorize, exchange?code_verifier=", Refusal::Pkce),
        ("authorize, exchange?code_verifier=0123456789012345678901234567890123456789012", Refusal::Pkce),
        ("authorize, exchange?redirect_uri=http://127.0.0.1:8/callback", Refusal::RedirectUri),
        ("authorize, exchange?resource=http://mcp.test/mcp/", Refusal::Resource),
        ("authorize, exchange?client_secret=unasked", Refusal::ClientAuth),
        ("authorize, exchange?grant_type=password", Refusal::GrantType),
        ("authorize, exchange?@content-type=application/json", Refusal::Malformed),
        ("authorize, register, exchange", Refusal::UnknownToken),
        ("authorize, wait 600, exchange", Refusal::Expired),
        ("login, exchange", Refusal::Spent),
        ("login, withdraw client, refresh", Refusal::UnknownClient),
        ("register, credentials", Refusal::GrantType),
    ] {
        assert_eq!(Probe::new("").play(script).reply.refusal, Some(refusal), "{script}");
    }
}

#[test]
fn iss_can_be_spelt_wrongly_in_each_way() {
    for (iss, expected) in [
        ("empty", ""),
        ("trailing-slash", "http://a.test/"),
        ("upper-case", "HTTP://a.test"),
        ("port-spelling", "http://a.test:80"),
        ("escaped", "http://a%2Etest"),
    ] {
        let seen = Probe::new(&format!("authorize = {{ iss = '{iss}', consent = 'denied' }}")).play("authorize");
        assert_eq!((&seen.json["iss"], &seen.json["error"]), (&json!(expected), &json!("access_denied")));
    }
    let seen = Probe::new("authorize.escapes-all = true").expect("authorize", &["iss=%68%74"]);
    assert_eq!(seen.json["iss"], "http://a.test");
}

#[test]
fn a_confidential_client_must_use_its_method_and_encode_its_secret() {
    let mut probe = Probe::new("registration.secret-suffix = ':%41+ &'");
    probe.expect(&format!("{BASIC}, credentials"), &["access_token", "!refresh_token"]);
    probe.expect("credentials?client_secret=too", &["more than one method"]);
    probe.known["token_endpoint_auth_method"] = "client_secret_post".into();
    probe.expect("credentials", &["HTTP 401", "must use client_secret_basic"]);
    probe.known["token_endpoint_auth_method"] = "client_secret_basic".into();
    probe.known["client_secret"] = "wrong".into();
    probe.expect("credentials", &["HTTP 401", "www-authenticate: Basic"]);
}

#[test]
fn an_assertion_must_be_signed_fresh_and_for_this_issuer() {
    let key = || {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref())
    };
    let (own, other) = (key(), key());
    let jwks = json!({"keys": [Jwk::from_encoding_key(&own, Algorithm::ES256).unwrap()]});
    let mut probe = Probe::new("");
    probe.play(&format!("register?token_endpoint_auth_method=private_key_jwt&jwks={jwks}"));
    let id = probe.get("client_id");
    for (key, audience, expiry, jti, expected) in [
        (&own, "http://a.test", 1_800_000_060, "1", "access_token"),
        (&own, "http://a.test/oauth/token", 1_800_000_060, "2", "access_token"),
        (&own, "http://a.test", 1_800_000_060, "1", "used before"),
        (&own, "http://a.test", 1_800_000_000, "3", "expired"),
        (&own, "http://b.test", 1_800_000_060, "4", "not valid"),
        (&other, "http://a.test", 1_800_000_060, "5", "not valid"),
    ] {
        let claims = json!({"iss": id, "sub": id, "aud": audience, "exp": expiry, "jti": jti});
        let jwt = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, key).unwrap();
        let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
        probe.expect(
            &format!("credentials?client_id=&client_assertion_type={kind}&client_assertion={jwt}"),
            &[expected],
        );
    }
}

#[test]
fn a_documents_url_is_a_client_id_at_both_issuers() {
    let mut probe = Probe::new("registration.cimd = true");
    probe.known["client_id"] = "https://client.test/id.json".into();
    probe.expect("login, refresh, call", &["AT2@A"]);
    probe.expect("migrate other-origin, discover b, login, call", &["AT3@B"]);
    probe.expect("authorize?redirect_uri=https://client.test/callback", &["HTTP 400"]);
}

#[test]
fn a_device_waits_for_the_user_and_its_code_works_once() {
    let mut probe = Probe::new("");
    probe.expect("device, poll", &["authorization_pending"]);
    probe.expect("verify, poll", &["slow_down"]);
    probe.expect("wait 1, poll, call", &["AT1@A"]);
    probe.expect("wait 1, poll", &["invalid_grant"]);
    probe.expect("device, wait 600, poll", &["expired_token"]);
    Probe::new("authorize.consent = 'denied'").expect("device, verify, poll", &["access_denied"]);
}

#[test]
fn the_consent_page_decides_once() {
    for (start, decision, then, expected) in [
        ("authorize", "allow", None, "code=glab_"),
        ("authorize", "deny", None, "error=access_denied"),
        ("device, verify", "allow", Some("poll"), "access_token"),
        ("device, verify", "deny", Some("poll"), "access_denied"),
    ] {
        let mut probe = Probe::new("authorize.consent = 'page'\nscopes = { unknown = 'granted', default = ['<b>'] }");
        let page = probe.expect(start, &["Allow", "Deny", "!<b>", "!glab_"]).wire;
        let ticket = page.split(r#"name="ticket" value=""#).nth(1).unwrap().split('"').next().unwrap();
        let form = [("content-type", "application/x-www-form-urlencoded")];
        let mut answer = |body: String| probe.send("POST", "http://a.test/consent", &form, body);
        assert_eq!(answer(format!("ticket={ticket}x&decision=allow")).status, 400);
        let seen = answer(format!("ticket={ticket}&decision={decision}"));
        assert!(answer(format!("ticket={ticket}&decision=allow")).shows(&["!code="]));
        assert!(then.map_or(seen, |step| probe.play(step)).shows(&[expected]), "{start} {decision}");
    }
}

#[test]
fn revoking_a_refresh_token_ends_its_grant() {
    let mut probe = Probe::new("");
    probe.expect("login, introspect access_token", &[r#""active":true"#, r#""aud":"http://mcp.test/mcp""#]);
    probe.expect("revoke access_token, call", &["HTTP 401"]);
    probe.expect("refresh, call", &["AT2@A"]);
    assert!(probe.play("revoke refresh_token").reply.revoked_grant);
    probe.expect("introspect access_token", &[r#"{"active":false}"#]);
    probe.expect("revoke?token=unknown", &["HTTP 200"]);
}

#[test]
fn a_jwt_verifies_against_the_published_key() {
    let mut probe = Probe::new("token = { format = 'jwt', resources = ['https://mine.test/mcp'] }");
    probe.play("authorize?resource=https://mine.test/mcp&scope=openid&nonce=n, exchange?resource=");
    let keys: JwkSet = serde_json::from_value(probe.play("get http://a.test/oauth/jwks").json).unwrap();
    let key = DecodingKey::from_jwk(&keys.keys[0]).unwrap();
    for (token, audience, claim) in
        [("access_token", "https://mine.test/mcp".into(), "scope"), ("id_token", probe.get("client_id"), "nonce")]
    {
        let mut validation = Validation::new(Algorithm::ES256);
        validation.validate_exp = false;
        validation.set_audience(&[audience]);
        assert!(jsonwebtoken::decode::<Value>(probe.get(token), &key, &validation).unwrap().claims[claim].is_string());
    }
}

#[test]
fn only_a_page_on_this_machine_gets_cors_headers() {
    let mut probe = Probe::new("");
    let preflight = "options http://a.test/oauth/token?@origin=";
    probe.expect(&format!("{preflight}http://localhost:6274"), &["HTTP 204", "allow-origin: http://localhost:6274"]);
    probe.expect(&format!("{preflight}https://example.test"), &["!access-control"]);
}
