use grantlab::history::{Endpoint, Issuer, Party, Refusal};

use crate::probe::Probe;

const METADATA: &str = "get http://mcp.test/.well-known/oauth-protected-resource/mcp";

#[test]
fn after_a_move_only_as_earlier_tokens_work_until_it_is_back() {
    for (migration, listed) in [("other-origin", "http://b.test"), ("other-tenant", "http://a.test/tenant-b")] {
        let mut probe = Probe::new("");
        probe.expect(&format!("login, migrate {migration}, {METADATA}"), &[&format!("[\"{listed}\"]")]);
        probe.expect("call", &["AT1@A"]);
        assert_eq!(probe.play("refresh, call").reply.refusal, Some(Refusal::WrongAudience));
        probe.expect("migrate back, call", &["AT2@A"]);
    }
}

#[test]
fn b_refuses_what_is_as_and_serves_a_new_login() {
    for migration in ["other-origin", "other-tenant", "impostor"] {
        let mut probe = Probe::new("");
        let seen = probe.play(&format!("login, migrate {migration}, discover b, refresh"));
        assert_eq!((seen.request.party, seen.reply.refusal), (Party::Issuer(Issuer::B), Some(Refusal::UnknownClient)));
        assert_eq!(probe.play("register, refresh").reply.refusal, Some(Refusal::UnknownToken));
        probe.expect("login, call", &["AT2@B"]);
    }
}

#[test]
fn an_impostor_claims_as_name_for_bs_endpoints() {
    let claims = [r#""issuer":"http://a.test""#, r#""token_endpoint":"http://b.test/"#];
    Probe::new("").expect("migrate impostor, discover b", &claims);
}

#[test]
fn a_longer_list_trusts_both() {
    for (migration, listed) in
        [("reorder", r#"["http://b.test","http://a.test"]"#), ("grow", r#"["http://a.test","http://b.test"]"#)]
    {
        let mut probe = Probe::new("");
        probe.expect(&format!("login, migrate {migration}, {METADATA}"), &[listed]);
        probe.expect("refresh, call", &["AT2@A"]);
        probe.expect("discover b, register, login, call", &["AT3@B"]);
    }
}

#[test]
fn a_moved_token_endpoint_leaves_the_old_one_working() {
    let mut probe = Probe::new("");
    assert_eq!(probe.expect("login, migrate token-endpoint, refresh", &["HTTP 200"]).request.path, "/oauth/token");
    assert_eq!(probe.expect("discover, refresh", &["HTTP 200"]).request.path, "/v2/oauth/token");
}

#[test]
fn a_misdirected_request_keeps_its_meaning_and_gets_the_owner_of_its_address() {
    let form = [("content-type", "application/x-www-form-urlencoded")];
    for (hosting, url, party) in [
        ("own-origin", "http://mcp.test/token", Party::Mcp),
        ("own-origin", "http://a.test/tenant-b/token", Party::Issuer(Issuer::B)),
        ("own-origin", "http://stranger.test/anything", Party::Stranger),
        ("mcp-origin", "http://mcp.test/token", Party::Issuer(Issuer::A)),
        ("split", "http://b.test/login-a/token", Party::Issuer(Issuer::A)),
    ] {
        let seen =
            Probe::new(&format!("issuer.hosting = '{hosting}'")).send("POST", url, &form, "grant_type=refresh_token");
        assert_eq!((seen.status, seen.request.party, seen.request.endpoint), (404, party, Endpoint::Refresh), "{url}");
    }
}

#[test]
fn every_layout_carries_a_login() {
    for overlay in [
        "issuer.path = '/t1'",
        "issuer.path = '/'",
        "issuer.hosting = 'split'",
        "issuer.hosting = 'mcp-origin'",
        "mcp.path = ''",
    ] {
        Probe::new(overlay).expect("login, refresh, call", &["AT2@A"]);
    }
}
