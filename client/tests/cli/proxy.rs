//! The proxy between a host and a server that needs no login.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use serde_json::{Value, json};

use crate::stub::{Exchange, Stub};
use crate::user::{User, notification, request};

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
        (0..30).map(|_| host.ask("tools/call", json!({}))["error"]["message"].to_string()).collect();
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

#[test]
fn a_change_of_settings_spoils_no_call_in_flight() {
    let (answered, answers) = mpsc::channel();
    let answers = Mutex::new(answers);
    let stub = Stub::start(move |mut it| {
        if it.is("tools/call") {
            it.begin_events()?;
            it.event(&request(7, "elicitation/create", json!({})))?;
            return it.event(&it.success(answers.lock().unwrap().recv().unwrap()));
        }
        it.request.body.get("result").inspect(|_| answered.send(json!(it.request.headers["key"])).unwrap());
        it.serve_plainly()
    });
    let user = User::of(&stub.url, "headers: {Key: '${KEY}'}");
    for is_noticed_first in [true, false] {
        user.write(".env", "KEY=old");
        let mut host = user.proxy().initialized();
        assert_eq!(host.ask("tools/call", json!({}))["id"], 7);
        user.write(".env", "KEY=newer");
        if is_noticed_first {
            host.send(request(1, "ping", json!({})));
            assert_eq!(host.receive()["id"], 1);
        }
        host.send(json!({ "jsonrpc": "2.0", "id": 7, "result": {} }));
        assert_eq!(host.receive()["result"], "old");
        assert_eq!(stub.await_request("DELETE").headers["key"], "old");
    }
}

#[test]
fn a_burst_arrives_whole_and_in_order() {
    let stub = Stub::start(Exchange::serve_plainly);
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    (0..700).for_each(|n| host.send(json!({ "jsonrpc": "2.0", "method": "note", "params": { "n": n } })));
    host.hang_up();
    let notes: Vec<_> = stub.seen().iter().filter_map(|it| it.body["params"]["n"].as_u64()).collect();
    assert_eq!(notes, Vec::from_iter(0..700));
}

#[test]
fn requests_arrive_in_order() {
    let stub = Stub::start(|it| if it.is("tools/call") { it.stall() } else { it.serve_plainly() });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    (0..20).for_each(|id| host.send(request(id, "tools/call", json!({}))));
    let mut calls: Vec<_> = (0..20).map(|_| stub.await_request("tools/call")).collect();
    calls.sort_by_key(|call| call.connection);
    assert_eq!(calls.iter().map(|call| call.body["id"].as_u64().unwrap()).collect::<Vec<_>>(), Vec::from_iter(0..20));
}

#[test]
fn a_host_that_does_not_read_is_held_back_and_loses_nothing() {
    const CALLS: u64 = 1500;
    let stub = Stub::start(|it| match it.is("tools/call") {
        true => it.answer(json!("x".repeat(10_000))),
        false => it.serve_plainly(),
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    let (mut input, padding) = (host.take_input(), "y".repeat(10_000));
    let feeder = thread::spawn(move || {
        (0..CALLS).for_each(|id| writeln!(input, "{}", request(id, "tools/call", json!({ "p": padding }))).unwrap());
    });
    (0..512).for_each(|_| drop(stub.await_request("tools/call")));
    sleep(Duration::from_millis(500));
    assert!(!feeder.is_finished() && stub.count("tools/call") < 100);
    assert_eq!((0..CALLS).filter(|_| host.receive()["result"].is_string()).count() as u64, CALLS);
}

#[test]
fn the_proxy_ends_with_its_input_and_cancels_what_is_left() {
    let stub = Stub::start(|it| match it.request.method.as_str() {
        "tools/call" | "subscriptions/listen" => it.stall(),
        _ => it.serve_plainly(),
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    host.send(request(
        1,
        "subscriptions/listen",
        json!({ "_meta": { "io.modelcontextprotocol/protocolVersion": "2026-07-28" } }),
    ));
    host.send(request(2, "tools/call", json!({})));
    let rest: Value = serde_json::from_str(&host.hang_up()).unwrap();
    assert!(rest["id"] == 2 && rest["error"].is_object(), "{rest}");
    assert_eq!(stub.await_request("notifications/cancelled").body["params"]["requestId"], 2);
    stub.await_request("DELETE");
}

#[test]
fn a_limit_on_the_rate_reaches_the_host_with_its_wait() {
    let stub = Stub::start(|it| match it.is("tools/call") {
        true => it.reply("429 Slow\r\nretry-after: 37", ""),
        false => it.serve_plainly(),
    });
    let answer = User::of(&stub.url, "").proxy().initialized().ask("tools/call", json!({}));
    assert!(answer["error"]["message"].as_str().unwrap().ends_with("asks to wait for 37 s"), "{answer}");
}

#[test]
fn a_log_that_nobody_reads_stops_nothing() {
    let user = User::with_config("mcp_servers: {lab: {url: 'http://127.0.0.1:0/mcp', auth: oauth}}");
    let mut host = user.proxy();
    for _ in 0..2000 {
        assert_eq!(host.ask("tools/call", json!({}))["error"]["code"], 401);
    }
    host.hang_up();
}
