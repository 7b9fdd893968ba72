//! Long-lived and many processes on one login.

use futures_util::future::join_all;
use grantlab::history::Endpoint;
use grantlab::world::{Change, Revocation};
use serde_json::{Value, json};

use crate::desk::{Desk, Running};

async fn ask(proxy: &mut Running, method: &str) -> Value {
    let params = match method {
        "initialize" => {
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "host", "version": "1" } })
        }
        _ => json!({ "name": "whoami" }),
    };
    proxy.type_in(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()).await;
    serde_json::from_str(&proxy.line().await).unwrap()
}

fn names_the_login(answer: &Value) -> bool {
    answer["error"]["message"].as_str().is_some_and(|message| message.contains("mcp-grant login lab"))
}

#[tokio::test]
async fn one_proxy_lives_through_expiries_a_revocation_and_new_logins() {
    let worlds = ["'required'", "'bound-to-token'", "'ended-by-refresh'", "'pinned-to-first-token'"];
    let worlds = worlds.map(|sessions| format!("mcp.sessions = {sessions}"));
    for world in worlds.iter().map(String::as_str).chain(["mcp.revision = '2026-07-28'"]) {
        let desk = Desk::new("", world).await;
        let mut proxy = desk.start("proxy lab");
        assert!(ask(&mut proxy, "initialize").await["result"].is_object());
        assert!(names_the_login(&ask(&mut proxy, "tools/call").await));
        for _ in 0..2 {
            desk.login().await.succeeds();
            for _ in 0..3 {
                let answer = ask(&mut proxy, "tools/call").await;
                assert!(answer["result"]["content"].is_array(), "{world}: {answer}");
                desk.change(Change::ExpireAccessTokens);
            }
            desk.change(Change::Revoke(Revocation::Grant));
            assert!(names_the_login(&ask(&mut proxy, "tools/call").await));
        }
        proxy.finish().await.succeeds();
    }
}

#[tokio::test]
async fn a_session_that_has_outlived_one_token_is_not_pinged_for_the_next() {
    let desk = Desk::logged_in("", "").await;
    let mut proxy = desk.start("proxy lab");
    ask(&mut proxy, "initialize").await;
    for _ in 0..3 {
        desk.change(Change::ExpireAccessTokens);
        assert!(ask(&mut proxy, "tools/call").await["result"].is_object());
    }
    assert_eq!(desk.requests(Endpoint::Mcp).iter().filter(|it| it.rpc_method() == Some("ping")).count(), 1);
}

#[tokio::test]
async fn sixteen_processes_at_one_expiry_cause_one_refresh() {
    let desk = Desk::logged_in("", "").await;
    desk.change(Change::ExpireAccessTokens);
    for ran in join_all((0..16).map(|_| desk.run("test lab"))).await {
        ran.succeeds();
    }
    assert_eq!(desk.count(Endpoint::Refresh), 1);
}

#[tokio::test]
async fn a_token_with_no_lifetime_is_refreshed_without_a_loop() {
    let desk = Desk::new("", "").await;
    desk.change(Change::StateLifetime(Some(0)));
    desk.login().await.succeeds();
    let before = desk.count(Endpoint::Refresh);
    desk.run("token lab").await.succeeds();
    assert_eq!(desk.count(Endpoint::Refresh), before + 1);
    desk.call().await.succeeds();
}

#[tokio::test]
async fn the_login_tool_names_the_command_only_if_it_leaves_that_a_port() {
    let port = std::net::TcpListener::bind("127.0.0.9:0").unwrap().local_addr().unwrap().port();
    for oauth in [String::new(), format!("redirect_host: 127.0.0.9, redirect_port: {port}")] {
        let desk = Desk::new("", "").await;
        desk.configure(&oauth);
        let mut proxy = desk.start("proxy lab");
        proxy.type_in(r#"{"id": 1, "method": "tools/call", "params": {"name": "mcp_grant_login"}}"#).await;
        let answer = proxy.line().await;
        assert!(answer.contains("Ask the user"), "{answer}");
        assert_eq!(answer.contains("mcp-grant login lab"), oauth.is_empty(), "{answer}");
        match oauth.is_empty() {
            true => desk.login().await.succeeds(),
            false => desk.run("login lab").await.ends_with(1, "another login is waiting"),
        };
    }
}
