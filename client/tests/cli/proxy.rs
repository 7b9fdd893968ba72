//! The proxy between a host and a server that needs no login.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::stub::{Exchange, Stub};
use crate::user::{User, request};

fn notification(method: &str) -> Value {
    json!({ "jsonrpc": "2.0", "method": method })
}

#[test]
fn answers_pass_byte_for_byte() {
    const ANSWER: &str =
        r#"{"id":1,"jsonrpc":"2.0","novel":true,"result":{"big":123456789012345678901234567890,"f":1.10}}"#;
    let stub = Stub::start(|it| if it.is("odd") { it.reply("200 OK", ANSWER) } else { it.serve_plainly() });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    host.send(request(1, "odd", json!({})));
    assert_eq!(host.hang_up(), format!("{ANSWER}\n"));
    assert_eq!(stub.await_request("DELETE").headers["mcp-session-id"], "s1");
}

#[test]
fn a_server_can_ask_the_host_in_the_middle_of_a_call() {
    let (answered, answers) = mpsc::channel();
    let answers = Mutex::new(answers);
    let stub = Stub::start(move |mut it| {
        if it.is("tools/call") {
            it.begin_events()?;
            it.event(&notification("notifications/progress"))?;
            it.event(&request(0, "roots/list", json!({})))?;
            return it.event(&it.success(answers.lock().unwrap().recv().unwrap()));
        }
        it.request.body.get("result").inspect(|result| answered.send((*result).clone()).unwrap());
        it.serve_plainly()
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    assert_eq!(host.ask("tools/call", json!({}))["method"], "notifications/progress");
    assert_eq!(host.receive()["method"], "roots/list");
    host.send(json!({ "jsonrpc": "2.0", "id": 0, "result": { "roots": [] } }));
    assert_eq!(host.receive()["result"], json!({ "roots": [] }));
}

#[test]
fn the_servers_own_stream_reaches_the_host_and_is_resumed() {
    let stub = Stub::start(|mut it| {
        if !it.is("GET") {
            return it.serve_plainly();
        }
        it.begin_events()?;
        match it.request.headers.get("last-event-id").cloned() {
            None => write!(it.socket, "id: e1\nretry: 1\ndata: {}\n\n", notification("first")),
            Some(id) => it.event(&notification(&format!("after {id}"))).and_then(|()| it.stall()),
        }
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    assert_eq!([host.receive(), host.receive()], [notification("first"), notification("after e1")]);
}

#[test]
fn a_call_whose_stream_is_closed_early_is_resumed_and_not_repeated() {
    let stub = Stub::start(|mut it| {
        if it.is("tools/call") {
            it.begin_events()?;
            it.socket.write_all(b"id: e1\nretry: 1\ndata:\n\n")
        } else if it.request.headers.contains_key("last-event-id") {
            it.begin_events()?;
            it.event(&json!({ "jsonrpc": "2.0", "id": 0, "result": "late" }))
        } else {
            it.serve_plainly()
        }
    });
    let user = User::of(&stub.url, "");
    assert_eq!(user.proxy().initialized().ask("tools/call", json!({}))["result"], "late");
    assert_eq!(stub.seen().iter().filter(|request| request.method == "tools/call").count(), 1);
}

#[test]
fn calls_run_concurrently_and_a_batch_is_answered_as_one() {
    let all_arrived = Barrier::new(8);
    let stub = Stub::start(move |it| {
        if it.is("tools/call") {
            all_arrived.wait();
        }
        it.serve_plainly()
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    (0..8).for_each(|id| host.send(request(id, "tools/call", json!({}))));
    let mut ids: Vec<_> = (0..8).map(|_| host.receive()["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..8));

    host.send(json!([request(8, "ping", json!({})), notification("n"), request(9, "ping", json!({}))]));
    let batch = host.receive();
    assert_eq!([&batch[0]["id"], &batch[1]["id"], &batch[2]], [&json!(8), &json!(9), &Value::Null]);
}

#[test]
fn an_ended_session_is_reopened_with_the_hosts_own_greeting() {
    let has_ended = AtomicBool::new(false);
    let stub = Stub::start(move |it| match it.is("tools/call") && !has_ended.swap(true, Ordering::SeqCst) {
        true => it.reply("404 Gone", ""),
        false => it.serve_plainly(),
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy();
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": { "sampling": {} } });
    host.ask("initialize", hello.clone());
    assert!(host.ask("tools/call", json!({}))["result"].is_object());
    let seen = stub.seen();
    let methods: Vec<_> = seen.iter().map(|request| request.method.as_str()).collect();
    assert_eq!(methods, ["initialize", "notifications/initialized", "tools/call"].repeat(2));
    assert!(seen[3].body["params"] == hello && !seen[3].headers.contains_key("mcp-session-id"));
}

#[test]
fn a_cancelled_call_is_dropped_and_gets_no_answer() {
    let stub = Stub::start(|it| if it.is("tools/call") { it.stall() } else { it.serve_plainly() });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    host.send(request(5, "tools/call", json!({})));
    stub.await_request("tools/call");
    host.send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 5 } }));
    stub.await_request("notifications/cancelled");
    assert_eq!(host.hang_up(), "");
}

#[test]
fn a_failing_server_is_spared_and_used_again_once_it_is_well() {
    let is_down = Arc::new(AtomicBool::new(true));
    let down = is_down.clone();
    let stub =
        Stub::start(move |it| if down.load(Ordering::SeqCst) { it.reply("503 Down", "") } else { it.serve_plainly() });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy();
    let complaints: Vec<_> =
        (0..30).map(|_| host.ask("initialize", json!({}))["error"]["message"].to_string()).collect();
    assert!(complaints[0].contains("HTTP 503") && !complaints.concat().contains("mcp-grant login"));
    assert_eq!(stub.seen().len(), complaints.iter().filter(|it| !it.contains("left alone")).count());
    assert!(complaints.concat().contains("left alone"));

    is_down.store(false, Ordering::SeqCst);
    while host.ask("tools/call", json!({})).get("error").is_some() {
        sleep(Duration::from_millis(50));
    }
}

#[test]
fn garbage_from_the_host_is_answered_and_survived() {
    let stub = Stub::start(Exchange::serve_plainly);
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    for garbage in ["hello", "[]", "{}", "[1]", &"[".repeat(100_000)] {
        host.send(garbage);
        assert_eq!(host.receive()["error"]["code"], -32700);
    }
    host.send(format!("\r\n\u{feff}{}\r", request(3, "ping", json!({}))));
    assert_eq!(host.receive()["id"], 3);
}

#[test]
fn a_running_proxy_follows_the_configuration() {
    let (old, new) = (Stub::start(Exchange::serve_plainly), Stub::start(Exchange::serve_plainly));
    let user = User::of(&old.url, "");
    let mut host = user.proxy().initialized();
    user.run("disable lab").succeeds();
    assert!(host.ask("ping", json!({}))["error"]["message"].as_str().unwrap().contains("mcp-grant enable lab"));
    user.write("config.yaml", &User::of(&new.url, "").read("config.yaml"));
    assert!(host.ask("ping", json!({}))["result"].is_object());
    user.write("config.yaml", "mcp_servers: [half-typed");
    assert!(host.ask("ping", json!({}))["result"].is_object());
    assert_eq!([&old, &new].map(|stub| stub.seen().iter().filter(|it| it.method == "ping").count()), [0, 2]);
}

/// A server of revision 2026-07-28 alone, with one good tool and one whose header mark is not valid.
fn stateless_server() -> Stub {
    Stub::start(|it| {
        let tool = |name, kind| {
            let place = json!({ "properties": { "city": { "type": kind, "x-mcp-header": "City" } } });
            json!({ "name": name, "inputSchema": { "properties": { "place": place } } })
        };
        match it.request.method.as_str() {
            "initialize" => {
                it.reply("400 No", json!({ "error": { "code": -32022, "data": { "supported": ["2026-07-28"] } } }))
            }
            "tools/list" => it.answer(json!({ "tools": [tool("good", "string"), tool("bad", "number")] })),
            _ => it.answer(json!({ "capabilities": { "tools": {} } })),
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
