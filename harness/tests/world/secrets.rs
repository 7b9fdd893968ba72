use base64::prelude::*;
use grantlab::history::Place;

use crate::probe::{Probe, VERIFIER};

#[test]
fn each_secret_is_found_in_the_middle_of_other_text() {
    for overlay in ["", "token.format = 'jwt'", "token.padding = [300]", "token = { format = 'jwt', padding = [9000] }"]
    {
        let mut probe = Probe::new(overlay);
        probe.play("register?token_endpoint_auth_method=client_secret_basic, device, login");
        probe.known["verifier"] = VERIFIER.into();
        for (name, symbol) in [
            ("access_token", "AT1@A"),
            ("refresh_token", "RT1@A"),
            ("code", "CODE1@A"),
            ("verifier", "PKCE1@A"),
            ("device_code", "DEVICE1@A"),
            ("client_id", "CLIENT1@A"),
            ("client_secret", "SECRET1@A"),
        ] {
            let redacted = probe.world.redact(&format!("é%3Dglab_{0}abc {0}.", probe.get(name)));
            assert_eq!(redacted.text, format!("é%3Dglab_{symbol}abc {symbol}."), "{overlay}");
            assert_eq!(redacted.secrets.len(), 2);
        }
    }
}

#[test]
fn a_verifier_is_known_from_its_challenge_and_belongs_to_that_issuer() {
    let mut probe = Probe::new("");
    assert!(probe.world.redact(VERIFIER).secrets.is_empty());
    probe.play("authorize");
    assert_eq!(probe.world.redact(&format!(r#"{{"v":"{VERIFIER}"}}"#)).text, r#"{"v":"PKCE1@A"}"#);
    assert_eq!(probe.play("discover b, exchange").request.form.get("code_verifier"), Some("PKCE1@A"));
}

#[test]
fn a_request_says_where_its_secrets_were() {
    let mut probe = Probe::new("");
    probe.play("login");
    let token = probe.get("refresh_token");
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{token}")));
    for (url, header, body, place) in [
        (format!("/{token}"), "", String::new(), Place::Url),
        (format!("/?{}", token.replace('_', "%5F")), "", String::new(), Place::Url),
        (String::new(), token.as_str(), String::new(), Place::Header),
        (String::new(), &basic, String::new(), Place::Header),
        (String::new(), "", format!(r#"[{{"{token}": 1}}]"#), Place::Body),
        (String::new(), "", format!("{{ not json {token}"), Place::Body),
        (String::new(), "", format!("a={token}"), Place::Body),
    ] {
        let request = probe.send("POST", &format!("http://stranger.test{url}"), &[("x-any", header)], body).request;
        let found: Vec<_> = request.secrets.iter().map(|(secret, place)| (secret.to_string(), *place)).collect();
        assert_eq!(found, [("RT1@A".to_owned(), place)]);
        assert!(!format!("{request:?}").contains(&token));
    }
}

#[test]
fn no_value_reaches_the_record_of_a_login() {
    let mut probe = Probe::new("registration.clients = [{ secret = 'a secret: 100%' }]");
    probe.known["token_endpoint_auth_method"] = "client_secret_basic".into();
    let seen = ["authorize", "exchange", "refresh", "introspect access_token", "call"].map(|step| probe.play(step));
    assert_eq!(seen[1].request.headers.get("authorization"), Some("Basic CLIENT1@A:SECRET1@A"));
    assert!(seen[4].reply.served);
    let record = format!("{:?}", seen.map(|seen| (seen.request, seen.reply)));
    assert!(!["glab_", VERIFIER, "a secret", "lab-client-id"].iter().any(|value| record.contains(value)), "{record}");
}

#[test]
fn an_altered_token_is_refused() {
    for overlay in ["", "token.format = 'jwt'", "token.padding = [9]"] {
        let mut probe = Probe::new(overlay);
        probe.expect("login, call", &["AT1@A"]);
        let token = probe.get("access_token");
        let (head, tail) = token.split_at(token.len() - 20);
        let flipped = format!("{head}{}{}", if tail.starts_with('A') { 'B' } else { 'A' }, &tail[1..]);
        for altered in [flipped, format!("{token}x"), token[..token.len() - 1].to_owned(), probe.get("refresh_token")] {
            probe.known["access_token"] = altered.into();
            probe.expect("call", &["HTTP 401"]);
        }
    }
}

#[test]
fn the_claims_of_a_jwt_are_not_the_token() {
    let mut probe = Probe::new("token.format = 'jwt'");
    probe.play("login");
    let payload = BASE64_URL_SAFE_NO_PAD.decode(probe.get("access_token").split('.').nth(1).unwrap()).unwrap();
    let found = probe.world.redact(&String::from_utf8(payload).unwrap()).secrets;
    assert_eq!(found.iter().map(ToString::to_string).collect::<Vec<_>>(), ["CLIENT1@A"]);
}
