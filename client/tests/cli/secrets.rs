//! Whatever came from a variable or goes in a header is not shown, even if the server echoes it.

use std::io::{self, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::stub::Stub;
use crate::user::User;

/// All that each command prints about the server `lab`, of which none may hold the secret.
#[track_caller]
fn assert_hidden(user: &User, secret: &str) -> String {
    let commands = ["list", "list --json", "test lab -v", "doctor lab -v", "call lab t -v", "login lab -v"];
    let mut said = commands.map(|line| user.run(line)).map(|ran| ran.out + &ran.err).join("\n");
    let mut host = user.proxy();
    said += &host.ask("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} })).to_string();
    said += &host.ask("tools/call", json!({ "name": "t" })).to_string();
    assert!(!said.contains(secret) && said.contains("[secret]"), "{said}");
    said
}

fn echoing_server() -> Stub {
    Stub::start(|exchange| {
        let headers =
            ["x-tenant", "cookie"].map(|name| exchange.request.headers.get(name).cloned().unwrap_or_default());
        let last_member = headers[1].rsplit('=').next().unwrap();
        let words = format!("no route {} for {} {last_member}", exchange.request.path, headers[0]);
        exchange.reply("500 No", json!({ "message": words }))
    })
}

#[test]
fn a_key_in_the_url_is_not_shown() {
    let stub = echoing_server();
    let whole = format!("{}/plainwords", stub.url);
    let urls = [
        (format!("{}/${{KEY}}/x", stub.url), "plainwords", "plainwords"),
        (format!("{}/${{KEY}}", stub.url), "plain words/é", "words"),
        (format!("{}?key=plainwords", stub.url), "", "plainwords"),
        (format!("{}/k3y0123456789abcdef", stub.url), "", "k3y0123456789abcdef"),
        ("${KEY}".to_owned(), &whole, "plainwords"),
    ];
    for (url, variable, secret) in urls {
        let user = User::with_config(&format!("mcp_servers: {{lab: {{url: '{url}'}}}}"));
        user.write(".env", &format!("KEY={variable}\n"));
        assert!(assert_hidden(&user, secret).contains("http://127.0.0.1:"));
    }
}

#[test]
fn an_echoed_header_is_not_shown_whatever_its_name() {
    let stub = echoing_server();
    for headers in ["X-Tenant: plainwords", "Cookie: 'a=1; b=plainwords'"] {
        assert_hidden(&User::of(&stub.url, &format!("headers: {{{headers}}}")), "plainwords");
    }
}

#[test]
fn a_host_gets_no_secret_in_a_tools_failure_or_a_log_message() {
    let stub = Stub::start(|mut it| {
        if !it.is("tools/call") {
            return it.serve_plainly();
        }
        let words = format!("key {}", it.request.headers["x-key"]);
        let result = it.success(json!({ "content": words, "isError": it.request.body["params"]["name"] == "bad" }));
        it.begin_events()?;
        it.event(&json!({ "method": "notifications/message", "params": { "data": words } }))?;
        it.event(&result)
    });
    let user = User::of(&stub.url, "headers: {X-Key: plainwords}");
    let mut host = user.proxy().initialized();
    for (tool, content) in [("bad", "key [secret]"), ("good", "key plainwords")] {
        assert_eq!(host.ask("tools/call", json!({ "name": tool }))["params"]["data"], "key [secret]");
        assert_eq!(host.receive()["result"]["content"], content);
    }
}

#[test]
fn a_login_link_that_would_hold_a_key_reaches_a_host_as_a_redirect() {
    let stub = Stub::start(|it| match it.request.path.as_str() {
        "/.well-known/oauth-authorization-server" => {
            let issuer = format!("http://{}", it.request.headers["host"]);
            let (authorize, token) = (format!("{issuer}/authorize"), format!("{issuer}/token"));
            it.reply(
                "200 OK",
                json!({ "issuer": issuer, "authorization_endpoint": authorize, "token_endpoint": token }),
            )
        }
        path if path.starts_with("/mcp") => it.reply("401 No", ""),
        _ => it.reply("404 No", ""),
    });
    let entry = format!("{{url: '{}/${{KEY}}', auth: oauth, oauth: {{client_id: c}}}}", stub.url);
    let user = User::with_config(&format!("mcp_servers: {{lab: {entry}}}"));
    user.write(".env", "KEY=plainwords");
    let mut host = user.proxy().initialized();
    let answer = host.ask("tools/call", json!({ "name": "mcp_grant_login" }));
    let text = answer["result"]["content"][0]["text"].as_str().unwrap();
    assert!(!text.contains("plainwords"), "{text}");

    let link = text.split_whitespace().find_map(|word| word.strip_prefix("http://")).expect(text);
    let (address, path) = link.split_once('/').unwrap();
    let visit = |path: &str| {
        let mut socket = TcpStream::connect(address).unwrap();
        write!(socket, "GET /{path} HTTP/1.1\r\nhost: {address}\r\n\r\n").unwrap();
        io::read_to_string(socket).unwrap()
    };
    assert!(visit("login/guess").starts_with("HTTP/1.1 404"));
    let redirect = visit(path);
    assert!(redirect.starts_with("HTTP/1.1 303") && redirect.contains("mcp%2Fplainwords"), "{redirect}");
    assert!(user.run("login lab --detach").err.contains("show it to nobody"));
}

#[test]
fn a_command_to_paste_is_left_whole() {
    let user =
        User::with_config("mcp_servers: {lab: {url: 'http://127.0.0.1:1', auth: oauth, headers: {X-App: mcp-grant}}}");
    assert!(user.run("token lab").err.contains("Run: mcp-grant login lab"));
}
