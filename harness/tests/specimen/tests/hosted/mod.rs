//! Runs the core races on a specimen, however it is hosted.

use std::sync::LazyLock;

use grantlab::plan::generate::Generator;
use grantlab::plan::suite::{self, Case};
use grantlab::runner::{Options, Runner};
use grantlab::target::Target;
use grantlab_reports::{Report, Verdict};

pub const CRASH_CASES: &str = "fence/holder-killed";

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let is_quick = |case: &Case| case.plan.waits() < 1.0 && !case.plan.is_sweep();
    let is_due = |case: &Case| case.plan.core || !case.id.contains('+');
    suite::built_in().unwrap().into_iter().filter(is_quick).filter(is_due).collect()
});

/// In `target`, `SPECIMEN` stands for the words of the specimen's command, and `HOST` for its host program.
pub async fn run(target: &str, option: &str, prefixes: &[&str], plans: u64) -> Report {
    let words: Vec<_> = [env!("CARGO_BIN_EXE_specimen")].into_iter().chain(option.split(' ')).collect();
    let text = target.replace("SPECIMEN", format!("{words:?}").trim_matches(['[', ']']));
    let text = text.replace("HOST", &format!("{:?}", env!("CARGO_BIN_EXE_specimen-host")));
    let target = Target::new(toml::from_str(&text).unwrap(), None).await.unwrap();
    let is_due = |case: &&Case| prefixes.iter().any(|prefix| case.id.starts_with(prefix));
    let cases = CASES.iter().filter(is_due).cloned().collect();
    let generator = Generator { seed: 3, processes: None };
    let options = Options { shrink_time: Some(std::time::Duration::ZERO), ..Options::default() };
    Runner::new(target, options).run(cases, (0..plans).map(|number| generator.plan(number)), |_| {}).await.unwrap()
}

#[track_caller]
pub fn assert_unaccused(report: &Report) {
    let unpassed = report.cases.iter().filter(|case| matches!(case.verdict, Verdict::Fail | Verdict::Inconclusive));
    let unpassed: Vec<_> = unpassed.map(|case| format!("{}: {:?} {:?}", case.id, case.reason, case.findings)).collect();
    assert_eq!(unpassed, Vec::<String>::new());
    for rule in ["fence.crash", "fence.no-replay", "issuer.refresh-bound"] {
        assert!(report.rules.iter().any(|it| it.id == rule && it.exercised > 0), "{rule} was never exercised");
    }
}

#[track_caller]
pub fn assert_breaks(report: &Report, rule: &str) {
    let is_broken = report.cases.iter().flat_map(|case| &case.findings).any(|finding| finding.rule == rule);
    assert!(is_broken, "{:#?}", report.cases.iter().map(|it| (&it.id, it.verdict, &it.reason)).collect::<Vec<_>>());
}

/// Correct designs pass, and a stale lock, a missing lock and a missing pin are each caught.
pub async fn assert_judged_rightly(target: &str) {
    LazyLock::force(&CASES);
    // A stale lock shows as a hang, which need not be waited out in full.
    let impatient = format!("timeout = 2\n{target}");
    let (blocking, polling, stale, unlocked, unpinned) = tokio::join!(
        run(target, "--design blocking", &["fence/", "issuer/migration"], 10),
        run(target, "--design exclusive-file", &[CRASH_CASES, "fence/overlap", "issuer/migration"], 5),
        run(&impatient, "--flaw lock-left-by-kill", &[CRASH_CASES], 0),
        run(target, "--flaw no-lock", &["fence/overlap"], 0),
        run(target, "--flaw no-pin", &["issuer/migration"], 0),
    );
    assert_unaccused(&blocking);
    assert_unaccused(&polling);
    assert_breaks(&stale, "fence.crash");
    assert_breaks(&unlocked, "fence.no-replay");
    assert_breaks(&unpinned, "issuer.refresh-bound");
}
