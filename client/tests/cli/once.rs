//! A tool runs at most once, and gets and gives exactly what was written.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::stub::Stub;
use crate::user::User;

#[test]
fn only_a_404_that_does_not_answer_the_call_repeats_it() {
    for status in [200, 400, 403, 404, 409, 410, 429, 500, 503] {
        for has_own_id in [true, false] {
            let stub = Stub::start(move |it| match it.is("tools/call") {
                true => {
                    let id = if has_own_id { it.id() } else { Value::Null };
                    it.fail(status, id, "session not found")
                }
                false => it.serve_plainly(),
            });
            User::of(&stub.url, "").run("call lab pay").fails_with("session not found");
            let is_proof = status == 404 && !has_own_id;
            assert_eq!(stub.count("tools/call"), if is_proof { 2 } else { 1 }, "{status}, {has_own_id}");
        }
    }
}

#[test]
fn an_answer_counts_however_it_is_framed() {
    for frame in
        [r#"data: {"id":ID,"error":{"code":1}}"#, r#"{"id":"ID","error":{"code":1}}"#, r#"[{"id":ID,"result":1}]"#]
    {
        let stub = Stub::start(move |it| match it.is("tools/call") {
            true => {
                let body = frame.replace("ID", &it.id().to_string());
                it.reply("404 No", body)
            }
            false => it.serve_plainly(),
        });
        User::of(&stub.url, "").run("call lab pay").fails_with("");
        assert_eq!(stub.count("tools/call"), 1, "{frame}");
    }
}

/// A peer stores another token each time that the server refuses one, so a repeat would need no issuer.
#[test]
fn a_401_repeats_the_call_only_if_it_comes_in_place_of_the_tool() {
    for (refusal, calls) in [("bare", 2), ("answer", 1), ("resumption", 1)] {
        let user = User::with_config("");
        let (tokens, refusals) = (user.path("mcp-tokens/lab.json"), AtomicUsize::new(0));
        let stub = Stub::start(move |mut it| {
            if it.is("tools/call") && refusal == "resumption" {
                return it.begin_events().and_then(|()| it.socket.write_all(b"id: 1\nretry: 1\ndata:\n\n"));
            }
            if !it.is("tools/call") && !it.request.headers.contains_key("last-event-id") {
                return it.serve_plainly();
            }
            if refusals.fetch_add(1, Ordering::SeqCst) > 0 {
                return it.fail(403, Value::Null, "enough");
            }
            std::fs::write(&tokens, r#"{"access_token": "second"}"#)?;
            let id = if refusal == "answer" { it.id() } else { Value::Null };
            it.fail(401, id, "no")
        });
        user.write("config.yaml", &format!("mcp_servers: {{lab: {{url: '{}'}}}}", stub.url));
        user.write("mcp-tokens/lab.json", r#"{"access_token": "first"}"#);
        user.run("call lab pay").fails_with(if refusal == "answer" { "not sent again" } else { "enough" });
        assert_eq!(stub.count("tools/call"), calls, "{refusal}");
    }
}

#[test]
fn a_refusal_whose_body_is_cut_short_proves_nothing() {
    for status in [401, 404] {
        let user = User::with_config("");
        let tokens = user.path("mcp-tokens/lab.json");
        let stub = Stub::start(move |mut it| {
            if !it.is("tools/call") {
                return it.serve_plainly();
            }
            std::fs::write(&tokens, r#"{"access_token": "second"}"#)?;
            it.begin(&format!("{status} No\r\ncontent-length: 99"))?;
            it.socket.write_all(br#"{"error":{"code":1},"id":"#)
        });
        user.write("config.yaml", &format!("mcp_servers: {{lab: {{url: '{}'}}}}", stub.url));
        user.write("mcp-tokens/lab.json", r#"{"access_token": "first"}"#);
        user.run("call lab pay").fails_with(&format!("HTTP {status}"));
        assert_eq!(stub.count("tools/call"), 1, "{status}");
    }
}

#[test]
fn a_call_that_times_out_is_cancelled_at_the_server() {
    let stub = Stub::start(|it| if it.is("tools/call") { it.stall() } else { it.serve_plainly() });
    User::of(&stub.url, "timeout: 3").run("call lab slow").fails_with("no complete answer");
    let id = stub.await_request("tools/call").body["id"].take();
    assert_eq!(stub.await_request("notifications/cancelled").body["params"]["requestId"], id);
}

#[test]
fn numbers_and_odd_strings_pass_through_call() {
    const ODD: &str =
        r#"{"wei":100000000000000000001,"price":1.10,"far":1e999,"cut":"\ud83d","quote":"\\\"","no":{},"all":[1,[]]}"#;
    // The stub cannot parse such a request.
    let stub = Stub::start(|it| match it.request.text.contains(ODD) {
        true => it.reply("200 OK", format!(r#"{{"id":1,"result":{ODD}}}"#)),
        false => it.serve_plainly(),
    });
    let printed = User::of(&stub.url, "").run(&format!("call lab pay '{ODD}'")).succeeds();
    assert_eq!(printed.replace([' ', '\n'], ""), ODD);
}

#[test]
fn a_result_is_laid_out_for_a_terminal_that_it_cannot_steer() {
    let result = json!({ "a": [1, { "b": null }, [], {}], "é": "\u{1b}\u{9b}x" });
    let expected = format!("{result:#}\n").replace('\u{9b}', "\\u009b");
    let stub = Stub::start(move |it| if it.is("tools/call") { it.answer(result.clone()) } else { it.serve_plainly() });
    assert_eq!(User::of(&stub.url, "").run("call lab tool").succeeds(), expected);
}

#[test]
fn a_result_of_many_small_values_fits_in_memory() {
    let stub = Stub::start(|it| match it.is("tools/call") {
        true => {
            let answer = format!(r#"{{"id":{},"result":[{}0]}}"#, it.id(), "0,".repeat(8 << 20));
            it.reply("200 OK", answer)
        }
        false => it.serve_plainly(),
    });
    assert_eq!(User::of(&stub.url, "").run("call lab tool").succeeds().matches('0').count(), (8 << 20) + 1);
}
