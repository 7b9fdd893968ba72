//! Seeded properties: whatever a client sends, the world answers and keeps its secrets out of the record.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use url::form_urlencoded::byte_serialize;

use crate::probe::Probe;

const STEPS: [&str; 12] = [
    "register",
    "authorize",
    "exchange",
    "refresh",
    "credentials",
    "device",
    "verify",
    "poll",
    "revoke access_token",
    "introspect access_token",
    "mcp initialize",
    "mcp tools/call",
];
const NAMES: [&str; 20] = [
    "client_id",
    "client_secret",
    "client_assertion",
    "redirect_uri",
    "redirect_uris",
    "grant_type",
    "grant_types",
    "token_endpoint_auth_method",
    "jwks",
    "scope",
    "resource",
    "state",
    "code",
    "code_challenge",
    "code_verifier",
    "refresh_token",
    "token",
    "name",
    "arguments",
    "_meta",
];
const ODD: [&str; 10] =
    ["", "[]", "[1]", "{}", "null", "-1", "glab_", "eyJ0eXAiOiJhdCtqd3Qi.é", "Basic w6k6w6k=", "http://[::1]/#"];

/// Text in which `$` stands for a live access token.
fn text() -> impl Strategy<Value = String> {
    let piece = prop_oneof![select(&ODD[..]).prop_map(str::to_owned), Just("$".to_owned()), ".{0,50}"];
    prop::collection::vec(piece, 1..3).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_parameters_get_an_answer_with_no_token_in_its_record(
        format in select(&["opaque", "jwt"][..]),
        requests in prop::collection::vec((select(&STEPS[..]), select(&NAMES[..]), text()), 1..8),
    ) {
        let mut probe = Probe::new(&format!("token.format = '{format}'"));
        probe.play("device, login");
        let token = probe.get("access_token");
        for (step, name, value) in requests {
            let value: String = byte_serialize(value.replace('$', &token).as_bytes()).collect();
            let known = probe.known.clone();
            let seen = probe.play(&format!("{step}?{name}={value}"));
            let record = format!("{:?}", (seen.request, seen.reply));
            prop_assert!(seen.status < 500 && !record.contains(&token), "{record}");
            probe.known = known;
        }
    }

    #[test]
    fn redacting_replaces_each_token_and_nothing_else(text in text().prop_filter("decoded", |it| !it.contains("Basic"))) {
        let mut probe = Probe::new("");
        probe.play("login");
        let redacted = probe.world.redact(&text.replace('$', &probe.get("access_token")));
        prop_assert_eq!(redacted.text, text.replace('$', "AT1@A"));
    }
}
