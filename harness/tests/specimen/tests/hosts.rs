//! The same specimen gets the same verdicts as a child, behind a daemon and as a service.

mod hosted;

use std::process::{Command, Stdio};

use grantlab_reports::Verdict;
use hosted::{CRASH_CASES, assert_judged_rightly, assert_unaccused, run};

const SERVICE: &str = "adapter = [HOST]\nservice.replica = [HOST, '--listen', '{replica-port}', '--', SPECIMEN]\n";

#[tokio::test(flavor = "multi_thread")]
async fn a_child_is_judged_rightly() {
    assert_judged_rightly("adapter = [SPECIMEN]").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_is_judged_rightly() {
    assert_judged_rightly("adapter = [HOST, '--daemon', '{port}', '--', SPECIMEN]\nlacks = ['long-lived']").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_is_judged_rightly() {
    assert_judged_rightly(SERVICE).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_deployments_serve_every_case_and_are_torn_down() {
    let folder = tempfile::tempdir().unwrap();
    let diary = folder.path().join("diary");
    let note = |key: &str, word: &str| format!("service.{key} = ['sh', '-c', 'echo {word} >> {}']\n", diary.display());
    let notes = [note("set-up", "up"), note("reset", "{case}"), note("tear-down", "down")].concat();
    let target = format!("{SERVICE}{notes}service.deployments = 2\nservice.cases = 4");
    assert_unaccused(&run(&target, "--design blocking", &[CRASH_CASES, "fence/overlap", "issuer/migration"], 5).await);

    let diary = std::fs::read_to_string(diary).unwrap();
    let count = |start| diary.lines().filter(|line| line.starts_with(start)).count();
    assert!((count("up"), count("down")) == (2, 2) && count("case") > 10 && diary.ends_with("down\n"), "{diary}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_case_does_not_pass_if_the_kill_spares_the_holder() {
    let start = "service.start = ['sh', '-c', '\"$@\" &', 'sh', HOST, '--listen', '{replica-port}', '--', SPECIMEN]\n";
    let report = run(
        &format!("adapter = [HOST]\n{start}service.kill = ['true']"),
        "--flaw lock-left-by-kill",
        &[CRASH_CASES],
        0,
    )
    .await;
    assert!(report.cases.iter().any(|case| case.verdict == Verdict::Inconclusive));
    assert!(report.cases.iter().all(|case| case.verdict != Verdict::Pass), "{:#?}", report.cases);

    let report = run(&format!("adapter = [HOST]\n{start}"), "--flaw lock-left-by-kill", &[CRASH_CASES], 0).await;
    assert!(report.cases.iter().all(|case| case.verdict == Verdict::NotApplicable), "{:#?}", report.cases);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_case_does_not_pass_if_only_a_caller_is_killed() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut service = Command::new(env!("CARGO_BIN_EXE_specimen-host"));
    service.args(["--listen", &port, "--", env!("CARGO_BIN_EXE_specimen"), "--flaw", "lock-left-by-kill"]);
    let mut service = service.stderr(Stdio::null()).spawn().unwrap();
    while std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_err() {
        std::thread::yield_now();
    }
    let report = run(&format!("adapter = [HOST, '--daemon', '{port}']"), "", &[CRASH_CASES], 0).await;
    service.kill().unwrap();
    service.wait().unwrap();
    assert!(report.cases.iter().any(|case| case.verdict == Verdict::Inconclusive));
    assert!(report.cases.iter().all(|case| case.verdict != Verdict::Pass), "{:#?}", report.cases);
}
