use std::collections::BTreeMap;

use grantlab::preset::{BuiltIn, resolve};
use serde::Deserialize;

use crate::probe::Probe;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Expected {
    default_behaviour: Vec<String>,
    wire: BTreeMap<String, Vec<String>>,
}

fn error(presets: &[&str], overlay: &str) -> String {
    let presets: Vec<_> = presets.iter().map(|name| name.to_string()).collect();
    resolve(&presets, &overlay.parse().unwrap()).unwrap_err().to_string()
}

#[test]
fn every_quirk_shows_on_the_wire_and_the_default_world_does_not() {
    let expected: Expected = toml::from_str(include_str!("quirks.toml")).unwrap();
    let quirks: Vec<_> = BuiltIn::all().filter(|preset| preset.area.is_some()).map(|quirk| quirk.name).collect();
    assert_eq!(quirks, expected.wire.keys().collect::<Vec<_>>());

    let mut faults = Vec::new();
    for (name, test) in &expected.wire {
        let (script, fragments) = test.split_first().unwrap();
        let seen = Probe::with_presets(std::slice::from_ref(name), "").play(script);
        if !seen.shows(fragments) {
            faults.push(format!("{name}: expected {fragments:?} in\n{}", seen.wire));
        }
        if Probe::new("").play(script).shows(fragments) != expected.default_behaviour.contains(name) {
            faults.push(format!("{name}: the default world is not as listed"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn every_preset_resolves_and_says_where_it_comes_from() {
    let files = grantlab_suites::QUIRKS.documents().count() + grantlab_suites::VENDORS.documents().count();
    assert_eq!(BuiltIn::all().count(), files, "two presets share a name");
    for built_in in BuiltIn::all() {
        let (name, preset) = (built_in.name, built_in.preset().unwrap());
        resolve(&[name.to_owned()], &Default::default()).unwrap_or_else(|error| panic!("{name}: {error}"));
        match built_in.area {
            Some(_) => assert!(!preset.sources.is_empty() && !preset.advice.is_empty(), "{name}"),
            None => {
                let basis = preset.measured.as_deref().unwrap_or("Models public reports of ");
                assert!(preset.description.starts_with(basis), "{name}");
            }
        }
    }
}

#[test]
fn patches_add_up_and_a_shared_quirk_counts_once() {
    let presets = ["token-status-201", "supabase", "token-null-members"].map(str::to_owned);
    let overlay = "patches = [{ endpoint = 'token', members.extra = 1 }]";
    let mut probe = Probe::with_presets(&presets, overlay);
    probe.expect("login", &["HTTP 201", r#""id_token":null"#, r#""extra":1"#]);
    assert_eq!(probe.world.config().patches.len(), 6);
}

#[test]
fn a_users_file_builds_on_its_neighbours_even_in_a_cycle() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("ours.toml", "\u{feff}include = ['figma', 'base.toml']\r\nworld.token.lifetime = 5\r\n");
    write("base.toml", "include = ['ours.toml']\nworld.token = { lifetime = 9, rotation = 'none' }");
    let mut probe = Probe::with_presets(&[folder.path().join("ours.toml").display().to_string()], "");
    probe.expect("authorize", &["!iss="]);
    probe.expect("exchange, refresh", &[r#""expires_in":5"#, "!refresh_token"]);
}

#[test]
fn a_mistake_is_named_with_the_nearest_right_word() {
    for (presets, overlay, expected) in [
        (&["fimga"][..], "", "did you mean `figma`"),
        (&["missing.toml"], "", "cannot read missing.toml"),
        (&[], "token.rotaton = 'none'", "did you mean `rotation`"),
        (&[], "token.rotation = 'eco'", "did you mean `echo`"),
        (&[], "patches = [{ endpoint = 'tokn' }]", "did you mean `token`"),
        (&[], "patches = [{ body = '{strnger}' }]", "did you mean `stranger`"),
        (&[], "patches = [{ json = { a = ['{fill:big}'] } }]", "`fill` takes a length"),
        (&[], "patches = [{ status = 99 }]", "99 is not a status"),
        (&[], "patches = [{ headers = { 'a b' = 'c' } }]", "not a header name"),
        (&[], "patches = [{ instead = true, when.outcome = 'refused' }]", "has no reply"),
        (&[], "mcp.path = 'mcp'", "not a path"),
        (&[], "resource-metadata.at = ['rot']", "\"root\""),
        (&[], "names.a = 'https://a.test/path'", "not an origin"),
    ] {
        let message = error(presets, overlay);
        assert!(message.contains(expected), "{overlay}: {message}");
    }
}

#[test]
fn the_docs_way_from_a_report_to_a_case_works_from_any_folder() {
    let folder = tempfile::tempdir().unwrap();
    for block in include_str!("../../../docs/vendor-lab.md").split("```toml\n# ").skip(1) {
        let (name, text) = block.split("```").next().unwrap().split_once('\n').unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let case = grantlab::plan::suite::in_file(&folder.path().join("acme-case.toml")).unwrap().remove(0);
    Probe::with_presets(&case.plan.vendors, "").expect("login, refresh", &[r#""expires_in":"3600""#, "!refresh_token"]);
}
