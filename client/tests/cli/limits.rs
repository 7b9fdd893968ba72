//! Servers that are slow, endless or huge.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::stub::{Exchange, Stub};
use crate::user::{User, request};

fn pour(mut it: Exchange, bytes: &[u8], pause: Duration) -> io::Result<()> {
    loop {
        it.socket.write_all(bytes)?;
        sleep(pause);
    }
}

#[test]
fn a_server_that_never_answers_or_trickles_runs_into_the_timeout() {
    const DRIP: Duration = Duration::from_millis(10);
    let scripts: [fn(Exchange) -> io::Result<()>; 4] = [
        Exchange::stall,
        |mut it| it.socket.write_all(b"HTTP/1.1 200 OK\r\nx: ").and_then(|()| pour(it, b"x", DRIP)),
        |mut it| it.begin("200 OK").and_then(|()| pour(it, b" ", DRIP)),
        |mut it| it.begin_events().and_then(|()| pour(it, b"data: {\"method\":\"n\"}\n\n", DRIP)),
    ];
    for script in scripts {
        User::of(&Stub::start(script).url, "timeout: 0.2")
            .run("call lab tool")
            .fails_with("no complete answer in 0.2 s");
    }
}

#[test]
fn an_endless_body_or_event_is_cut_off_at_the_limit() {
    let scripts: [fn(Exchange) -> io::Result<()>; 3] = [
        |mut it| it.begin("200 OK\r\ncontent-length: 999999999999").and_then(|()| it.stall()),
        |mut it| it.begin("200 OK").and_then(|()| pour(it, &[b' '; 1 << 16], Duration::ZERO)),
        |mut it| {
            it.begin_events().and_then(|()| it.socket.write_all(b"data: "))?;
            pour(it, &[b'x'; 1 << 16], Duration::ZERO)
        },
    ];
    for script in scripts {
        User::of(&Stub::start(script).url, "").run("test lab").fails_with("larger than the limit of 128 MiB");
    }
}

#[test]
fn endless_headers_are_cut_off() {
    let stub = Stub::start(|mut it| {
        it.socket.write_all(b"HTTP/1.1 200 OK\r\nx: ").and_then(|()| pour(it, &[b'x'; 4096], Duration::ZERO))
    });
    User::of(&stub.url, "").run("test lab").fails_with("too large");
    let stub = Stub::start(|it| it.reply(&format!("200 OK{}", "\r\nx: x".repeat(101)), ""));
    User::of(&stub.url, "").run("test lab").fails_with("too large");
}

#[test]
fn metadata_that_is_endless_or_redirects_for_ever_ends_the_login() {
    let login = |script: fn(Exchange) -> io::Result<()>| {
        let stub = Stub::start(move |it| if it.request.path == "/mcp" { it.reply("401 No", "") } else { script(it) });
        User::with_config("").run(&format!("login lab --url {} --no-browser", stub.url))
    };
    login(|mut it| it.begin("200 OK").and_then(|()| pour(it, &[b' '; 4096], Duration::ZERO)))
        .fails_with("limit of 1 MiB");
    login(|it| it.reply("302 Found\r\nlocation: /again", "")).fails_with("redirects more than 5 times");
    login(|it| it.reply("200 OK", format!("{{\"resource\":{}", "[".repeat(100_000)))).fails_with("not a JSON object");
}

#[test]
fn a_list_of_tools_that_never_ends_is_refused() {
    let stub = Stub::start(|it| match it.is("tools/list") {
        true => it.answer(json!({ "tools": [], "nextCursor": "more" })),
        false => it.serve_plainly(),
    });
    User::of(&stub.url, "").run("test lab").fails_with("more than 200 pages");
}

#[test]
fn a_redirect_is_followed_within_the_origin_only() {
    let elsewhere = Stub::start(Exchange::serve_plainly);
    let away = format!("307 Moved\r\nlocation: {}", elsewhere.url);
    let stub = Stub::start(move |it| match it.request.path.as_str() {
        "/mcp" => it.reply("307 Moved\r\nlocation: /mcp/", ""),
        _ if it.is("tools/call") => it.reply(&away, ""),
        _ => it.serve_plainly(),
    });
    let user = User::of(&stub.url, "");
    user.run("test lab").succeeds();
    user.run("call lab tool").fails_with(&format!("a redirect to {}", elsewhere.url));
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn a_result_of_50_megabytes_passes_through_the_proxy() {
    let answer = || format!(r#"{{"jsonrpc":"2.0","id":1,"result":"{}"}}"#, "x".repeat(50_000_000));
    let stub = Stub::start(move |mut it| match it.request.method.as_str() {
        "as-json" => it.reply("200 OK", answer()),
        "as-event" => it.begin_events().and_then(|()| write!(it.socket, "data: {}\n\n", answer())),
        _ => it.serve_plainly(),
    });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    for method in ["as-json", "as-event"] {
        host.send(request(1, method, json!({})));
        assert!(host.receive_line().trim_end() == answer(), "{method}");
    }
}

#[test]
fn a_hosts_line_past_the_limit_is_refused_and_the_next_is_served() {
    let stub = Stub::start(Exchange::serve_plainly);
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    host.send("x".repeat(129 << 20));
    assert!(host.receive()["error"]["message"].as_str().unwrap().contains("limit of 128 MiB"));
    assert!(host.ask("ping", json!({}))["result"].is_object());
}

#[test]
fn a_config_that_is_huge_deep_or_self_multiplying_is_refused() {
    User::with_config(&"#".repeat(9 << 20)).run("list").fails_with("limit of 8 MiB");
    User::with_config(&format!("a: {}{}", "[".repeat(500), "]".repeat(500))).run("list").fails_with("config.yaml");
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
    let bomb = format!("l0: &l0 x\n{}", (1..12).map(level).collect::<String>());
    User::with_config(&bomb).run("list").fails_with("config.yaml");
}

#[test]
fn an_endless_file_is_refused() {
    for (file, limit) in [(".env", "limit of 8 MiB"), ("mcp-tokens/lab.json", "limit of 4 MiB")] {
        let user = User::with_config("mcp_servers:\n  lab: {url: 'http://127.0.0.1:0/${NAME}', auth: oauth}\n");
        user.write(".env", "NAME=mcp");
        user.write(file, "");
        fs::remove_file(user.path(file)).and_then(|()| symlink("/dev/zero", user.path(file))).unwrap();
        user.run("token lab").fails_with(limit);
    }
}

#[test]
fn endless_arguments_are_refused() {
    let user = User::of("http://127.0.0.1:0/mcp", "");
    let output = user.command("call lab tool -").stdin(File::open("/dev/zero").unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("limit of 128 MiB"), "{output:?}");
}

#[test]
fn an_endless_paste_is_refused() {
    let user = User::of("http://127.0.0.1:0/mcp", "");
    let output = user.command("login lab --finish").stdin(File::open("/dev/zero").unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("limit of 64 KiB"), "{output:?}");
}

#[test]
fn only_five_issuers_of_a_list_are_tried() {
    static HIGHEST: AtomicUsize = AtomicUsize::new(0);
    let stub = Stub::start(|it| {
        let (path, origin) = (it.request.path.clone(), format!("http://{}", it.socket.local_addr()?));
        let issuers: Vec<_> = (1..=1000).map(|number| format!("{origin}/{number}")).collect();
        HIGHEST.fetch_max(path.split('/').flat_map(str::parse).max().unwrap_or(0), Ordering::Relaxed);
        match path.contains("oauth-protected-resource") {
            true => it.reply("200 OK", json!({"resource": origin, "authorization_servers": issuers}).to_string()),
            false => it.reply("404 No", ""),
        }
    });
    User::with_config("").run(&format!("login lab --url {} --no-browser", stub.url)).fails_with("HTTP 404");
    assert_eq!(HIGHEST.load(Ordering::Relaxed), 5);
}

#[test]
fn a_request_beyond_those_in_flight_is_refused() {
    let stub = Stub::start(|it| if it.is("tools/call") { it.stall() } else { it.serve_plainly() });
    let user = User::of(&stub.url, "");
    let mut host = user.proxy().initialized();
    (0..513).for_each(|id| host.send(request(id, "tools/call", json!({}))));
    assert!(host.receive_line().contains("more than 512 requests are in flight"));
}
