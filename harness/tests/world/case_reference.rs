//! Keeps the rule reference, the schemas and the tables of cases current. `UPDATE_DOCS=1` rewrites the first two.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;

use grantlab::gate::Baseline;
use grantlab::plan::{Plan, suite};
use grantlab::preset::{BuiltIn, Preset};
use grantlab::rules::catalog::{self, Rule};
use grantlab::target::TargetFile;
use schemars::schema_for;

use crate::reference::check;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

#[test]
fn the_reference_of_rules_is_current() {
    let cases = suite::built_in().unwrap();
    let (mut page, mut area) = (String::new(), "");
    for rule in catalog::all() {
        let Rule { id, requirement, source, why, fix, unjudged, .. } = rule;
        if Some(area) != id.split('.').next() {
            area = id.split('.').next().unwrap();
            writeln!(page, "\n## {area}").unwrap();
        }
        let proofs = cases.iter().filter(|case| case.plan.proves.contains(id));
        let proofs: BTreeSet<_> = proofs.filter_map(|case| case.id.split('+').next()).collect();
        let proofs = Vec::from_iter(proofs).join("`, `");
        write!(page, "\n### `{id}`\n\n{requirement}\n\n- **Level:** {}\n", rule.levels()).unwrap();
        write!(page, "- **Source:** {source}\n- **Why:** {why}\n- **Fix:** {fix}\n").unwrap();
        page.extend((!proofs.is_empty()).then(|| format!("- **Cases:** `{proofs}`\n")));
        page.extend(unjudged.iter().map(|what| format!("- **Not judged:** {what}\n")));
    }
    check("rules.md", &page);
}

#[test]
fn the_schemas_for_editors_are_current() {
    let schemas = [
        ("case", schema_for!(Plan)),
        ("target", schema_for!(TargetFile)),
        ("preset", schema_for!(Preset)),
        ("baseline", schema_for!(Baseline)),
    ];
    for (name, schema) in schemas {
        let (path, text) = (format!("{DOCS}/schemas/{name}.schema.json"), format!("{:#}\n", schema.to_value()));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        let shipped = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
        assert!(shipped == text, "docs/schemas/{name}.schema.json is out of date; run this test with UPDATE_DOCS=1");
    }
}

#[test]
fn every_case_that_the_docs_name_exists() {
    let cases = suite::built_in().unwrap();
    let areas: BTreeSet<_> = cases.iter().filter_map(|case| case.id.split('/').next()).collect();
    for page in ["cases.md", "coverage.md"] {
        let text = fs::read_to_string(format!("{DOCS}/{page}")).unwrap();
        let is_id = |it: &&str| it.split_once('/').is_some_and(|(area, name)| areas.contains(area) && !name.is_empty());
        for id in text.split('`').filter(is_id).filter(|id| !id.contains([' ', 'N'])) {
            assert!(cases.iter().any(|case| case.id == id), "docs/{page} names {id}, which is no case");
        }
    }
}

#[test]
fn every_vendor_has_a_case() {
    let cases = suite::built_in().unwrap();
    for vendor in BuiltIn::all().filter(|preset| preset.area.is_none()) {
        let case = cases.iter().find(|case| case.id == format!("vendor/{}", vendor.name));
        assert!(case.is_some_and(|case| case.plan.vendors == [vendor.name]), "{} has no case", vendor.name);
    }
}
