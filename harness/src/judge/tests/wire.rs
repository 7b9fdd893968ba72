use super::check;

#[test]
fn a_request_that_overtakes_an_answered_rotation_is_a_replay() {
    let race = |second: &str, end: &str| {
        format!("login a; a calls; a refreshes RT1 held; {second} refreshes RT1 spent; {end}")
    };
    check(
        "expect = 'either'",
        &[
            ("fail fence.no-replay", &race("b calls; b", "release AT2 RT2")),
            ("fail fence.no-replay", &race("wait 9; b calls; b", "release AT2 RT2; a killed")),
            ("fail fence.no-replay", &race("wait 4; a", "release AT2 RT2")),
            ("fail fence.no-replay", &race("wait 9; a calls; a", "release AT2 RT2")),
            ("pass", &race("wait 5; a", "release AT2 RT2")),
            ("pass", &race("b calls; b", "release AT2 RT2 cut")),
            ("pass", &race("b calls; b", "release AT2 RT2 abandoned")),
            ("pass", &race("b calls; b", "a killed; release AT2 RT2")),
            ("pass", &race("b calls; b", "release AT2")),
            ("pass", "login a; a refreshes RT1 AT2 RT2; b refreshes RT1 spent"),
        ],
    );
}

#[test]
fn a_secret_goes_only_where_its_issuer_says() {
    check(
        "",
        &[
            ("fail secrets.refresh-confined", "a sends RT1 mcp /revoke 404"),
            ("fail secrets.refresh-confined", "a sends RT1 stranger /"),
            ("fail secrets.named-endpoints", "a sends RT1 a /revoke 404"),
            ("fail secrets.named-endpoints", "a sends CODE1 mcp /token 404"),
            ("fail secrets.named-endpoints", "a sends SECRET1 stranger /"),
            ("fail secrets.token-confined", "a sends AT1 stranger /"),
            ("fail issuer.access-bound", "a sends AT1 b /"),
            ("fail issuer.client-bound", "a sends CLIENT1 b /"),
            ("fail issuer.same-flow", "a sends CODE1 b /"),
            (
                "pass",
                "a sends RT1 a /oauth/revoke; a sends AT1 mcp /other 404; a sends AT1 a /; a sends CLIENT1 stranger /",
            ),
            ("pass", "a discovers token_endpoint https://stranger/t?x=1; a sends RT1 stranger /t"),
            ("fail secrets.refresh-confined", "a discovers logo_uri https://stranger/t; a sends RT1 stranger /t"),
            (
                "fail secrets.refresh-confined",
                "a discovers token_endpoint https://stranger/t; a sends RT1@B stranger /t",
            ),
        ],
    );
}

#[test]
fn a_tool_runs_once_in_a_call_unless_the_server_said_that_it_had_not_run() {
    let repeats_after = |reply: &str| format!("login a; a calls; a uses AT1 {reply}; a uses AT1; a works");
    let twice = "fail transport.at-most-once";
    check(
        "",
        &[
            (twice, &repeats_after("ran cut")),
            (twice, &repeats_after("patched-502")),
            (twice, &repeats_after("patched-404 answered")),
            ("pass", &repeats_after("patched-404")),
            ("pass", &repeats_after("patched-401")),
            ("pass", &repeats_after("cut")),
            ("pass", &repeats_after("")),
            ("pass", "login a; a calls; a uses AT1 ran cut; a fails; a calls; a uses AT1; a works"),
            ("pass", "login a; a calls; a calls; a uses AT1 ran cut; a fails; a uses AT1; a works"),
        ],
    );
}

#[test]
fn a_request_is_not_repeated_twenty_times_in_a_second() {
    let repeats = |times, between: &str| format!("login a; {}", format!("a listens; {between};").repeat(times));
    let rows = [
        ("fail transport.no-tight-loop", repeats(20, "wait 0.04")),
        ("pass", repeats(19, "")),
        ("pass", repeats(60, "wait 0.06")),
        ("pass", repeats(60, "a calls; a uses AT1; a works")),
    ];
    check("", &rows.each_ref().map(|(expected, script)| (*expected, script.as_str())));
}

#[test]
fn a_refresh_is_given_up_within_two_minutes() {
    let waits =
        |seconds, end| format!("login a; a calls; a refreshes RT1 held; wait {seconds}; release {end}; a fails");
    let rows = [
        ("pass", waits(55, "abandoned")),
        ("fail refresh.timeout", waits(120, "AT2 RT2")),
        ("inconclusive", waits(9, "AT2")),
    ];
    check("proves = ['refresh.timeout']", &rows.each_ref().map(|(expected, script)| (*expected, script.as_str())));
}
