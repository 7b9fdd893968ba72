//! `doctor` gives the right verdict, and never costs a grant.

use std::fs;

use grantlab::history::{Endpoint, Issuer, Party};
use grantlab::world::{Change, Migration, Revocation};
use serde_json::Value;

use crate::desk::Desk;

#[track_caller]
fn judge(desk: &Desk, status: i32, verdict: &'static str) -> impl Future<Output = Value> {
    let caller = std::panic::Location::caller();
    async move {
        let ran = desk.run("doctor lab --json --verbose").await;
        let report: Value = serde_json::from_str(&ran.out).unwrap();
        assert_eq!((ran.status, report["verdict"].as_str()), (status, Some(verdict)), "at {caller}: {report:#}");
        assert_eq!(desk.lab.handle.stage().world.redact(&(ran.out + &ran.err)).secrets, []);
        report
    }
}

#[tokio::test]
async fn a_healthy_server_is_not_refreshed_and_a_fix_is_saved() {
    let desk = Desk::new("", "").await;
    judge(&desk, 3, "NOT_LOGGED_IN").await;
    desk.login().await.succeeds();
    judge(&desk, 0, "TOKEN_OK").await;
    assert_eq!(desk.count(Endpoint::Refresh), 0);

    desk.change(Change::ExpireAccessTokens);
    let report = judge(&desk, 0, "REFRESH_FIXED").await;
    let steps: Vec<_> = report["steps"].as_array().unwrap().iter().map(|step| step["name"].clone()).collect();
    assert_eq!(steps, ["discovery", "issuer", "stored token", "refresh", "new token"]);
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.succeeds();
}

#[tokio::test]
async fn stripes_revoked_session_is_told_from_a_dead_refresh_token() {
    let desk = Desk::logged_in("stripe", "").await;
    desk.change(Change::ExpireAccessTokens);
    judge(&desk, 3, "SESSION_REVOKED").await;
    assert_eq!(desk.count(Endpoint::Refresh), 1);
}

#[tokio::test]
async fn a_grant_that_keeps_dying_earns_the_advice_to_use_a_key() {
    let desk = Desk::new("", "").await;
    for is_habit in [false, true] {
        desk.login().await.succeeds();
        desk.change(Change::Revoke(Revocation::Grant));
        judge(&desk, 3, "REFRESH_DEAD").await;
        let report = judge(&desk, 3, "REFRESH_DEAD").await;
        assert_eq!(report["next"].as_str().unwrap().contains("API key"), is_habit);
    }
}

#[tokio::test]
async fn only_doctor_tries_a_dead_token_again() {
    let desk = Desk::logged_in("transient-invalid-grant", "").await;
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.ends_with(3, "invalid_grant");
    desk.call().await.ends_with(3, "invalid_grant");
    assert!(desk.run("list").await.succeeds().contains("needs-login") && desk.count(Endpoint::Refresh) == 1);
    judge(&desk, 0, "REFRESH_FIXED").await;
    desk.call().await.succeeds();
}

#[tokio::test]
async fn a_migration_is_named_and_the_new_issuer_is_sent_nothing() {
    for migration in [Migration::OtherOrigin, Migration::OtherTenant, Migration::Impostor] {
        let desk = Desk::logged_in("", "").await;
        desk.change(Change::Migrate(migration));
        judge(&desk, 3, "ISSUER_CHANGED").await;
        desk.change(Change::ExpireAccessTokens);
        judge(&desk, 3, "ISSUER_CHANGED").await;
        assert_eq!(desk.secrets_sent_to(Party::Issuer(Issuer::B)), 0);
        desk.change(Change::Migrate(Migration::Back));
        judge(&desk, 0, "REFRESH_FIXED").await;
    }
}

#[tokio::test]
async fn a_blocked_user_agent_is_told_from_a_logout() {
    let desk = Desk::logged_in("ua-blocked", "").await;
    desk.configure("user_agent: Python-urllib/3.11");
    judge(&desk, 1, "BLOCKED").await;
    fs::remove_file(desk.stored(".json")).unwrap();
    judge(&desk, 1, "BLOCKED").await;
}

#[tokio::test]
async fn a_failing_issuer_and_missing_or_damaged_files_get_verdicts_of_their_own() {
    let desk = Desk::logged_in("refresh-upstream-transient", "").await;
    desk.change(Change::ExpireAccessTokens);
    judge(&desk, 1, "UNREACHABLE").await;
    fs::remove_file(desk.stored(".client.json")).unwrap();
    judge(&desk, 3, "CLIENT_MISSING").await;
    fs::write(desk.stored(".json"), "{").unwrap();
    judge(&desk, 1, "STORE_FAULT").await;
}
