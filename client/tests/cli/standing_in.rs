//! A host that starts while its server cannot be used.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::stub::{Exchange, Stub};
use crate::user::{Host, User, notification};

fn tools(host: &mut Host) -> Vec<Value> {
    let list = host.ask("tools/list", json!({}));
    list["result"]["tools"].as_array().unwrap_or_else(|| panic!("{list}")).iter().map(|it| it["name"].clone()).collect()
}

/// Serves one tool, and knows no other list.
fn serve_a_tool(it: Exchange) -> std::io::Result<()> {
    match it.request.method.as_str() {
        "tools/list" => it.answer(json!({ "tools": [{ "name": "real" }] })),
        "prompts/list" => it.reply("200 OK", json!({ "error": { "code": -32601, "message": "Method not found" } })),
        _ => it.serve_plainly(),
    }
}

#[test]
fn before_a_login_one_tool_is_offered_and_after_it_the_real_ones() {
    let stub = Stub::start(serve_a_tool);
    let user = User::with_config(&format!("mcp_servers: {{lab: {{url: '{}', auth: oauth}}}}", stub.url));
    let mut host = user.proxy().initialized();
    assert_eq!(tools(&mut host), ["mcp_grant_login"]);
    assert_eq!(host.ask("ping", json!({}))["result"], json!({}));
    let refusal = host.ask("tools/call", json!({ "name": "real" }))["error"].take();
    assert!(refusal["code"] == 401 && refusal["message"].as_str().unwrap().contains("mcp-grant login lab"));
    assert_eq!(host.ask("logging/setLevel", json!({ "level": "debug" }))["result"], json!({}));
    assert!(stub.seen().is_empty());

    user.write("mcp-tokens/lab.json", r#"{"access_token": "of-a-peer"}"#);
    assert_eq!(host.receive(), notification("notifications/tools/list_changed"));
    assert_eq!(tools(&mut host), ["real"]);
    assert_eq!(stub.await_request("logging/setLevel").body["params"]["level"], "debug");
    assert_eq!(host.ask("prompts/list", json!({}))["result"], json!({ "prompts": [] }));

    std::fs::remove_file(user.path("mcp-tokens/lab.json")).unwrap();
    assert_eq!(host.ask("tools/call", json!({ "name": "real" }))["error"]["code"], 401);
    assert_eq!(host.receive(), notification("notifications/tools/list_changed"));
    assert_eq!(tools(&mut host), ["mcp_grant_login"]);
    assert_eq!(host.ask("resources/subscribe", json!({ "uri": "a:b" }))["error"]["code"], 401);
}

#[test]
fn an_outage_at_the_start_ends_by_itself() {
    let is_down = Arc::new(AtomicBool::new(true));
    let down = is_down.clone();
    let stub =
        Stub::start(move |it| if down.load(Ordering::SeqCst) { it.reply("503 Down", "") } else { serve_a_tool(it) });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    assert_eq!(tools(&mut host), ["mcp_grant_reconnect"]);
    let result = host.ask("tools/call", json!({ "name": "mcp_grant_reconnect" }))["result"].take();
    assert!(result["isError"] == true && !result.to_string().contains("login"), "{result}");

    is_down.store(false, Ordering::SeqCst);
    assert_eq!(host.receive(), notification("notifications/tools/list_changed"));
    assert_eq!(tools(&mut host), ["real"]);
}

#[test]
fn an_outage_that_would_leave_the_host_without_a_list_ends_by_itself() {
    let is_down = Arc::new(AtomicBool::new(false));
    let down = is_down.clone();
    let stub =
        Stub::start(move |it| if down.load(Ordering::SeqCst) { it.reply("502 Down", "") } else { serve_a_tool(it) });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    is_down.store(true, Ordering::SeqCst);
    assert_eq!(tools(&mut host), ["mcp_grant_reconnect"]);
    is_down.store(false, Ordering::SeqCst);
    assert_eq!(host.receive(), notification("notifications/tools/list_changed"));
    assert_eq!(tools(&mut host), ["real"]);

    is_down.store(true, Ordering::SeqCst);
    assert!(host.ask("tools/list", json!({}))["error"].is_object(), "it keeps the list that it has");
}

#[test]
fn the_tools_come_back_by_themselves_after_a_gateway_has_refused_a_refresh() {
    let is_down = Arc::new(AtomicBool::new(true));
    let down = is_down.clone();
    let stub = Stub::start(move |it| match it.request.path.as_str() {
        "/mcp" => serve_a_tool(it),
        "/token" if down.load(Ordering::SeqCst) => it.reply("400 No", json!({ "message": "Bad Request" })),
        "/token" => it.reply("200 OK", json!({ "access_token": "access-2" })),
        _ => it.reply("404 No", ""),
    });
    let user = User::with_expired_token(&stub.url);
    let mut host = user.proxy().initialized();
    assert_eq!(tools(&mut host), ["mcp_grant_login"]);
    is_down.store(false, Ordering::SeqCst);
    assert_eq!(host.receive(), notification("notifications/tools/list_changed"));
    assert_eq!(tools(&mut host), ["real"]);
}

#[test]
fn discovery_is_answered_before_a_login_only_if_the_settings_give_the_revision() {
    let params = json!({ "_meta": { "io.modelcontextprotocol/protocolVersion": "2026-07-28" } });
    for (protocol, expected) in [("stateless", json!(["2026-07-28"])), ("auto", Value::Null)] {
        let entry = format!("{{url: 'http://127.0.0.1:1', auth: oauth, protocol: {protocol}}}");
        let user = User::with_config(&format!("mcp_servers: {{lab: {entry}}}"));
        let mut host = user.proxy();
        assert_eq!(host.ask("server/discover", params.clone())["result"]["supportedVersions"], expected);
        assert_eq!(host.ask("tools/list", params.clone())["result"]["tools"][0]["name"], "mcp_grant_login");
    }
}

#[test]
fn a_server_that_is_slow_to_start_does_not_keep_the_host_waiting() {
    let (release, held) = std::sync::mpsc::channel::<()>();
    let held = std::sync::Mutex::new(held);
    let stub = Stub::start(move |it| {
        let _ = held.lock().unwrap().recv();
        serve_a_tool(it)
    });
    let user = User::of(&stub.url, "connect_timeout: 600");
    let mut host = user.proxy().initialized();
    // Its answer shows that the proxy has read the end of the handshake.
    host.ask("ping", json!({}));
    drop(release);
    assert_eq!(host.receive(), notification("notifications/tools/list_changed"));
    assert_eq!(tools(&mut host), ["real"]);
}

#[test]
fn an_entry_with_a_fault_is_explained_and_can_be_mended_while_the_host_runs() {
    let stub = Stub::start(serve_a_tool);
    let user = User::of(&stub.url, "headers: {Key: '${KEY}'}");
    let mut host = user.proxy().initialized();
    assert_eq!(tools(&mut host), ["mcp_grant_reconnect"]);
    assert!(
        host.ask("tools/call", json!({ "name": "mcp_grant_reconnect" })).to_string().contains("KEY is set neither")
    );

    user.write(".env", "KEY=now");
    assert_eq!(host.receive(), notification("notifications/tools/list_changed"));
    assert_eq!(tools(&mut host), ["real"]);
}
