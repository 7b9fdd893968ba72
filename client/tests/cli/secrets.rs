//! Whatever came from a variable or goes in a header is not shown, even if the server echoes it.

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
fn a_command_to_paste_is_left_whole() {
    let user =
        User::with_config("mcp_servers: {lab: {url: 'http://127.0.0.1:1', auth: oauth, headers: {X-App: mcp-grant}}}");
    assert!(user.run("token lab").err.contains("Run: mcp-grant login lab"));
}
