//! Servers of revision 2026-07-28, and hosts of that revision or an earlier one.

use std::io;

use serde_json::{Value, json};

use crate::stub::{Exchange, Stub};
use crate::user::{User, notification};

/// A server of revision 2026-07-28 alone.
fn serving(script: impl Fn(Exchange) -> io::Result<()> + Send + Sync + 'static) -> Stub {
    Stub::start(move |it| match it.request.method.as_str() {
        "initialize" => {
            it.reply("400 No", json!({ "error": { "code": -32022, "data": { "supported": ["2026-07-28"] } } }))
        }
        _ => script(it),
    })
}

/// It has one good tool, and two whose header marks are not valid.
fn stateless_server() -> Stub {
    serving(|it| {
        let tool = |name, kind| {
            let place = json!({ "properties": { "city": { "type": kind, "x-mcp-header": "City" } } });
            json!({ "name": name, "inputSchema": { "properties": { "place": place } } })
        };
        match it.is("tools/list") {
            true => {
                it.answer(json!({ "tools": [tool("good", "string"), tool("bad", "number"), tool("none", "null")] }))
            }
            false => it.answer(json!({ "capabilities": { "tools": {} } })),
        }
    })
}

#[test]
fn a_host_that_shakes_hands_is_bridged_to_a_stateless_server() {
    let stub = stateless_server();
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    host.ask("tools/call", json!({ "name": "good", "arguments": { "place": { "city": "Zürich" } } }));
    let call = stub.await_request("tools/call");
    assert_eq!(call.body["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
    let headers = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-city"].map(|name| &call.headers[name]);
    assert_eq!(headers, ["2026-07-28", "tools/call", "good", "=?base64?WsO8cmljaA==?="]);
    assert_eq!(host.ask("tools/list", json!({}))["result"]["tools"].as_array().unwrap().len(), 1);
}

#[test]
fn a_stateless_host_gets_no_handshake_made_for_it() {
    let stub = stateless_server();
    let user = User::of(&stub.url, "");
    let params = json!({ "uri": "file:///a", "_meta": { "io.modelcontextprotocol/protocolVersion": "2026-07-28" } });
    user.proxy().ask("resources/read", params.clone());
    let [only] = &stub.seen()[..] else { panic!("more than one request") };
    assert_eq!((&only.body["params"], only.headers["mcp-name"].as_str()), (&params, "file:///a"));
}

#[test]
fn a_request_about_a_task_names_it_in_a_header() {
    let stub = stateless_server();
    User::of(&stub.url, "").proxy().initialized().ask("tasks/get", json!({ "taskId": "t1" }));
    assert_eq!(stub.await_request("tasks/get").headers["mcp-name"], "t1");
}

#[test]
fn an_older_host_gets_structured_output_only_as_an_object() {
    let tool = |name, kind| json!({ "name": name, "outputSchema": { "type": kind } });
    let stub = serving(move |it| match it.is("tools/call") {
        true => it.answer(json!({ "content": [], "structuredContent": [1, 2] })),
        false => it.answer(json!({ "tools": [tool("list", "array"), tool("record", "object")] })),
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    assert_eq!(
        host.ask("tools/list", json!({}))["result"]["tools"],
        json!([{ "name": "list" }, tool("record", "object")])
    );
    let result = host.ask("tools/call", json!({ "name": "list" }))["result"].take();
    assert_eq!(result, json!({ "content": [{ "type": "text", "text": "[1,2]" }] }));
    assert!(user.run("call lab list").succeeds().contains("structuredContent"));
}

#[test]
fn a_call_that_needs_only_its_state_back_is_carried_on() {
    let stub = serving(|it| match it.request.body["params"]["requestState"].as_str() {
        None if it.is("tools/call") => it.answer(json!({ "resultType": "input_required", "requestState": "half" })),
        state => {
            let result = json!({ "after": state });
            it.answer(result)
        }
    });
    let answer = User::of(&stub.url, "").proxy().initialized().ask("tools/call", json!({ "name": "slow" }));
    assert_eq!((&answer["id"], &answer["result"]["after"]), (&json!(0), &json!("half")));
    let ids: Vec<_> =
        stub.seen().into_iter().filter(|it| it.method == "tools/call").map(|it| it.body["id"].clone()).collect();
    assert!(ids.len() == 2 && ids[0] != ids[1], "{ids:?}");
}

#[test]
fn an_older_host_is_told_of_changes() {
    let stub = serving(|mut it| {
        if !it.is("subscriptions/listen") {
            return it.answer(json!({ "capabilities": { "tools": { "listChanged": true } } }));
        }
        it.begin_events()?;
        it.event(&notification("notifications/subscriptions/acknowledged"))?;
        it.event(&json!({ "method": "asked", "params": it.request.body["params"]["notifications"] }))?;
        it.stall()
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    assert_eq!(host.receive()["params"], json!({ "toolsListChanged": true }));
    let lines = [host.ask("resources/subscribe", json!({ "uri": "a:b" })), host.receive()];
    let filter: Value = json!({ "toolsListChanged": true, "resourceSubscriptions": ["a:b"] });
    assert!(lines.iter().any(|line| line["params"] == filter), "{lines:?}");
}

#[test]
fn a_complaint_about_headers_that_are_right_repeats_nothing() {
    let stub = serving(|it| match it.is("tools/call") {
        true => it.reply("400 No", json!({ "error": { "code": -32020, "message": "mismatch" } })),
        false => it.answer(json!({ "tools": [{ "name": "pay" }] })),
    });
    User::of(&stub.url, "").run("call lab pay").fails_with("mismatch");
    assert_eq!(stub.count("tools/call"), 1);
}
