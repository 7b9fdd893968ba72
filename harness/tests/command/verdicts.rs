//! A pass must be earned: what the command says of clients that did not show the behaviour, and of those that did.

use std::process::Command;

use grantlab_reports::Verdict;

use crate::desk::Desk;

const TARGET: &str = r#"
env.MCP_GRANT_HOME = "{store}"
files."config.yaml" = "mcp_servers: {lab: {url: '{url}', auth: oauth}}"
login = ["mcp-grant", "login", "lab", "--no-browser"]
call = ["sh", "./call.sh"]
patience = 3
"#;
const SOUND: &str = "exec mcp-grant call lab whoami";
/// Each process works on a copy of the store, so no lock stops another.
const LOCKLESS: &str = r#"
copy=$(mktemp -d "$HOME/copy.XXXXXX"); cp -a "$MCP_GRANT_HOME/." "$copy"
MCP_GRANT_HOME=$copy mcp-grant call lab whoami; status=$?
mv "$copy"/mcp-tokens/*.json "$MCP_GRANT_HOME/mcp-tokens/"; exit $status
"#;

fn desk_with(call: &str, keys: &str) -> Desk {
    let desk = Desk::new();
    desk.write("client.toml", &format!("{TARGET}{keys}"));
    desk.write("call.sh", call);
    desk
}

#[test]
fn a_run_that_judges_nothing_does_not_pass() {
    let desk = desk_with(SOUND, "lacks = ['shared-store']");
    for command in ["fuzz --plans 20", "explore", "run fence/overlap --exact"] {
        desk.grantlab(&format!("{command} --target client.toml")).expect(1, "nothing was judged");
    }
}

#[test]
fn a_misspelt_feature_is_an_error() {
    let desk = desk_with(SOUND, "lacks = ['shared-stor']");
    desk.grantlab("run --target client.toml").expect(2, "did you mean `shared-store`");
    desk.write("case.toml", "needs = ['logot']\nsteps = [{ login = 'a' }]");
    desk.grantlab("replay case.toml").expect(2, "did you mean `logout`");
    desk.write("adapter.sh", r#"echo '{"event":"hello","protocol":1,"features":["paralel"]}'; cat"#);
    desk.grantlab("run --adapter 'sh adapter.sh'").expect(2, "did you mean `parallel`");
}

#[test]
fn a_client_that_fails_through_the_proxy_is_inconclusive_unless_its_target_says_so() {
    let desk = desk_with(&format!("unset SSL_CERT_FILE; {SOUND}"), "");
    let run = "run discovery/private-endpoint store/modes --target client.toml";
    desk.grantlab(run).expect(1, "INCONCLUSIVE discovery/private-endpoint");
    desk.write("client.toml", &format!("{TARGET}lacks = ['https-proxy']"));
    desk.grantlab(run).expect(0, "1 passed, 1 not applicable");
}

#[test]
fn a_crash_fails_the_run_whenever_it_comes() {
    for (nth, case) in [(1, "basics/crash"), (3, "transport/plain-login")] {
        let desk = desk_with(&format!("echo >> calls; [ $(wc -l < calls) = {nth} ] && kill -SEGV $$; {SOUND}"), "");
        desk.grantlab("run transport/plain-login --target client.toml")
            .expect(1, &format!("FAIL {case}    process.no-crash"));
    }
}

#[test]
fn a_client_with_only_a_login_and_a_call_passes_the_cases_about_stale_copies_or_is_spared_them() {
    desk_with(SOUND, "").grantlab("run fence/stale-copy --target client.toml").expect(0, "5 not applicable");
}

#[test]
fn a_saved_plan_fails_as_it_did_on_a_client_that_takes_one_call_at_a_time() {
    let desk = desk_with(LOCKLESS, "lacks = ['parallel']");
    desk.grantlab("fuzz --plans 30 --seed 1 --shrink-seconds 0 --target client.toml").expect(1, "fence.no-replay");
    let saved = "grantlab-out/counterexamples/fence.no-replay.toml";
    assert!(desk.read(saved).lines().all(|line| !(line.contains("call") && line.contains("times"))));
    desk.grantlab(&format!("replay {saved} --target client.toml")).expect(1, "fence.no-replay (PRACTICE)");
}

#[test]
fn a_failure_names_its_cause_first_and_a_gate_that_lets_it_through_says_so_last() {
    let desk = desk_with(LOCKLESS, "");
    let ran = desk.grantlab("run fence/overlap --exact --target client.toml");
    ran.expect(1, "Is it safe to run twice? No.");
    ran.expect(1, "Fix these first\n  1. fence.no-replay logs users out, in 1 case.");
    assert!(!ran.text.contains("\n  2. "), "{}", ran.text);
    let ran = desk.grantlab("run fence/overlap --exact --level must --target client.toml");
    assert!(ran.status == 0 && ran.text.lines().last().unwrap().contains("it can lose its grant"), "{}", ran.text);
}

#[test]
fn a_generated_entry_goes_stale_when_its_own_plan_passes() {
    let desk = desk_with(LOCKLESS, "");
    let fuzz = "fuzz --plans 12 --shrink-seconds 0 --target client.toml --baseline known.toml";
    desk.grantlab(&format!("{fuzz} --seed 1 --update-baseline")).expect(0, "PASS");
    desk.write("call.sh", SOUND);
    desk.grantlab(&format!("{fuzz} --seed 2")).expect(0, "PASS");
    desk.grantlab(&format!("{fuzz} --seed 1")).expect(1, "STALE generated/");
    desk.grantlab(&format!("{fuzz} --seed 1 --update-baseline")).expect(0, "PASS");
    assert!(!desk.read("known.toml").contains("[[known]]"));
}

#[test]
fn a_quick_run_says_what_it_left_out() {
    let desk = Desk::new();
    let ran = desk.grantlab("run fence/hold fence/overlap-before --quick --out out");
    ran.expect(0, "left out: 4 cases with a wait of more than 2 s, the long holds among them. Run without --quick.");
    ran.expect(0, "Is it safe to run twice? Yes, so far.");
    ran.expect(0, "The longest hold that it survived was ");
    for file in ["report.md", "report.html", "junit.xml"] {
        assert!(desk.read(&format!("out/{file}")).contains("the long holds among them"), "{file}");
    }
}

#[test]
fn a_pass_can_be_read_as_text() {
    let desk = Desk::new();
    desk.grantlab("run fence/overlap --exact --out out").expect(0, "1 passed");
    desk.grantlab("report out --history fence/overlap").expect(2, "--keep-histories");
    desk.grantlab("run fence/overlap --exact --out out --keep-histories").expect(0, "1 passed");
    let ran = desk.grantlab("report out --history fence/overlap");
    for words in ["fence/overlap: pass", "a → issuer A", "refresh RT1@A", "held after commit", "200 AT2@A RT2@A"] {
        ran.expect(0, words);
    }
}

#[test]
fn a_patch_that_rewrites_the_tools_answer_leaves_the_call_served() {
    let desk = Desk::new();
    let case = r#"
        proves = ["transport.json-and-sse"]
        expect = "works"
        steps = [{ login = "a" }, { call = "a" }]
        [[world.patches]]
        endpoint = "mcp"
        when = { rpc = "tools/call", outcome = "accepted" }
        headers.content-type = "application/json"
        body = '{"jsonrpc":"2.0","id":{param:id},"result":{"content":[]}}'
    "#;
    desk.write("case.toml", case);
    desk.grantlab("replay case.toml").expect(0, "1 passed");
}

#[test]
fn with_few_descriptors_fewer_worlds_start() {
    let desk = Desk::new();
    let line = "ulimit -n 128 && exec grantlab run fence/overlap fence/stampede refresh/ --quick --out out";
    desk.run(Command::new("sh").args(["-c", line])).expect(0, "PASS");
    assert!(desk.report("out").cases.iter().filter(|case| case.verdict == Verdict::Pass).count() > 40);
}
