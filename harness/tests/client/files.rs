//! Token files that a person, Hermes or a crash has had a hand in.

use std::fs;

use grantlab::history::{Endpoint, Issuer, Party};
use grantlab::net::Subject;
use grantlab::world::{Change, Migration};
use serde_json::json;

use crate::desk::Desk;

/// A real grant, in the two files and few members that a person would type.
async fn written_by_hand() -> Desk {
    let desk = Desk::logged_in("trailing-slash-resource", "").await;
    let (tokens, client) = (desk.read(".json"), desk.read(".client.json"));
    fs::remove_dir_all(desk.path("mcp-tokens")).unwrap();
    fs::create_dir(desk.path("mcp-tokens")).unwrap();
    let typed = json!({ "access_token": tokens["access_token"], "refresh_token": tokens["refresh_token"] });
    fs::write(desk.stored(".json"), format!("\u{feff}{typed:#}").replace('\n', "\r\n")).unwrap();
    desk.write(".client.json", &json!({ "client_id": client["client_id"] }));
    desk
}

#[tokio::test]
async fn files_written_by_hand_are_used_and_refreshed() {
    for is_used_first in [true, false] {
        let desk = written_by_hand().await;
        if is_used_first {
            desk.call().await.succeeds();
            assert_eq!(desk.count(Endpoint::Refresh), 0);
        }
        desk.change(Change::ExpireAccessTokens);
        desk.call().await.succeeds();
        assert_eq!(desk.read(".json")["hermes_issuer"], desk.lab.handle.stage().world.issuer_url(Issuer::A));
        #[cfg(unix)]
        for (path, mode) in [(desk.path("mcp-tokens"), 0o700), (desk.stored(".json"), 0o600)] {
            assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, mode);
        }
    }
}

#[tokio::test]
async fn a_grant_with_no_issuer_is_pinned_at_its_first_use() {
    let desk = written_by_hand().await;
    desk.call().await.succeeds();
    desk.change(Change::Migrate(Migration::OtherOrigin));
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.ends_with(3, "issuer changed");
    assert_eq!(desk.secrets_sent_to(Party::Issuer(Issuer::B)), 0);
    assert!(desk.read(".json").get("refresh_token").is_none(), "Hermes would send it to the new issuer");
}

#[tokio::test]
async fn files_that_disagree_about_the_issuer_send_the_token_to_neither() {
    let desk = Desk::logged_in("", "").await;
    let (mut tokens, mut metadata) = (desk.read(".json"), desk.read(".meta.json"));
    tokens["hermes_issuer"].take();
    metadata["issuer"] = desk.lab.handle.stage().world.issuer_url(Issuer::B).into();
    desk.write(".json", &tokens);
    desk.write(".meta.json", &metadata);
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.ends_with(3, "different issuers");
    assert_eq!(desk.count(Endpoint::Refresh), 0);
}

#[tokio::test]
async fn without_expires_at_the_files_age_counts() {
    let desk = Desk::logged_in("", "").await;
    let mut tokens = desk.read(".json");
    tokens["expires_at"].take();
    desk.write(".json", &tokens);
    desk.call().await.succeeds();
    assert_eq!(desk.count(Endpoint::Refresh), 0);
    let file = fs::File::options().write(true).open(desk.stored(".json")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    desk.run("token lab").await.succeeds();
    assert_eq!(desk.count(Endpoint::Refresh), 1);
}

async fn crashed_before_its_rename() -> Desk {
    let desk = Desk::logged_in("", "").await;
    let spent = fs::read(desk.stored(".json")).unwrap();
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.succeeds();
    fs::rename(desk.stored(".json"), desk.stored(".json.next")).unwrap();
    fs::write(desk.stored(".json"), spent).unwrap();
    desk
}

#[tokio::test]
async fn a_save_that_a_crash_cut_short_is_finished_by_the_next_process() {
    let desk = crashed_before_its_rename().await;
    desk.call().await.succeeds();
    assert_eq!(desk.count(Endpoint::Refresh), 1);

    // A leftover must not undo a reset by hand.
    fs::rename(desk.stored(".json"), desk.stored(".json.next")).unwrap();
    desk.call().await.ends_with(3, "no token is stored");
}

#[tokio::test]
async fn a_login_keeps_a_copy_of_a_damaged_file_until_the_logout() {
    let desk = Desk::logged_in("", "").await;
    fs::write(desk.stored(".json"), "{oops").unwrap();
    desk.login().await.ends_with(0, "was damaged");
    assert_eq!(fs::read_to_string(desk.stored(".json.damaged")).unwrap(), "{oops");
    desk.run("logout lab").await.succeeds();
    assert!(!desk.stored(".json.damaged").exists());
}

#[tokio::test]
async fn a_refusal_twice_over_marks_the_token_until_a_setting_changes() {
    let desk = Desk::logged_in("refresh-rejects-resource", "").await;
    desk.change(Change::ExpireAccessTokens);
    for _ in 0..4 {
        desk.call().await.ends_with(3, "oauth.send_resource");
    }
    assert_eq!(desk.count(Endpoint::Refresh), 2);
    desk.configure("send_resource: login");
    desk.call().await.succeeds();
}

#[tokio::test]
async fn a_store_that_fails_during_the_refresh_is_waited_for() {
    let desk = Desk::logged_in("", "").await;
    let mut call = desk.hold_a_refresh().await;
    desk.obstruct_saving();
    desk.lab.handle.stage().release(Subject::Refresh);
    assert!(call.remark().await.starts_with("warning: cannot"));
    fs::remove_dir(desk.stored(".json.next")).unwrap();
    call.finish().await.succeeds();
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.succeeds();
}

#[tokio::test]
async fn a_refresh_undoes_neither_a_reset_by_hand_nor_a_writer_that_ignores_the_lock() {
    let desk = Desk::logged_in("", "").await;
    let call = desk.hold_a_refresh().await;
    fs::remove_file(desk.stored(".json")).unwrap();
    desk.lab.handle.stage().release(Subject::Refresh);
    call.finish().await.ends_with(3, "no token is stored");
    assert!(!desk.stored(".json").exists());

    let desk = Desk::logged_in("", "").await;
    let call = desk.hold_a_refresh().await;
    desk.write(".json", &json!({ "access_token": "theirs", "refresh_token": "theirs too" }));
    desk.lab.handle.stage().release(Subject::Refresh);
    call.finish().await;
    assert_eq!(desk.read(".json")["refresh_token"], "theirs too");
}

#[cfg(unix)]
#[tokio::test]
async fn a_read_error_does_not_clear_away_a_staged_save() {
    for unreadable in [".json", ".json.next"] {
        let desk = crashed_before_its_rename().await;

        // A link to itself is an error even for root.
        fs::rename(desk.stored(unreadable), desk.path("aside")).unwrap();
        std::os::unix::fs::symlink(desk.stored(unreadable), desk.stored(unreadable)).unwrap();
        for command in ["test lab", "logout lab"] {
            desk.run(command).await.ends_with(1, "cannot read");
        }
        fs::rename(desk.path("aside"), desk.stored(unreadable)).unwrap();
        desk.call().await.succeeds();
        assert_eq!(desk.count(Endpoint::Refresh), 1);
    }
}

async fn log_in_while_the_lock_is_held_for(time: std::time::Duration) {
    let desk = Desk::logged_in("", "").await;
    let before = desk.read(".json");
    let lock = fs::File::open(desk.stored(".json.refresh.lock")).unwrap();
    lock.lock().unwrap();
    let mut login = desk.start("login lab");
    desk.visit(&desk.approve(&login.line().await).await.unwrap()).await;
    while !login.remark().await.contains("lets go of the lock") {}
    tokio::time::sleep(time).await;
    lock.unlock().unwrap();
    login.finish().await.succeeds();
    assert_ne!(desk.read(".json")["refresh_token"], before["refresh_token"]);
}

#[tokio::test]
async fn a_finished_login_waits_for_the_lock() {
    log_in_while_the_lock_is_held_for(std::time::Duration::ZERO).await;
}

#[tokio::test]
#[ignore = "takes a minute: cargo test --workspace --test client -- --ignored"]
async fn a_finished_login_waits_for_the_lock_longer_than_a_refresh_would() {
    log_in_while_the_lock_is_held_for(std::time::Duration::from_secs(62)).await;
}

#[cfg(unix)]
#[tokio::test]
async fn what_is_written_in_a_home_belongs_to_its_owner_even_if_root_writes_it() {
    use std::os::unix::fs::{MetadataExt, chown};

    let desk = Desk::new("", "").await;
    // Only root can give a home away, so for anyone else the owner and the writer are the same.
    let owner = if rustix::process::geteuid().is_root() { 12345 } else { rustix::process::geteuid().as_raw() };
    for file in ["", "config.yaml"] {
        chown(desk.path(file), Some(owner), None).unwrap();
    }
    desk.login().await.succeeds();
    desk.change(Change::ExpireAccessTokens);
    for command in ["test lab", "login lab --detach", "disable lab", "add other https://a.test/mcp --profile new"] {
        desk.run(command).await.succeeds();
    }
    for file in walkdir::WalkDir::new(desk.path("")).into_iter().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().uid(), owner, "{}", file.path().display());
    }
}
