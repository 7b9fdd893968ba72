//! Reports as the harness would write them.

use grantlab_reports::*;

/// One passing case, and 200 plans that exercised the fence and the pin.
pub fn passing() -> Report {
    Report {
        format: FORMAT,
        seed: 7,
        plans: 200,
        target: Target { name: "demo".into(), version: Some("1.2.3".into()), note: None },
        harness: "0.1.0".into(),
        revision: "2025-11-25".into(),
        command: "grantlab run --seed 7".into(),
        seconds: 3.1,
        longest_hold: Some(35.2),
        cases: vec![case("fence/crash", Verdict::Pass)],
        rules: ["fence.no-replay", "fence.grant-survives", "issuer.refresh-bound"].map(rule).into(),
        coverage: vec![Situation { name: "overlap reached".into(), count: 120 }],
        ..Report::default()
    }
}

pub fn with(cases: impl IntoIterator<Item = Case>) -> Report {
    let mut report = passing();
    report.cases.extend(cases);
    report
}

pub fn case(id: &str, verdict: Verdict) -> Case {
    let standing =
        if matches!(verdict, Verdict::Fail | Verdict::Inconclusive) { Standing::Unexpected } else { Standing::Clear };
    Case { id: id.into(), title: format!("The title of {id}"), verdict, standing, ..Case::default() }
}

pub fn rule(id: &str) -> Rule {
    Rule {
        id: id.into(),
        level: Level::Practice,
        requirement: "Present no spent `refresh_token`.".into(),
        source: "RFC 9700 §4.14.2".into(),
        why: "The server revokes the grant.".into(),
        fix: "Hold a lock across read, refresh and save.".into(),
        harm: Harm::Logout,
        decisive: ["fence.no-replay", "fence.grant-survives", "issuer.refresh-bound"].contains(&id),
        exercised: 100,
    }
}

/// `b` presents the refresh token that `a` has spent.
pub fn replayed(id: &str) -> Case {
    use EntryKind::*;
    let timeline = [
        (Request, "a", "mcp", "GET resource metadata", 0),
        (Reply, "mcp", "a", "200", 1),
        (Request, "a", "issuer A", "exchange CODE1@A", 0),
        (Reply, "issuer A", "a", "200 AT1@A RT1@A", 3),
        (Step, "", "", "the access tokens expire", 0),
        (Request, "a", "issuer A", "refresh RT1@A", 0),
        (Hold, "issuer A", "", "held after commit", 6),
        (Request, "b", "issuer A", "refresh RT1@A", 0),
        (Reply, "issuer A", "b", "400 invalid_grant", 8),
        (Reply, "issuer A", "a", "200 AT2@A RT2@A", 6),
        (Kill, "a", "", "killed", 0),
        (Note, "b", "", "needs a login", 0),
    ];
    let lane = |name: &str| (!name.is_empty()).then(|| name.to_owned());
    let timeline = (1..).zip(timeline).map(|(seq, (kind, from, to, text, request))| {
        let request = (request > 0).then_some(request);
        Entry { seq, millis: seq * 3, kind, from: lane(from), to: lane(to), text: text.into(), request }
    });
    Case {
        proves: vec!["fence.no-replay".into()],
        findings: vec![finding("fence.no-replay", "b presented RT1@A, which a had already exchanged.", &[6, 8])],
        timeline: timeline.collect(),
        logs: vec![Log { process: "b".into(), text: "\u{1b}[31mrefresh refused\u{1b}[0m\n".into() }],
        replay: Some(format!("grantlab run {id}")),
        ..case(id, Verdict::Fail)
    }
}

pub fn finding(rule: &str, message: &str, witnesses: &[u64]) -> Finding {
    Finding {
        rule: rule.into(),
        level: Level::Practice,
        message: message.into(),
        witnesses: witnesses.into(),
        symptom_of: None,
        accepted: false,
    }
}

pub fn generated(found_in: u64, steps: u64) -> Case {
    let counterexample =
        Counterexample { plan: "steps = []".into(), origin: None, found_in, steps, replays: 5, reproduced: 5 };
    Case { counterexample: Some(counterexample), ..replayed("generated/fence.no-replay") }
}

/// Terminal text as a pipe would get it.
pub fn uncoloured(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}
