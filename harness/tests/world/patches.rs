use std::time::Duration;

use grantlab::history::Party;
use grantlab::world::Change;

use crate::probe::Probe;

fn patched(patch: &str) -> Probe {
    Probe::new(&format!("patches = [{{ {patch} }}]"))
}

#[test]
fn a_patch_counts_the_requests_that_match_it() {
    for (which, expected) in [("nth = [1, 3]", [503, 200, 503, 200]), ("from = 3", [200, 200, 503, 503])] {
        let mut probe = patched(&format!("endpoint = 'refresh', instead = true, status = 503, {which}"));
        probe.play("login");
        assert_eq!([(); 4].map(|()| probe.play("refresh").status), expected);
    }
}

#[test]
fn its_count_survives_a_change_to_another_key() {
    let mut probe = patched("endpoint = 'refresh', instead = true, status = 503, nth = 1");
    probe.expect("login, refresh", &["HTTP 503"]);
    let mut config = probe.world.config().clone();
    config.token.lifetime = 5;
    probe.world.change(Change::Configure(Box::new(config)));
    probe.expect("refresh", &[r#""expires_in":5"#]);
}

#[test]
fn without_instead_the_server_has_acted_but_issued_nothing_that_was_cut() {
    let mut probe = patched("endpoint = 'refresh', nth = 1, status = 502, body = 'echo {param:refresh_token}'");
    let reply = probe.expect("login, refresh", &["HTTP 502", "echo glab_"]).reply;
    assert!(reply.patched && reply.rotated.is_some() && reply.issued.is_empty());
    probe.expect("refresh", &["invalid_grant"]);
}

#[test]
fn a_redirect_leads_to_an_alias_that_serves() {
    for (to, party) in [("{origin}/moved", None), ("{stranger}/mirror/a", Some(Party::Stranger))] {
        let mut probe = patched(&format!("endpoint = 'refresh', redirect = '{to}{{path}}'"));
        let first = probe.expect("login, refresh", &["HTTP 307"]);
        probe.known["token_endpoint"] = first.reply.headers.get("location").into();
        let second = probe.expect("refresh", &["HTTP 200"]);
        assert_eq!(second.request.party, party.unwrap_or(first.request.party));
    }
}

#[test]
fn members_are_the_parameters_of_a_callback() {
    let patch =
        "endpoint = 'authorize', members.state = ['a', 'b c'], remove = ['iss'], callback = '{param:redirect_uri}/x'";
    patched(patch).expect("authorize", &["location: http://127.0.0.1:7/callback/x?code=glab_", "&state=a&state=b+c\n"]);
}

#[test]
fn a_reply_can_be_late_huge_and_endless() {
    let seen = patched("members.padding = '{fill:100000}', delay-ms = 250, keep-open = true").play("discover");
    assert!(seen.keep_open && seen.reply.size > 100_000 && seen.json["issuer"].is_string());
    assert_eq!(seen.delay, Duration::from_millis(250));
}

#[test]
fn a_clients_text_cannot_start_a_header() {
    let mut probe = patched("endpoint = 'authorize', headers.x-echo = '{param:state}'");
    probe.expect("authorize?state=a%0D%0Aevil:+1", &["x-echo: a  evil: 1\n"]);
}

#[test]
fn a_call_that_a_patch_refuses_has_not_arrived() {
    assert!(!patched("when.rpc = 'tools/*', status = 500").play("login, call").reply.served);
    assert!(patched("when.rpc = 'tools/*', members.result.extra = 1").play("login, call").reply.served);
}
