use std::fs;

use grantlab_reports::*;

use crate::sample::*;

fn read(bytes: impl AsRef<[u8]>) -> Result<Report, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("my report.json");
    fs::write(&path, bytes).unwrap();
    Report::read(&path).map_err(|error| error.to_string())
}

#[test]
fn a_written_report_reads_back_the_same_even_with_a_bom_and_crlf() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("new folder");
    let report = with([replayed("fence/overlap"), generated(3, 5)]);
    report.write_to(&out).unwrap();
    for name in ["report.html", "report.md", "junit.xml", "badge.svg"] {
        assert!(out.join(name).is_file(), "no {name}");
    }
    let json = fs::read_to_string(out.join("report.json")).unwrap();
    assert_eq!(read(&json).unwrap(), report);
    assert_eq!(read(format!("\u{feff}{}", json.replace('\n', "\r\n"))).unwrap(), report);
}

#[test]
fn a_report_cut_off_anywhere_is_refused_as_truncated() {
    let json = serde_json::to_vec(&passing()).unwrap();
    for length in 0..json.len() {
        let error = read(&json[..length]).unwrap_err();
        assert!(error.contains("my report.json is truncated"), "at {length}: {error}");
    }
}

#[test]
fn a_newer_format_is_refused_whatever_else_it_holds() {
    let error = read(r#"{"cases": 3, "format": 2}"#).unwrap_err();
    assert!(error.contains("my report.json is in format 2"), "{error}");
}

#[test]
fn another_kind_of_file_is_refused_by_name() {
    for text in ["<html>", "{}", "[]", r#"{"format": 1}"#, &"[".repeat(100_000)] {
        let error = read(text).unwrap_err();
        assert!(error.contains("my report.json is not a grantlab report"), "{error}");
    }
}

#[test]
fn the_least_report_opens_and_its_failure_fails_the_gate() {
    let finding = r#"{"rule": "fence.no-replay", "level": "practice", "message": "m"}"#;
    let case = format!(r#"{{"id": "fence/overlap", "verdict": "fail", "findings": [{finding}], "later": 1}}"#);
    let report =
        read(format!(r#"{{"format": 1, "seed": 7, "plans": 0, "target": {{"name": "x"}}, "cases": [{case}]}}"#))
            .unwrap();
    assert!(!report.passes_gate());
    assert!(html::render(&report).contains("id=\"rule-fence.no-replay\""));
}

#[test]
fn the_committed_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/report.schema.json");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, schema()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == schema(), "run the tests with UPDATE_DOCS=1");
}

#[test]
fn a_plan_is_saved_inside_the_folder_whatever_its_case_is_called() {
    let dir = tempfile::tempdir().unwrap();
    let path = Case { id: "generated/../x".into(), ..generated(1, 1) }.save_plan(dir.path()).unwrap().unwrap();
    assert_eq!(path, dir.path().join("counterexamples/..-x.toml"));
    assert_eq!(fs::read_to_string(path).unwrap(), "steps = []");
}
