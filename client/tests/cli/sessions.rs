//! Sessions that end, and streams that break.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::stub::{Exchange, Stub};
use crate::user::{User, notification};

/// A server that numbers its sessions, and gives `ended` the requests of those that the returned function has ended.
fn forgetful(ended: impl Fn(Exchange) -> io::Result<()> + Send + Sync + 'static) -> (Stub, impl Fn()) {
    let current = Arc::new(AtomicUsize::new(0));
    let number = current.clone();
    let stub = Stub::start(move |it| {
        let session = number.load(Ordering::SeqCst).to_string();
        if it.is("initialize") {
            let welcome = it.success(json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } }));
            return it.reply(&format!("200 OK\r\nmcp-session-id: {session}"), welcome);
        }
        if it.request.headers["mcp-session-id"] == session { it.serve_plainly() } else { ended(it) }
    });
    (stub, move || _ = current.fetch_add(1, Ordering::SeqCst))
}

#[test]
fn however_a_session_ends_the_next_call_works() {
    for status in [200, 400, 403, 404, 410, 500] {
        let (stub, end_session) = forgetful(move |it| {
            let id = it.id();
            it.fail(status, id, "no")
        });
        let user = User::of(&stub.url, "");
        let mut host = user.proxy().initialized();
        end_session();
        assert!(host.ask("tools/call", json!({}))["error"].is_object(), "{status}");
        assert!(host.ask("tools/call", json!({}))["result"].is_object(), "{status}");
        assert_eq!(stub.count("tools/call"), 2, "{status}");
    }
}

#[test]
fn a_session_whose_stream_has_ended_is_tried_before_the_next_call() {
    let stub = Stub::start(|mut it| match it.is("GET") {
        true => it.begin_events().and_then(|()| it.socket.write_all(b"retry: 1\ndata:\n\n")),
        false => it.serve_plainly(),
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    // The second shows that the proxy has seen the end of the first.
    (0..2).for_each(|_| drop(stub.await_request("GET")));
    host.ask("tools/call", json!({}));
    assert_eq!(stub.seen().into_iter().find(|it| it.method != "GET").unwrap().method, "ping");
}

#[test]
fn a_tools_failure_ends_no_session() {
    let stub =
        Stub::start(
            |it| if it.is("tools/call") { it.fail(400, Value::Null, "bad session") } else { it.serve_plainly() },
        );
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    (0..3).for_each(|_| drop(host.ask("tools/call", json!({}))));
    assert_eq!(stub.count("initialize"), 1);
}

#[test]
fn a_new_session_gets_the_subscriptions_and_the_host_hears_of_it() {
    let (stub, end_session) = forgetful(|it| it.reply("400 No", ""));
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    host.ask("logging/setLevel", json!({ "level": "debug" }));
    for (method, uri) in [("subscribe", "a:kept"), ("subscribe", "a:gone"), ("unsubscribe", "a:gone")] {
        host.ask(&format!("resources/{method}"), json!({ "uri": uri }));
    }
    host.ask("tools/list", json!({}));
    end_session();
    assert_eq!(host.ask("ping", json!({})), notification("notifications/tools/list_changed"));
    assert!(host.receive()["result"].is_object());
    let in_new_session =
        stub.seen().into_iter().filter(|it| it.headers.get("mcp-session-id").is_some_and(|id| id == "1"));
    let restored: Vec<_> =
        in_new_session.filter(|it| it.body["id"].is_string()).map(|it| it.body["params"].clone()).collect();
    assert_eq!(restored, [json!({ "level": "debug" }), json!({ "uri": "a:kept" })]);
}

#[test]
fn a_resumption_that_fails_for_a_moment_loses_no_result() {
    let resumptions = AtomicUsize::new(0);
    let stub = Stub::start(move |mut it| {
        if it.is("tools/call") {
            return it
                .begin_events()
                .and_then(|()| it.socket.write_all(b"id: e1\nretry: 1\ndata:\n\nid: e2\ndata: {\"cut"));
        }
        if !it.is("GET") {
            return it.serve_plainly();
        }
        match resumptions.fetch_add(1, Ordering::SeqCst) {
            0 => it.reply("503 Busy", ""),
            1 => Ok(()),
            _ => it
                .begin_events()
                .and_then(|()| it.event(&json!({ "id": 1, "result": it.request.headers["last-event-id"] }))),
        }
    });
    assert_eq!(User::of(&stub.url, "timeout: 60").run("call lab tool").succeeds(), "\"e1\"\n");
    assert_eq!(stub.count("tools/call"), 1);
}

#[test]
fn a_stream_that_has_worked_is_reopened_ever_more_slowly_and_without_a_stale_id() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let opened = times.clone();
    let stub = Stub::start(move |mut it| {
        if !it.is("GET") {
            return it.serve_plainly();
        }
        opened.lock().unwrap().push(Instant::now());
        let count = opened.lock().unwrap().len();
        match count {
            1 => it.begin_events().and_then(|()| it.socket.write_all(b"id: e1\nretry: 150\ndata:\n\n")),
            2 => it.reply("503 Busy", ""),
            _ if count == 4 || it.request.headers.contains_key("last-event-id") => it.reply("400 No", ""),
            _ => it.begin_events().and_then(|()| it.event(&notification("back"))).and_then(|()| it.stall()),
        }
    });
    let user = User::of(&stub.url, "");
    assert_eq!(user.proxy().initialized().receive(), notification("back"));
    let pauses: Vec<_> = times.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]).collect();
    let shortest = [150, 300, 600, 1200].map(Duration::from_millis);
    assert!(pauses.len() == 4 && pauses.iter().zip(shortest).all(|(pause, least)| *pause >= least), "{pauses:?}");
}
