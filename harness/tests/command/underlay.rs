//! `--vendor` and `--set` for the commands that race a client.

use grantlab::plan::generate::Generator;
use grantlab::plan::{Underlay, suite};
use grantlab::world::Rotation;
use grantlab_reports::Verdict;

use crate::desk::Desk;

fn underlay(presets: &[&str], keys: &str) -> Underlay {
    Underlay::new(presets.iter().map(|name| name.to_string()).collect(), keys.parse().unwrap()).unwrap()
}

#[test]
fn a_case_that_contradicts_the_preset_says_how() {
    let cases = suite::built_in().unwrap();
    for (vendor, id, expected) in [
        ("cloudflare-workers", "fence/overlap", None),
        ("fastmcp", "fence/overlap+clock", None),
        ("fastmcp", "store/atomic", Some("differ on `token.rotation`")),
        ("cloudflare-workers", "fence/overlap-under-grace", None),
        ("oidc-provider", "fence/overlap", None),
        ("oidc-provider", "callback/iss-correct+tenant", Some("both shape discovery")),
        ("fastmcp", "vendor/figma", Some("about `figma`")),
        ("fastmcp", "vendor/fastmcp", None),
        ("fastmcp", "device/login", Some("no device flow")),
        ("fastmcp", "scope/needed-on-refresh", Some("both shape scopes")),
        ("github", "issuer/login-at-new-issuer", Some("client is unknown there")),
        ("google", "issuer/list-reordered", Some("spells out one issuer's name")),
        ("entra", "resource/parameter", Some("the preset refuses it")),
        ("entra", "scope/step-up", Some("the preset refuses some")),
        ("stripe", "token/no-lifetime-left", Some("refuses every refreshed token")),
        ("slack", "refresh/outage", Some("gives no refresh token")),
        ("salesforce", "refresh/outage+clock", Some("states no lifetime")),
        ("salesforce", "refresh/outage", None),
    ] {
        let (underlay, case) = (underlay(&[vendor], ""), cases.iter().find(|case| case.id == id).unwrap());
        let reason = underlay.contradiction(&underlay.prevail(case.plan.clone()));
        let is_as_expected =
            expected.map_or(reason.is_none(), |words| reason.as_ref().is_some_and(|it| it.contains(words)));
        assert!(is_as_expected, "{id} at {vendor}: {reason:?}");
    }
}

#[test]
fn a_generated_plan_gives_up_its_own_rotation() {
    for (underlay, expected) in [
        (underlay(&["figma"], ""), Rotation::RevokeFamily),
        (underlay(&["fastmcp"], "token.rotation = 'echo'"), Rotation::Echo),
        (underlay(&[], "token.rotation = 'refuse'"), Rotation::Refuse),
    ] {
        for number in 0..20 {
            let plan = underlay.beneath(&underlay.adapt(Generator { seed: 1, processes: None }.plan(number)));
            assert_eq!(plan.config(&Default::default()).unwrap().token.rotation, expected);
        }
    }
}

#[test]
fn a_run_takes_place_at_the_vendor_and_says_so() {
    let desk = Desk::new();
    let run = "run --exact refresh/on-401 fence/reply-lost --out out --keep-histories";
    desk.grantlab(&format!("{run} --vendor cloudflare-workers")).expect(0, "(measured at @cloudflare/workers-oauth");
    let verdicts: Vec<_> = desk.report("out").cases.iter().map(|case| case.verdict).collect();
    assert_eq!(verdicts, [Verdict::NotApplicable, Verdict::Pass]);
    let replay = desk.report("out").cases[1].replay.clone().unwrap();
    assert!(replay.ends_with("--vendor cloudflare-workers"), "{replay}");

    // Only a client that is given GitHub's pre-registered client can log in.
    desk.grantlab("fuzz --plans 2 --seed 1 --vendor github").expect(0, "The client had pre-registered");
    desk.grantlab(&format!("{run} --set authorize.consent=denied")).expect(1, "transport/plain-login");
    desk.grantlab("explore --vendor githb").expect(2, "did you mean `github`");
    desk.grantlab("fuzz --set names.a=https://auth.grantlab.test").expect(2, "set it in a case");
}

#[test]
fn a_situation_that_the_vendor_rules_out_is_not_applicable() {
    let desk = Desk::new();
    let steps = "steps = [{ login = 'a' }, { expire = 'at-server' }, { call = 'a' }]";
    desk.write(
        "case.toml",
        &format!("proves = ['refresh.rotation']\n{steps}\n[variant.other]\nproves = ['refresh.client-id']"),
    );
    desk.grantlab("replay case.toml --vendor zoho --out out").expect(0, "PASS");
    let verdicts: Vec<_> = desk.report("out").cases.iter().map(|case| case.verdict).collect();
    assert_eq!(verdicts, [Verdict::NotApplicable, Verdict::Pass]);
}

#[test]
fn a_case_that_only_states_the_default_takes_the_presets_value() {
    let case = suite::built_in().unwrap().into_iter().find(|case| case.id == "fence/overlap").unwrap();
    for (underlay, expected) in [
        (underlay(&["cloudflare-workers"], ""), Rotation::GraceOneGeneration),
        (underlay(&[], "token.rotation = 'refuse'"), Rotation::Refuse),
    ] {
        let plan = underlay.beneath(&underlay.prevail(case.plan.clone()));
        assert_eq!(plan.config(&Default::default()).unwrap().token.rotation, expected);
    }
}

#[test]
fn a_situation_that_does_not_occur_without_the_preset_either_stays_inconclusive() {
    let desk = Desk::new();
    desk.write("case.toml", "proves = ['refresh.carry-over']\nsteps = [{ login = 'a' }, { call = 'a' }]");
    desk.grantlab("replay case.toml --set token.lifetime=600 --out out");
    assert_eq!(desk.report("out").cases[0].verdict, Verdict::Inconclusive);
}

#[test]
fn what_was_saved_under_a_vendor_runs_under_it() {
    let desk = Desk::new();
    let steps = "steps = [{ login = 'a' }, { expire = 'at-server' }, { call = 'a' }]";
    desk.write("acme.toml", "include = ['oidc-provider']");
    desk.write("case.toml", &format!("vendors = ['./acme.toml']\n{steps}"));
    let layout = "world.issuer.hosting = 'mcp-origin'\ncontrol.issuer.hosting = 'mcp-origin'";
    desk.write("staged.toml", &format!("{layout}\n{steps}"));
    for file in ["case.toml", "staged.toml"] {
        desk.grantlab(&format!("replay {file} --vendor acme.toml --out out"));
        assert_eq!(desk.report("out").cases[0].verdict, Verdict::Pass, "{file}");
    }
}
