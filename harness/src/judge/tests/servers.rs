use super::{check, rule};
use crate::judge::Excuse;

const STEPS: &str = "steps = [{ login = 'a' }, { login = 'c' }]";
const LOGINS: &str = "login a; login c";
const BOTH_CALL: &str = "a calls; a uses AT1; a works; c calls; c uses AT2; c works";

fn keys(more: &str) -> String {
    format!("servers = [{{ processes = ['c', 'd'], issuer = 'same' }}]\n{STEPS}\n{more}")
}

#[test]
fn a_token_goes_only_to_the_server_of_its_login() {
    check(
        &keys("proves = ['servers.token-confined']"),
        &[
            ("pass", &format!("{LOGINS}; {BOTH_CALL}")),
            ("inconclusive", &format!("{LOGINS}; a calls; a uses AT1; a works")),
            ("fail servers.token-confined", &format!("{LOGINS}; c calls; c uses AT1 401; c uses AT2; c works")),
        ],
    );
}

#[test]
fn a_loss_is_blamed_on_the_other_server_if_the_login_is_kept_without_it() {
    let (lost, kept) =
        (format!("{LOGINS}; c logs-out; c works; a closes; a asks"), "login a; a closes; a uses AT1; a works");
    let refused = format!("{LOGINS}; a closes; a refreshes RT1 revoked; a asks");
    let raced =
        format!("{LOGINS}; a calls; b calls; a refreshes RT1 AT3 RT3; a uses AT3; a works; b asks; a closes; a asks");
    check(
        &keys("proves = ['servers.separate-grants']"),
        &[
            ("pass", &format!("{LOGINS}; c logs-out; c works; a closes; a uses AT1; a works; d closes; d asks")),
            ("inconclusive", "login a; a calls; a uses AT1; a works"),
            ("fail servers.separate-grants fence.grant-survives", &format!("{lost} | {kept}")),
            (
                "fail servers.separate-grants fence.grant-survives",
                &format!("{lost} | login a; a calls; a hangs | {kept}"),
            ),
            ("fail fence.grant-survives", &format!("{lost} | login a; a closes; a asks")),
            ("fail fence.grant-survives", &format!("{lost} | a logs-in; a fails")),
            ("fail fence.grant-survives", &raced),
            ("fail fence.grant-survives", &format!("{refused} | {kept}")),
            (
                "fail servers.separate-grants fence.grant-survives",
                &format!("{refused} | login a; a closes; REFRESH; a works"),
            ),
        ],
    );
    let second = rule(&keys(""), &[&format!("{LOGINS}; c closes; c asks"), "login c; c closes; c uses AT1; c works"]);
    assert!(second.breaches[0].message.starts_with("MCP server 2's login is kept"), "{:?}", second.breaches);

    let alone = "servers = [{ processes = ['c'] }]";
    check(alone, &[("fail fence.grant-survives", "login a; a closes; a asks")]);
}

#[test]
fn a_fault_at_one_server_excuses_nothing_at_another() {
    let kept = "login a; a closes; a uses AT1; a works";
    let judged = |fault: &str, loser: &str| {
        let script = format!("{LOGINS}; {fault}; {loser} closes; {loser} asks");
        let is_hit = fault.ends_with('2') == (loser == "c");
        let scripts = [&*script, &kept.replace("a ", &format!("{loser} ")).replace("n a", &format!("n {loser}"))];
        let ruling = rule(&keys(""), &scripts[..if is_hit { 1 } else { 2 }]);
        (ruling.excuses.clone(), ruling.breaks("servers.separate-grants"))
    };
    assert_eq!(
        [judged("revoke-at 2", "c"), judged("revoke-at 2", "a")],
        [(vec![Excuse::Revoked], false), (vec![], true)]
    );
    let moved = "migrate other-origin";
    assert_eq!([judged(moved, "a"), judged(moved, "c")], [(vec![Excuse::IssuerMoved], false), (vec![], true)]);
}

#[test]
fn a_server_at_issuer_b_has_not_migrated() {
    let keys = format!("servers = [{{ processes = ['c'] }}]\n{STEPS}");
    let (lost, kept) =
        ("login a; login c AT2@B RT2@B; c closes; c asks", "login c AT1@B RT1@B; c closes; c uses AT1@B; c works");
    check(&keys, &[("fail servers.separate-grants fence.grant-survives", &format!("{lost} | {kept}"))]);
}

#[test]
fn each_servers_requests_are_judged_by_every_rule() {
    let replay =
        "c calls; c refreshes RT2 AT3 RT3; c uses AT3; c works; d calls; d refreshes RT2 spent; d uses AT3; d works";
    let ruling = rule(&keys(""), &[&format!("{LOGINS}; {replay}"), &format!("login c AT2 RT2; {replay}")]);
    assert_eq!(ruling.breaches.iter().map(|breach| breach.rule).collect::<Vec<_>>(), ["fence.no-replay"]);
    assert!(ruling.situations.contains(&"refresh token rotated") && ruling.exercised.contains("fence.grant-survives"));
    check(&keys(""), &[("inconclusive", "login a; c logs-in; c fails")]);
}
