//! `--baseline`, `--update-baseline` and `--level`, on a case that expects the wrong thing of `mcp-grant`.

use std::fs;

use crate::desk::Desk;

const RUN: &str = "run mine/ --cases mine --baseline known.toml";

fn desk_expecting(expect: &str) -> Desk {
    let desk = Desk::new();
    fs::create_dir(desk.path().join("mine")).unwrap();
    expect_of_login(&desk, expect);
    desk
}

fn expect_of_login(desk: &Desk, expect: &str) {
    let case = format!("proves = [\"store.private\"]\nexpect = \"{expect}\"\nsteps = [{{ login = \"a\" }}]");
    desk.write("mine/case.toml", &case);
}

fn entry(rule: &str) -> String {
    format!("[[known]]\ncase = \"mine/case\"\nrule = \"{rule}\"\nreason = \"Fixed in the next release.\"\n")
}

#[test]
fn only_the_listed_rule_is_accepted() {
    let desk = desk_expecting("refuses");
    desk.write("known.toml", &entry("store.modes"));
    desk.grantlab(RUN).expect(1, "store.private");
    desk.write("known.toml", &entry("store.private"));
    desk.grantlab(RUN).expect(0, "PASS");
}

#[test]
fn an_entry_for_a_case_that_now_passes_fails_the_run() {
    let desk = desk_expecting("works");
    desk.write("known.toml", &entry("store.private"));
    desk.grantlab(RUN).expect(1, "mine/case");
    desk.grantlab("run store/private --baseline known.toml").expect(0, "1 passed");
}

#[test]
fn an_update_keeps_reasons_and_the_entries_of_cases_that_did_not_run() {
    let desk = desk_expecting("refuses");
    let update = format!("{RUN} --update-baseline");
    desk.grantlab(&update).expect(0, "PASS");
    assert!(desk.read("known.toml").contains("it should have refused"));

    desk.write("known.toml", &(entry("store.private") + &entry("store.modes").replace("mine/case", "mine/other")));
    desk.grantlab(&update).expect(0, "PASS");
    assert_eq!(desk.read("known.toml").matches("Fixed in the next release.").count(), 2);

    expect_of_login(&desk, "works");
    desk.grantlab(&update).expect(0, "PASS");
    let known = desk.read("known.toml");
    assert!(known.contains("mine/other") && !known.contains("mine/case"), "{known}");
}

#[test]
fn a_baseline_that_cannot_be_trusted_is_refused_and_left_alone() {
    let desk = desk_expecting("refuses");
    let flaws = [
        (entry("store.privat"), "did you mean `store.private`"),
        (entry("store.private").replace("Fixed in the next release.", " "), "needs a reason"),
        ("format = 2\nentries = []".to_owned(), "needs a newer grantlab"),
    ];
    for (text, cause) in flaws {
        desk.write("known.toml", &text);
        desk.grantlab(&format!("{RUN} --update-baseline")).expect(2, cause);
        assert_eq!(desk.read("known.toml"), text);
    }
}

#[test]
fn a_level_narrows_the_gate() {
    let desk = desk_expecting("refuses");
    desk.grantlab("run mine/ --cases mine --level must").expect(1, "store.private");
    desk.write("mine/case.toml", &desk.read("mine/case.toml").replace("store.private", "store.modes"));
    desk.grantlab("run mine/ --cases mine --level must").expect(0, "PASS");
    desk.grantlab("run mine/ --cases mine").expect(1, "store.modes");
}

#[test]
fn an_update_writes_through_a_link() {
    let desk = desk_expecting("refuses");
    desk.write("shared.toml", "# Owner: the auth team\n");
    std::os::unix::fs::symlink("shared.toml", desk.path().join("known.toml")).unwrap();
    desk.grantlab(&format!("{RUN} --update-baseline")).expect(0, "PASS");
    let shared = desk.read("shared.toml");
    assert!(shared.contains("# Owner") && shared.contains("mine/case"), "{shared}");
}
