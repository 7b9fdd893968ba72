//! Servers that bend the transport's rules in ways that risk nothing, and ones that speak another transport.

use std::io::Write;

use serde_json::{Value, json};

use crate::stub::Stub;
use crate::user::User;

#[test]
fn an_answer_is_found_in_any_framing_and_gets_the_hosts_id() {
    for (media_type, frame) in [
        ("application/json", r#"{"id":"ID","result":1}"#),
        ("application/json", r#"{"id":ID.0,"result":1,"error":null}"#),
        ("application/json", "event: message\r\ndata: {\"id\":ID,\"result\":1}\r\n\r\n"),
        ("text/event-stream", r#"data: {"id":ID,"result":1}"#),
        ("text/event-stream", "{\n\"id\":ID,\n\"result\":1}"),
    ] {
        let stub = Stub::start(move |it| match it.is("tools/call") {
            true => {
                let body = frame.replace("ID", &it.id().to_string());
                it.reply(&format!("200 OK\r\ncontent-type: {media_type}"), body)
            }
            false => it.serve_plainly(),
        });
        let answer = User::of(&stub.url, "").proxy().initialized().ask("tools/call", json!({}));
        assert_eq!((&answer["id"], &answer["result"]), (&json!(0), &json!(1)), "{frame}");
    }
}

#[test]
fn an_answer_to_another_id_is_named() {
    let stub = Stub::start(|it| it.reply("200 OK", json!({ "id": 99, "result": {} })));
    User::of(&stub.url, "").run("test lab").fails_with("another id than 1");
}

#[test]
fn half_a_surrogate_pair_hides_no_tool_and_no_error() {
    let stub = Stub::start(|it| {
        let member = match it.request.method.as_str() {
            "tools/list" => r#""result":{"tools":[{"name":"\ud83d\ude00\\ud83d\ud83d"}]}"#,
            "tools/call" => r#""error":{"code":1,"message":"cut \ud83d"}"#,
            _ => return it.serve_plainly(),
        };
        let answer = format!(r#"{{"id":{},{member}}}"#, it.id());
        it.reply("200 OK", answer)
    });
    let user = User::of(&stub.url, "");
    assert!(user.run("test lab").succeeds().ends_with("😀\\ud83d\u{fffd}\n"));
    user.run("call lab tool").fails_with("cut \u{fffd}");
}

#[test]
fn an_empty_cursor_is_followed_unless_it_proves_to_mean_the_end() {
    let page = |name, cursor: Value| json!({ "tools": [{ "name": name }], "nextCursor": cursor });
    for (second, tools) in
        [(Some(page("b", Value::Null)), "2 tools"), (Some(page("a", json!(""))), "1 tool"), (None, "1 tool")]
    {
        let stub = Stub::start(move |it| match (it.request.body["params"].get("cursor"), second.clone()) {
            _ if !it.is("tools/list") => it.serve_plainly(),
            (None, _) => it.answer(page("a", json!(""))),
            (Some(_), Some(second)) => it.answer(second),
            (Some(_), None) => it.fail(200, Value::Null, "invalid cursor"),
        });
        assert!(User::of(&stub.url, "").run("test lab").succeeds().contains(tools));
        assert_eq!(stub.count("tools/list"), 2);
    }
}

#[test]
fn the_old_sse_transport_is_named() {
    for status in ["404 No", "405 No"] {
        let stub = Stub::start(move |mut it| match it.is("GET") {
            true => it.begin_events().and_then(|()| it.socket.write_all(b"event: endpoint\ndata: /messages\n\n")),
            false => it.reply(status, ""),
        });
        User::of(&stub.url, "").run("test lab").fails_with("old HTTP+SSE transport");
    }
}
