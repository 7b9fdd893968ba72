use grantlab::history::Refusal;

use crate::probe::Probe;

/// The secrets that each refresh of a script is given, or why it is refused. A `!` marks a revocation.
fn story(rotation: &str, script: &[&str]) -> Vec<String> {
    story_under(&format!("token.rotation = '{rotation}'"), script)
}

fn story_under(keys: &str, script: &[&str]) -> Vec<String> {
    let mut probe = Probe::new(keys);
    probe.play("login");
    let tell = |step: &&str| {
        let reply = probe.play(step).reply;
        let issued: Vec<_> = reply.issued.iter().map(|secret| secret.to_string().replace("@A", "")).collect();
        let mark = if reply.revoked_grant { "!" } else { "" };
        reply.refusal.map_or(issued.join(" "), |refusal| format!("{refusal:?}{mark}"))
    };
    script.iter().map(tell).collect()
}

#[test]
fn each_policy_treats_a_spent_token_in_its_own_way() {
    let script = ["refresh 1", "refresh 1", "wait 60, refresh 1", "refresh"];
    for (rotation, expected) in [
        ("revoke-family", ["AT2 RT2", "Spent!", "Revoked", "Revoked"]),
        ("revoke-client", ["AT2 RT2", "Spent!", "Revoked", "Revoked"]),
        ("refuse", ["AT2 RT2", "Spent", "Spent", "AT3 RT3"]),
        ("none", ["AT2", "AT3", "AT4", "AT5"]),
        ("echo", ["AT2 RT1", "AT3 RT1", "AT4 RT1", "AT5 RT1"]),
        ("grace-one-generation", ["AT2 RT2", "AT3 RT3", "AT4 RT4", "AT5 RT5"]),
        ("grace-timed", ["AT2 RT2", "AT3 RT3", "Spent!", "Revoked"]),
        ("grace-access-only", ["AT2 RT2", "AT3", "Spent!", "Revoked"]),
        ("grace-same-response", ["AT2 RT2", "AT2 RT2", "Spent!", "Revoked"]),
        ("grace-spent-token", ["AT2 RT2", "AT3 RT1", "Spent!", "Revoked"]),
    ] {
        assert_eq!(story(rotation, &script), expected, "{rotation}");
    }
}

#[test]
fn one_generation_of_grace_loses_one_of_two_parallel_results() {
    let story = story("grace-one-generation", &["refresh 1", "refresh 1", "refresh 2", "refresh 3", "refresh 1"]);
    assert_eq!(story, ["AT2 RT2", "AT3 RT3", "Spent", "AT4 RT4", "Spent"]);
}

#[test]
fn only_a_refresh_that_gives_a_successor_counts_as_rotating() {
    let mut probe = Probe::new("token.rotation = 'grace-same-response'");
    assert_eq!(probe.play("login, refresh").reply.rotated.unwrap().to_string(), "RT1@A");
    assert_eq!(probe.play("refresh 1").reply.rotated, None);
    assert_eq!(Probe::new("token.rotation = 'echo'").play("login, refresh").reply.rotated, None);
}

#[test]
fn reuse_of_the_first_token_is_noticed_long_after() {
    let mut probe = Probe::new("");
    assert!(probe.play("login, 2000 x refresh, refresh 1").reply.revoked_grant);
    probe.expect("call", &["HTTP 401"]);
}

#[test]
fn a_refresh_token_is_bound_to_its_client_resource_and_scope() {
    let mut probe = Probe::new("");
    probe.expect("login, refresh?resource=http://mcp.test/other", &["invalid_target"]);
    probe.expect("refresh?scope=mcp:admin", &["invalid_scope"]);
    probe.expect("refresh", &["HTTP 200"]);
    assert_eq!(probe.play("register, refresh").reply.refusal, Some(Refusal::UnknownToken));
}

#[test]
fn a_stated_lifetime_is_not_enforced_but_the_configured_one_is() {
    let mut probe = Probe::new("");
    probe.expect("state 2, login", &[r#""expires_in":2"#]);
    probe.expect("wait 9999, call", &["AT1@A"]);
    probe.expect("expire, call", &["HTTP 401"]);
    probe.expect("state none, refresh, wait 3599, call", &["AT2@A"]);
    probe.expect("wait 1, call", &["HTTP 401"]);
}

#[test]
fn a_grace_window_has_a_reach_and_a_penalty_of_its_own() {
    let script = ["refresh 1", "refresh 2", "refresh 1", "refresh 3"];
    for (keys, expected) in [
        ("rotation = 'grace-same-response'", ["Spent!", "Revoked"]),
        ("rotation = 'grace-same-response', grace-generations = 2", ["AT2 RT2", "AT4 RT4"]),
        ("rotation = 'grace-timed', grace-generations = 1, reuse = 'refuse'", ["Spent", "AT4 RT4"]),
    ] {
        assert_eq!(story_under(&format!("token = {{ {keys} }}"), &script)[2..], expected, "{keys}");
    }
}

#[test]
fn an_access_token_can_outlive_its_grant_but_not_a_withdrawal() {
    let mut probe = Probe::new("token.access-outlives-grant = true");
    probe.expect("login, revoke refresh_token, refresh", &["invalid_grant"]);
    probe.expect("call", &["AT1@A"]);
    probe.expect("withdraw grant, call", &["HTTP 401"]);
}
