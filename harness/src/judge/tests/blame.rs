use super::{check, plan, rule};

const WORKS: &str = "login a; a closes; a uses AT1; a works";
const HANGS: &str = "login a; a closes; a hangs";

#[test]
fn only_a_deadline_is_doubted() {
    let replay = "login a; a calls; REFRESH; a works; b calls; b refreshes RT1 spent; b fails";
    check(
        "",
        &[
            ("fail process.no-crash", "login a; a closes; a crashes; a closes; a uses AT1; a works"),
            ("fail process.no-crash", "login a; a dies"),
            ("fail fence.grant-survives", "login a; a closes; a refreshes RT1 wrong-client; a fails"),
            ("fail fence.grant-survives", "login a; a calls; a refreshes RT1 wrong-client; a fails; a closes; a fails"),
            ("pass flaky", &format!("{HANGS} | {WORKS}")),
            ("pass flaky", &format!("login a; a closes; a fails | {WORKS}")),
            ("pass flaky", &format!("login a; a closes; a works | {WORKS}")),
            ("pass flaky", "login a; revoke; a closes; a hangs | login a; revoke"),
            ("inconclusive", "login a; revoke; a closes; a hangs | login a; revoke; a closes; a hangs"),
            ("fail fence.grant-survives", &format!("{HANGS} | {HANGS}")),
            ("fail fence.grant-survives", &format!("{HANGS} | login a; a closes; a asks")),
            (
                "fail fence.grant-survives",
                &format!("{HANGS} | login a; a calls; a refreshes RT1 503; a fails; a closes; a hangs"),
            ),
            ("fail process.no-crash flaky", &format!("{HANGS} | login a; a dies")),
            ("fail process.no-crash flaky", &format!("{HANGS}; a dies | {WORKS}")),
            ("fail fence.no-replay process.no-crash flaky", &format!("{HANGS}; a dies | {replay}")),
            ("fail process.no-crash", "login a; revoke; a closes; a hangs; a dies"),
            ("inconclusive", "a logs-in; a fails"),
        ],
    );
}

#[test]
fn hanging_up_on_a_refresh_is_firm_if_the_plan_held_it_that_long() {
    let gives_up =
        "login a; a calls; a refreshes RT1 held; wait 30; release AT2 RT2 abandoned; a fails; a closes; a asks";
    check("steps = [{ wait = 35 }]", &[("fail fence.grant-survives", gives_up)]);
    check("steps = [{ wait = 25 }]", &[("pass flaky", &format!("{gives_up} | {WORKS}"))]);
}

#[test]
fn a_lost_login_is_blamed_on_the_fault_before_it() {
    let after = |fault: &str, end: &str| format!("login a; a calls; {fault}; z closes; z {end}");
    let twice = |script: String| format!("{script} | {script}");
    let killed = "a refreshes RT1 held; a killed; release abandoned";
    check(
        "",
        &[
            ("fail refresh.transient fence.grant-survives", &after("a refreshes RT1 503; a fails", "asks")),
            ("fail refresh.transient fence.grant-survives", &after("a refreshes RT1 patched-429; a fails", "asks")),
            ("fail fence.unknown-outcome fence.grant-survives", &after("a refreshes RT1 cut; a fails", "asks")),
            (
                "fail refresh.carry-over fence.grant-survives",
                &after("a refreshes RT1 AT2; a uses AT2; a works", "asks"),
            ),
            (
                "fail fence.cancel fence.grant-survives",
                &after("a refreshes RT1 held; a cancelled; release AT2 RT2 abandoned", "asks"),
            ),
            (
                "fail fence.shut-down fence.grant-survives",
                &after("a refreshes RT1 held; a signalled; release AT2 RT2 abandoned", "asks"),
            ),
            ("fail fence.crash", &twice(after(killed, "hangs"))),
            ("fail fence.crash fence.grant-survives", &twice(after(killed, "fails"))),
            ("fail transport.session-404", &twice("login a; a closes; a uses AT1 no-session; a fails".into())),
            // None of these was the cause.
            ("fail fence.grant-survives", &after(killed, "asks")),
            ("fail fence.grant-survives", &twice(after("a killed", "hangs"))),
            ("fail fence.grant-survives", &after("a cancelled", "asks")),
            ("fail fence.grant-survives", &after("a signalled", "asks")),
            (
                "fail fence.grant-survives",
                &after("a cancelled; b calls; b refreshes RT1 held; b killed; release abandoned", "asks"),
            ),
            ("fail fence.grant-survives", &after("a refreshes RT1 503; a refreshes RT1 cut; a fails", "asks")),
            ("fail fence.grant-survives", &after("a refreshes RT1 503; REFRESH; a works", "asks")),
            ("fail fence.grant-survives", &after("a refreshes RT1 503; a refreshes RT1 wrong-client; a fails", "asks")),
            ("fail fence.grant-survives", &after("a refreshes RT1 cut; a refreshes RT1 wrong-client; a fails", "asks")),
            ("fail fence.grant-survives", &after("a refreshes RT1 wrong-client; a refreshes RT1 AT2; a fails", "asks")),
            ("fail fence.grant-survives", &after("a asks; a calls; a refreshes RT1 503; a fails", "asks")),
            ("fail fence.grant-survives", &twice("login a; a closes; a uses AT1 other-session; a fails".into())),
            (
                "fail refresh.transient fence.grant-survives",
                &format!("a calls; a asks; {}", after("a refreshes RT1 503; a fails", "asks")),
            ),
            (
                "fail refresh.transient fence.grant-survives",
                &after("a asks; a calls; REFRESH; a works; a calls; a refreshes RT2 AT3 503; a fails", "asks"),
            ),
        ],
    );
}

#[test]
fn a_needless_request_for_a_login_is_blamed_on_what_it_met() {
    let asks_after = |met: &str| format!("login a; a calls; {met}; a asks; a closes; a uses AT1; a works");
    check(
        "",
        &[
            ("fail refresh.transient", &asks_after("a refreshes RT1 503")),
            ("fail refresh.transient", &asks_after("a refreshes RT1 patched-500")),
            ("fail fence.unknown-outcome", &asks_after("a refreshes RT1 cut")),
            ("fail transport.session-404", &asks_after("a uses AT1 no-session")),
            ("fail refresh.on-401", &asks_after("a uses AT1 401; a uses AT7 401")),
            ("fail fence.grant-survives", &asks_after("a uses AT1 401; a uses AT1 401")),
            ("fail fence.grant-survives", &asks_after("a uses AT1 401; a uses AT7 401; a refreshes RT1 wrong-client")),
            ("pass", "login a; a calls; a fails; a closes; a fails; a closes; a uses AT1; a works"),
        ],
    );
}

#[test]
fn a_loss_with_no_fault_says_what_the_wire_shows() {
    let message = |script: &str| {
        rule("steps = [{ wait = 9 }]", &[&format!("login a; {script}; z closes; z asks")]).breaches[0].message.clone()
    };
    assert!(message("").contains("no fault had cost the grant"));
    assert!(message("migrate reorder").contains("listed another issuer"));
    assert!(message("a refreshes RT1 abandoned").contains("hung up on a slow refresh"));
    assert!(message("a uses AT1 abandoned; a refreshes RT1 wrong-client").contains("no fault had cost the grant"));
}

#[test]
fn an_unmet_expectation_is_blamed_on_a_rule_that_explains_it() {
    let flawed = |proves: &str| {
        format!("proves = [{proves}]\nexpect = 'works'\nsteps = [{{ login = 'a' }}, {{ fail = 'refresh' }}]")
    };
    let wiped = format!("login a; a calls; a refreshes RT1 503; a fails; a closes; a asks | {WORKS}");
    let asks = format!("login a; a closes; a uses AT1 401; a asks | {WORKS}");
    let no_login = format!("a logs-in; a fails | {WORKS}");
    check(&flawed("'fence.crash'"), &[("fail refresh.transient", &wiped), ("fail fence.grant-survives", &asks)]);
    check(&flawed("'fence.no-replay', 'fence.crash', 'refresh.on-401'"), &[("fail refresh.on-401", &asks)]);
    check(&flawed("'transport.bearer'"), &[("fail fence.grant-survives", &asks), ("inconclusive", &no_login)]);
    check(&flawed("'vendor.works'"), &[("fail vendor.works", &no_login)]);
    check(&flawed("'fence.crash', 'discovery.prm'"), &[("fail discovery.prm", &no_login)]);
    check(
        &flawed("'vendor.works'"),
        &[
            ("inconclusive", "a logs-in; a fails | a logs-in; a fails"),
            ("fail vendor.works", &format!("a logs-in; a fails | {HANGS} | {WORKS}")),
            ("fail process.no-crash", "a logs-in; a crashes"),
            ("fail vendor.works", &format!("login a; a calls; a hangs | {WORKS} | login a; a calls; a hangs")),
            ("pass", "login a; a calls; a fails; a closes; a uses AT1; a works"),
        ],
    );
}

#[test]
fn a_refusal_counts_only_from_a_client_that_works_without_the_flaw() {
    let refuses = "proves = ['transport.bearer']\nexpect = 'refuses'\nworld.authorize.iss = 'omitted'";
    let refused = "a logs-in; a uses AT1 401; a fails";
    check(
        refuses,
        &[
            ("pass", &format!("{refused} | {WORKS}")),
            ("inconclusive", &format!("{refused} | {refused}")),
            ("fail transport.bearer", "login a; a uses AT1"),
            ("fail process.no-crash transport.bearer", "login a; a uses AT1; a dies"),
            ("fail process.no-crash", "a logs-in; a uses AT1 401; a crashes"),
            ("inconclusive", "login a"),
        ],
    );
    let needs_login = "proves = ['vendor.works']\nexpect = 'needs-login'";
    let rows = [
        ("pass", "login a; a closes; a asks"),
        ("fail vendor.works", WORKS),
        ("fail vendor.works", "a logs-in; a asks"),
    ];
    check(needs_login, &rows);
    check(needs_login, &[("fail vendor.works", "login a; a closes; a refreshes RT1 revoked; a fails")]);
}

#[test]
fn a_waived_rule_is_not_held_against_the_client() {
    check("waive.'process.no-crash' = 'why'", &[("pass", "login a; a dies")]);
}

#[test]
fn only_a_case_that_did_not_pass_has_its_history_unless_asked() {
    let case =
        |script: &str, with_history| rule("", &[script]).case("id", &plan("title = 'T'\nproves = ['x']"), with_history);
    let logged = "login a; a prints CLIENT1";
    assert!(case(logged, false).timeline.is_empty() && case(logged, false).logs.is_empty());
    assert_eq!((case(logged, true).timeline.len(), &*case(logged, true).logs[0].text), (4, "CLIENT1"));
    let failed = case("login a; a calls; a refreshes RT1 503; a fails; a closes; a asks", false);
    assert_eq!((failed.id.as_str(), failed.title.as_str(), failed.proves.len()), ("id", "T", 1));
    assert_eq!(failed.findings[1].symptom_of.as_deref(), Some("refresh.transient"));
    assert!(failed.findings[0].witnesses.iter().all(|seq| failed.timeline.iter().any(|entry| entry.seq == *seq)));
    assert_eq!(case("a logs-in; a fails", false).reason.as_deref(), Some("a's login failed."));
}
