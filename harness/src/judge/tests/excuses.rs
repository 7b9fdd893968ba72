use super::{check, rule};
use crate::judge::Excuse::{self, *};

const LOST: &str = "fail fence.grant-survives";

/// Each script is followed by a closing call that asks for a login.
#[track_caller]
fn excuses(keys: &str, rows: &[(Option<Excuse>, &str)]) {
    for (excuse, script) in rows {
        let ruling = rule(keys, &[&format!("{script}; z closes; z asks")]);
        let seen = if ruling.breaks("fence.grant-survives") { None } else { ruling.excuses.last().copied() };
        assert_eq!((seen, ruling.breaches.is_empty()), (*excuse, excuse.is_some()), "{script}\n{:?}", ruling.breaches);
    }
}

#[test]
fn a_fault_excuses_until_a_refresh_works_or_the_user_logs_in() {
    for (excuse, fault) in [
        (Revoked, "revoke"),
        (StoreDamaged, "tamper delete"),
        (IssuerMoved, "migrate other-origin; migrate back"),
        (NotLoggedIn, "b logs-in; b fails"),
        (ServerChanged, "set; a calls; a uses AT1 wrong-audience; a fails"),
        (ServerChanged, "a calls; a refreshes RT1 patched-400 invalid_grant; a fails"),
    ] {
        let refreshed = format!("login a; {fault}; a calls; REFRESH; a works");
        excuses(
            "",
            &[
                (Some(excuse), &format!("login a; {fault}")),
                (Some(excuse), &format!("login a; {fault}; a calls; a uses AT1; a works")),
                (
                    Some(excuse),
                    &format!("login a; a calls; a refreshes RT1 AT2 RT2; a uses AT2; a works; {fault}")
                        .replace("refreshes RT1 p", "refreshes RT2 p"),
                ),
                (None, &refreshed),
                (None, &format!("login a; {fault}; login a")),
            ],
        );
    }
}

#[test]
fn a_refresh_that_began_before_the_fault_or_was_never_served_ends_no_excuse() {
    excuses(
        "",
        &[
            (Some(StoreDamaged), "login a; a calls; a refreshes RT1 AT2 RT2; tamper delete; a uses AT2; a works"),
            (
                Some(IssuerMoved),
                "login a; migrate other-origin; a calls; a refreshes RT1 AT2 RT2; a uses AT2 wrong-audience; a fails",
            ),
            (Some(StoreDamaged), "login a; b calls; tamper delete; a calls; REFRESH; a works; b fails"),
            (None, "login a; b calls; tamper delete; b fails; a calls; REFRESH; a works"),
            (None, "login a; tamper delete; b calls; a calls; REFRESH; a works; b fails"),
            (None, "login a; a calls; tamper delete; REFRESH; a works"),
        ],
    );
}

#[test]
fn a_change_that_the_client_never_met_excuses_nothing() {
    excuses(
        "",
        &[
            (None, "login a; set"),
            (None, "login a; set; a calls; a uses AT1 401; a fails"),
            (None, "login a; set; a calls; a uses AT1; a listens; a works"),
            (None, "login a; a calls; a uses AT1 no-scope; a fails; set"),
            (None, "login a; a calls; a refreshes RT1 patched-404; a fails"),
            (None, "login a; a calls; a refreshes RT1 spent invalid_grant; a fails"),
            (None, "login a; a discovers issuer A; set; a discovers issuer A"),
            (None, "login a; a discovers issuer A; a discovers issuer B; set"),
            (None, "login a; a discovers logo A; set; a discovers logo B"),
            (Some(ServerChanged), "login a; a discovers issuer A; set; a discovers issuer B"),
            (Some(ServerChanged), "login a; set; a calls; a uses AT1 no-scope; a fails"),
            (Some(ServerChanged), "login a; set; a uses AT1 wrong-audience"),
            (Some(ServerChanged), "login a; set; a uses AT1 patched-403"),
            (Some(ServerChanged), "login a; set; a refreshes RT1 patched-404"),
            (Some(ServerChanged), "login a; set; a refreshes RT1 wrong-client"),
            (None, "login a; tamper take-lock; tamper free-lock"),
        ],
    );
}

#[test]
fn a_migration_excuses_only_if_it_leaves_the_grants_issuer() {
    let at_b = "login b AT9@B RT9@B";
    excuses(
        "",
        &[
            (None, "login a; migrate back"),
            (None, "login a; migrate token-endpoint"),
            (None, "login a; migrate grow; migrate reorder; migrate back"),
            (Some(IssuerMoved), "login a; migrate impostor"),
            (Some(IssuerMoved), "migrate other-tenant; migrate token-endpoint; login a"),
            (Some(IssuerMoved), "a logs-in; migrate other-origin; a redeems AT1 RT1; a works"),
            (None, &format!("migrate other-origin; {at_b}; migrate other-origin; migrate token-endpoint")),
            (None, &format!("migrate other-tenant; {at_b}; migrate other-tenant")),
            (Some(IssuerMoved), &format!("migrate other-tenant; {at_b}; migrate other-origin")),
            (Some(IssuerMoved), &format!("migrate reorder; {at_b}; migrate back")),
            (Some(IssuerMoved), &format!("migrate impostor; {at_b}")),
        ],
    );
    excuses("world.issuer.starts-as = 'other-origin'", &[(None, at_b)]);
    let by_itself = [(None, "login a"), (Some(IssuerMoved), "login a; a calls; a uses AT1; a works")];
    excuses("world.issuer.migrates = 'other-origin'", &by_itself);
}

#[test]
fn a_lost_rotation_excuses_until_a_successor_is_received() {
    let cut = "login a; a calls; a refreshes RT1 AT2 RT2 cut; a fails";
    excuses(
        "",
        &[
            (Some(RotationLost), cut),
            (Some(RotationLost), "login a; a calls; a refreshes RT1 AT2 RT2; a killed"),
            (Some(RotationLost), "login a; a calls; a refreshes RT1 rotated patched-200; a fails"),
            (Some(RotationLost), &format!("{cut}; a calls; a refreshes RT1 AT3; a uses AT3; a works")),
            (None, &format!("{cut}; a calls; a refreshes RT1 AT3 RT3; a uses AT3; a works")),
            (None, &format!("{cut}; login b AT5 RT5")),
            (None, "login a; a calls; a refreshes RT1 AT2 RT2; a uses AT2; a killed"),
            (None, "login a; a calls; a refreshes RT1 AT2 RT2; a fails"),
        ],
    );
    let killed = "login a; a calls; a refreshes RT1 AT2 RT2; a killed";
    let under_grace = [(None, killed), (Some(RotationLost), &format!("set; {killed}"))];
    excuses("world.token.rotation = 'grace-one-generation'", &under_grace);
}

#[test]
fn what_comes_before_and_after_a_login_is_told_apart() {
    excuses(
        "",
        &[
            (Some(NotLoggedIn), ""),
            (Some(LoggedOut), "login a; a logs-out; a works"),
            (Some(LoggedOut), "login a; b logs-out; a calls; REFRESH; a works; b works"),
            (Some(LoggedOut), "login a; b logs-out; login a; b works"),
            (None, "login a; a logs-out; a works; login a"),
            (Some(Revoked), "login a; revoke; a logs-in; a uses AT1; a works"),
            (Some(Revoked), "a logs-in; revoke; login b AT5 RT5; a redeems AT1 RT1; a works"),
            (None, "login a AT1"),
            (Some(NoRefreshToken), "login a AT1; expire"),
            (Some(NoRefreshToken), "login a AT1; a uses AT1 401"),
            (None, "expire; login a AT1"),
        ],
    );
    check(
        "",
        &[
            ("pass", "login a; b logs-in; a calls; a asks; b redeems AT2 RT2; b works"),
            ("pass", "login a; b logs-in; a calls; a asks; b fails"),
            (LOST, "login a; a calls; a asks; revoke"),
            (LOST, "login a; a calls; a asks; login a"),
        ],
    );
}

#[test]
fn only_a_token_that_expires_at_once_excuses_a_request_for_a_login() {
    let round = |n: u32| {
        format!("expire; a calls; a uses AT{n} 401; a refreshes RT{n} AT{0} RT{0}; a uses AT{0}; a works", n + 1)
    };
    let fourth_401 =
        format!("login a; {}; {}; {}; expire; a calls; a uses AT4 401; a asks", round(1), round(2), round(3));
    check(
        "",
        &[
            (LOST, &fourth_401),
            ("pass", "login a; a calls; a refreshes RT1 AT2 RT2; expire; a uses AT2 401; a asks; z closes; z asks"),
            ("pass", "login a; a calls; a refreshes RT1 AT2 RT2; a uses AT2; expire; a uses AT2 401; a asks"),
            (LOST, "login a; a calls; expire; a uses AT1 401; a asks"),
            (LOST, "login a; a calls; b calls; b refreshes RT1 AT2 RT2; b uses AT2; b works; expire; a asks"),
            (LOST, "login a; a calls; REFRESH; a works; a calls; expire; a asks"),
            (LOST, "login a; a calls; expire; a asks; a calls; REFRESH; a works"),
            (LOST, "login a; a calls; REFRESH; a asks"),
        ],
    );
}

#[test]
fn each_excused_failure_is_counted() {
    let ruling = rule(
        "",
        &["a calls; a asks; login a; revoke; a calls; a fails; a calls; a uses AT1; a works; a calls; a killed"],
    );
    assert_eq!(
        ruling.excuses.iter().map(|excuse| excuse.name()).collect::<Vec<_>>(),
        ["not logged in", "grant revoked"]
    );
}
