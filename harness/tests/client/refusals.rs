//! Answers that say no to a refresh, and whose word they are.

use grantlab::history::Endpoint;
use grantlab::world::{Change, Revocation};

use crate::desk::Desk;

async fn refusing_twice(answer: &str) -> Desk {
    let patch = format!("patches = [{{ endpoint = 'refresh', nth = [1, 2], instead = true, {answer} }}]");
    let desk = Desk::logged_in("", &patch).await;
    desk.change(Change::ExpireAccessTokens);
    desk
}

#[tokio::test]
async fn an_answer_without_an_oauth_error_marks_nothing() {
    let answers = [
        ("status = 404, json.message = 'Not Found'", 1),
        ("status = 404, json.error = 'not_found'", 1),
        ("status = 400, json.error = 'Bad Request'", 3),
        ("status = 400", 3),
    ];
    for (answer, status) in answers {
        let desk = refusing_twice(answer).await;
        for _ in 0..2 {
            assert!(!desk.call().await.ends_with(status, "HTTP 40").contains("oauth.send_resource"));
        }
        desk.call().await.succeeds();
    }
}

#[tokio::test]
async fn the_mark_after_two_oauth_errors_lapses() {
    let desk = refusing_twice("status = 401, json.error = 'invalid_client'").await;
    for _ in 0..3 {
        desk.call().await.ends_with(3, "forgotten the client");
    }
    assert!(desk.count(Endpoint::Refresh) == 2 && desk.run("list").await.succeeds().contains("needs-login"));
    let mut ext = desk.read(".ext.json");
    ext["backoff"]["until"] = ext["backoff"]["since"].clone();
    desk.write(".ext.json", &ext);
    desk.call().await.succeeds();
}

#[tokio::test]
async fn a_dead_token_names_the_way_to_ask_again() {
    let desk = Desk::logged_in("", "").await;
    desk.change(Change::Revoke(Revocation::Grant));
    desk.call().await.ends_with(3, "mcp-grant doctor lab");
}

#[tokio::test]
async fn a_reason_that_is_only_in_the_challenge_is_shown() {
    let desk = Desk::logged_in("", "").await;
    desk.behave_as(
        "",
        r#"[[patches]]
        endpoint = "mcp"
        instead = true
        status = 401
        headers.content-type = "text/html"
        headers.www-authenticate = 'Bearer error="invalid_token",error_description="Not for this resource."'"#,
    );
    desk.call().await.ends_with(3, "HTTP 401, invalid_token: Not for this resource.");
}
