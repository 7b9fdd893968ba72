//! What a run learns from its first rungs, and makes of it.

use grantlab::document::Document;
use grantlab::plan::suite;
use grantlab::runner::{Options, Runner};
use grantlab::target::{Target, TargetFile};
use grantlab_reports::{Report, Verdict, markdown};

const SPECIMEN: &str = env!("CARGO_BIN_EXE_specimen");

async fn run(options: &str, cases: Vec<suite::Case>) -> Report {
    let adapter = Some([SPECIMEN].into_iter().chain(options.split(' ')).map(str::to_owned).collect());
    let target = Target::new(TargetFile { adapter, patience: Some(5), ..TargetFile::default() }, None).await.unwrap();
    Runner::new(target, Options::default()).run(cases, std::iter::empty(), |_| {}).await.unwrap()
}

fn cases(ids: &[&str]) -> Vec<suite::Case> {
    let is_named = |id: &str| ids.iter().any(|it| *it == id || it.ends_with('/') && id.starts_with(it));
    suite::built_in().unwrap().into_iter().filter(|case| is_named(&case.id) && case.is_quick()).collect()
}

/// Each case with its verdict, and the rules that it broke or the case that blocked it.
fn verdicts(report: &Report) -> Vec<String> {
    let line = |case: &grantlab_reports::Case| {
        let causes = case.findings.iter().map(|finding| &finding.rule).chain(&case.blocked_by);
        causes.fold(format!("{} {}", case.id, case.verdict), |line, cause| format!("{line} {cause}"))
    };
    report.cases.iter().map(line).collect()
}

fn answer(report: &Report, question: &str) -> String {
    let text = markdown::render(report);
    text.lines().find(|line| line.contains(question)).and_then(|line| line.split("**").nth(1)).unwrap().to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_never_refreshes_has_not_shown_its_pin() {
    let report = run("--flaw never-refreshes", cases(&["issuer/migration+clock"])).await;
    assert_eq!(
        verdicts(&report),
        ["issuer/migration+clock inconclusive refresh/run-out", "refresh/run-out fail refresh.by-clock"]
    );
    assert_eq!(answer(&report, "pinned"), "Unknown");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_ignores_a_401_is_raced_by_the_clock_and_blamed_once() {
    for deaf in ["no-refresh-on-401", "new-process-ignores-401"] {
        let report = run(&format!("--flaw {deaf}"), cases(&["fence/overlap"])).await;
        assert_eq!(verdicts(&report), ["fence/overlap pass", "refresh/on-401 fail refresh.on-401"], "{deaf}");
    }
    let report = run("--flaw new-process-ignores-401 --flaw no-lock", cases(&["fence/overlap"])).await;
    assert_eq!(report.cases[0].findings[0].rule, "fence.no-replay");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_is_found_even_in_a_client_that_only_a_running_process_refreshes_for() {
    let deaf = "--flaw new-process-ignores-401 --flaw no-refresh-by-clock";
    let report = run(deaf, cases(&["fence/overlap"])).await;
    assert_eq!(verdicts(&report)[0], "fence/overlap inconclusive refresh/on-401");
    let report = run(&format!("{deaf} --flaw no-lock"), cases(&["fence/overlap"])).await;
    assert_eq!(verdicts(&report)[0], "fence/overlap fail fence.no-replay");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_races_are_staged_with_the_measured_margin() {
    let report = run("--flaw margin-exceeds-lifetime", cases(&["fence/overlap+clock"])).await;
    assert!(report.notes.concat().contains("refreshes 300 s before"), "{:?}", report.notes);
    assert_eq!(verdicts(&report), ["fence/overlap+clock pass"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_no_lock_is_not_called_safe_by_cases_that_hold_no_refresh() {
    let report = run("--flaw no-lock", cases(&["refresh/"])).await;
    assert!(report.cases.len() > 20 && report.cases.iter().all(|case| case.verdict == Verdict::Pass));
    assert_eq!(answer(&report, "twice"), "Not tested");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_no_long_lived_process_has_no_stale_copy() {
    let report = run("--design one-call", cases(&["fence/stale-copy", "fence/overlap"])).await;
    assert_eq!(verdicts(&report), ["fence/overlap pass", "fence/stale-copy not applicable"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_backs_off_after_a_lost_reply_is_given_its_time() {
    let text = r#"
        proves = ["fence.grant-survives"]
        world.token = { rotation = "grace-same-response", expiry = "unstated" }
        steps = [{ login = "a" }, { hold = "refresh", at = "after-commit" }, { start-call = "a" }, { fail = "refresh", status = 502 }]
    "#;
    let case = suite::parse("mine/back-off", &Document::new("back-off.toml", text)).unwrap();
    let report = run("--design backs-off --flaw no-expiry-means-expired", case).await;
    assert_eq!(verdicts(&report), ["mine/back-off pass"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_in_a_log_is_found_in_any_case_unless_every_case_would_have_it() {
    let report = run("--flaw logs-odd-responses", cases(&["token/status-201"])).await;
    assert_eq!(verdicts(&report), ["token/status-201 fail secrets.not-in-output"]);
    let report = run("--flaw logs-tokens", cases(&["token/status-201", "secrets/output"])).await;
    assert_eq!(verdicts(&report), ["secrets/output fail secrets.not-in-output", "token/status-201 pass"]);
}
