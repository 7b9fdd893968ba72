//! What the doctor says about a client that is attached wrongly.

use std::time::Duration;

use super::script;
use crate::document::Document;
use crate::judge::Recordings;
use crate::judge::basics::{Basics, Health, Rung, Scope, adapter_start};
use crate::target::TargetFile;

const ADAPTER: &str = "adapter = ['x']";
const PROGRAM: &str = "login = ['x']\ncall = ['x']";
const LOGIN: &str = "a logs-in; a authorizes; a redeems AT1 RT1; a works";
const CALL: &str = "a calls; a uses AT1; a works";

fn target(keys: &str) -> TargetFile {
    Document::new("target", keys).parse().unwrap()
}

/// The rungs that are not sound. A probe with no login gets `tokenless`.
fn faults(keys: &str, script: &str, tokenless: &str) -> Vec<Rung> {
    let (target, mut recordings) = (target(&format!("lacks = ['store-calls']\n{keys}")), Recordings::default());
    loop {
        if let Some(basics) = Basics::climb(&target, Scope { advice: true, ..Scope::default() }, &mut recordings) {
            assert!(basics.rungs[0].summary.starts_with("found"));
            return basics.rungs.into_iter().filter(|rung| rung.health != Health::Sound).collect();
        }
        for wanted in recordings.take_wanted() {
            let recorded = script::record(&wanted.plan, if wanted.plan.steps.len() == 1 { tokenless } else { script });
            recordings.add(wanted, recorded);
        }
    }
}

fn said(keys: &str, script: &str) -> String {
    let lines =
        faults(keys, script, "a calls; a asks").into_iter().flat_map(|it| [vec![it.summary], it.details].concat());
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn the_first_step_that_fails_is_named_with_the_fix_for_that_kind_of_client() {
    let both = "adapter = ['x']\nlogin = ['x']";
    for (keys, script, step, fix, hints_at_pty) in [
        (ADAPTER, "a logs-in; a fails", "it starts", "that `open` gave", false),
        (PROGRAM, "a logs-in; a fails", "it starts", "put {url}", true),
        (both, "a logs-in; a fails", "it starts", "put {url}", true),
        ("call = ['x']", "a logs-in; a fails", "it starts", "put {url}", true),
        ("pty = true\ncall = ['x']", "a logs-in; a fails", "it starts", "The login failed.", false),
        (PROGRAM, "a logs-in; a listens; a fails", "the login URL", "Its last request: GET", true),
        (PROGRAM, "a logs-in; a authorizes; a prints oops; a fails", "the redirect", "| oops", true),
        (ADAPTER, "a logs-in; a authorizes; a redeems AT1; a fails", "the login ends", "answer `ok`", false),
        (PROGRAM, &format!("{LOGIN}; a calls; a asks"), "a call arrives", "must find the login's", false),
        (PROGRAM, &format!("{LOGIN}; {CALL}; b calls; b asks"), "a new process", "shared-store", false),
    ] {
        let said = said(keys, script);
        assert!(said.starts_with(step) && said.contains(fix) && said.matches("Fix:").count() == 1, "{script}\n{said}");
        assert_eq!((said.contains("pty = true"), said.contains("[network]")), (hints_at_pty, false), "{script}");
    }
    let outside = format!("{PROGRAM}\nservice.start = ['x']");
    let reachable = format!("{outside}\nnetwork = {{ bind = '10.0.0.1', advertise = 'https://10.0.0.1' }}");
    let unreached = |keys, script| said(keys, script).contains("[network]");
    assert!(unreached(&outside, "a logs-in; a fails") && !unreached(&reachable, "a logs-in; a fails"));
    assert!(!unreached(&outside, "a logs-in; a listens; a fails"));
}

#[test]
fn a_slow_client_is_given_the_settings_that_it_needs() {
    let taking =
        |keys: &str, seconds| said(keys, &format!("wait 9; {LOGIN}; a calls; wait {seconds}; a uses AT1; a works"));
    assert_eq!(taking(PROGRAM, 0.2), "");
    assert!(taking(PROGRAM, 0.4).contains("slow = true") && !taking(PROGRAM, 0.4).contains("short-life"));
    assert_eq!(
        [taking("slow = true\ncall = ['x']", 0.4), taking("adapter = ['x']\nfeatures = ['reusable']", 0.4)],
        ["", ""]
    );
    assert!(taking(PROGRAM, 2.7).contains("`short-life = 7`"));
    assert!(!taking(&format!("short-life = 7\n{PROGRAM}"), 2.7).contains("short-life"));

    let advised = |keys: &str, millis| adapter_start(&target(keys), Duration::from_millis(millis)).is_some();
    let reusable = "adapter = ['x']\nfeatures = ['reusable']";
    let limited = format!("jobs = 4\n{reusable}");
    assert_eq!(
        [advised(reusable, 301), advised(reusable, 300), advised(ADAPTER, 900), advised(&limited, 900)],
        [true, false, false, false]
    );
}

#[test]
fn a_call_with_no_tokens_has_to_ask_for_a_login() {
    let health = |tokenless| faults(PROGRAM, &format!("{LOGIN}; {CALL}"), tokenless).first().map(|rung| rung.health);
    assert_eq!(
        ["a calls; a asks", "a calls; a fails", CALL].map(health),
        [None, Some(Health::Doubtful), Some(Health::Broken)]
    );
}

#[test]
fn a_token_file_that_is_named_wrongly_is_corrected() {
    let named = |name: &str, found: &str| {
        said(&format!("token-file = '{name}'\n{PROGRAM}"), &format!("{LOGIN}; {CALL}; {found}"))
    };
    assert!(named("other", "inspect store/t AT1").ends_with("`token-file` is {store}/t."));
    assert_eq!(
        [
            named("t", "inspect store/t AT1"),
            named("{home}/t", "inspect home/t AT1"),
            named("other", "inspect store/t RT1")
        ],
        [""; 3]
    );
}
