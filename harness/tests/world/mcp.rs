use crate::probe::{Probe, Seen};

const META: &str = concat!(
    r#"_meta={"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#,
    "&@mcp-protocol-version=2026-07-28",
);

#[test]
fn a_handshake_settles_on_a_shared_revision() {
    for (spoken, asked, agreed) in [
        ("2025-11-25", "2025-03-26", "2025-03-26"),
        ("2025-11-25", "2099-01-01", "2025-11-25"),
        ("2025-06-18", "2025-11-25", "2025-06-18"),
        ("2025-03-26", "2025-11-25", "2025-03-26"),
    ] {
        let seen = Probe::new(&format!("mcp.revision = '{spoken}'"))
            .play(&format!("login, mcp initialize?protocolVersion={asked}"));
        assert_eq!(seen.json["result"]["protocolVersion"], agreed);
    }
}

#[test]
fn a_session_is_needed_and_can_end() {
    let mut probe = Probe::new("");
    probe.expect("login, mcp tools/list", &["HTTP 400"]);
    assert!(probe.expect("call?name=echo&arguments={\"text\":\"hi\"}", &[r#""text":"hi""#]).reply.served);
    probe.expect("mcp tools/list?@accept=application/json", &["HTTP 406"]);
    probe.expect("stream", &["HTTP 405"]);
    probe.expect("withdraw session, mcp tools/list", &["HTTP 404"]);
    Probe::new("mcp.sessions = 'none'").expect("login, mcp tools/list", &["whoami"]);
}

#[test]
fn a_stateless_request_must_mirror_its_body_in_headers() {
    let mut probe = Probe::new("mcp.revision = '2026-07-28'");
    let call = format!("mcp tools/call?{META}&@mcp-method=tools/call");
    probe.expect("login, mcp initialize", &["HTTP 400", "-32022", r#""supported":["2026-07-28"]"#]);
    probe.expect("mcp tools/list", &["HTTP 400", "-32602"]);
    probe.expect(&call, &["HTTP 400", "-32020"]);
    probe.expect(&format!("{call}&@mcp-name=whoami"), &["AT1@A", r#""resultType":"complete""#]);
    let echo = format!(r#"{call}&@mcp-name=echo&name=echo&arguments={{"region":"é"}}"#);
    probe.expect(&echo, &["-32020"]);
    probe.expect(&format!("{echo}&@mcp-param-region=%3D%3Fbase64%3Fw6k%3D%3F%3D"), &["HTTP 200"]);
    probe.expect(&format!("mcp nothing?{META}&@mcp-method=nothing"), &["HTTP 404", "-32601"]);
}

#[test]
fn an_older_server_refuses_a_stateless_request_in_its_own_words() {
    let discover = format!("login, mcp server/discover?{META}&@mcp-method=server/discover");
    Probe::new("").expect(&discover, &["HTTP 400", "!-3202"]);
    let mut both = Probe::new("mcp = { revision = '2026-07-28', oldest-revision = '2025-11-25' }");
    both.expect(&discover, &[r#""supportedVersions":["2026-07-28","2025-11-25"]"#]);
    both.expect("call", &["AT1@A"]);
}

#[test]
fn an_answer_can_be_a_noisy_stream_that_stays_open() {
    let mut probe = Probe::new("mcp = { answer = 'sse-left-open', stream = 'noisy-crlf' }");
    let seen = probe.expect("login, call", &["text/event-stream", "id: 1\r\ndata:\r\n\r\n", "notifications/message"]);
    assert!(seen.keep_open && seen.reply.served);
    assert_eq!(seen.reply.json["result"]["content"][0]["text"], "AT1@A");
}

#[test]
fn a_tool_that_needs_more_names_the_scopes_to_ask_for() {
    let mut probe = Probe::new("");
    probe.expect("login, call?name=write", &["HTTP 403", r#"error="insufficient_scope", scope="mcp:read mcp:write""#]);
    probe.expect("login?scope=mcp:read+mcp:write, call?name=write", &["AT2@A"]);
    probe.expect("refresh?scope=mcp:read, call?name=write", &["HTTP 403"]);
    probe.expect("refresh, call?name=write", &["AT4@A"]);
}

#[test]
fn an_open_method_is_not_a_call_that_has_arrived() {
    let mut probe = Probe::new("mcp.open = ['initialize', 'tools/list']");
    assert!(!probe.expect("mcp initialize, mcp tools/list", &["whoami"]).reply.served);
    probe.expect("mcp tools/call", &["HTTP 401"]);
}

#[test]
fn a_page_of_a_foreign_origin_is_forbidden() {
    let mut probe = Probe::new("");
    probe.expect("login, mcp initialize?@origin=https://evil.test", &["HTTP 403", "!www-authenticate"]);
    probe.expect("mcp initialize?@origin=http://localhost:6274", &["HTTP 200"]);
    probe.expect("mcp initialize?@origin=http://mcp.test", &["HTTP 200"]);
}

#[test]
fn the_stateless_revision_has_no_ping_or_handshake_and_checks_its_header_first() {
    let mut probe = Probe::new("mcp.revision = '2026-07-28'");
    probe.play("login");
    for method in ["ping", "initialize"] {
        probe.expect(&format!("mcp {method}?{META}&@mcp-method={method}"), &["HTTP 404", "-32601"]);
    }
    let later = META.replacen("2026-07-28", "2099-01-01", 1);
    probe.expect(&format!("mcp tools/list?{later}&@mcp-method=tools/list"), &["HTTP 400", "-32020"]);
    let later = META.replace("2026-07-28", "2099-01-01");
    probe.expect(&format!("mcp tools/list?{later}&@mcp-method=tools/list"), &["HTTP 400", "-32022"]);
}

#[test]
fn a_stream_that_ends_early_gives_its_response_once_to_its_own_session() {
    let mut probe = Probe::new("mcp.answer = 'sse-resumed'");
    let resume = |seen: &Seen| {
        format!("stream?@last-event-id={}", seen.wire.split_once("\nid: ").unwrap().1.lines().next().unwrap())
    };
    let first = probe.expect("login, call", &["text/event-stream", "retry: 100", "!result"]);
    assert!(first.reply.ran_tool && !first.reply.served);
    let second = probe.play("call");
    probe.expect(&resume(&first), &["HTTP 405"]);
    let resumed = probe.expect(&resume(&second), &["text/event-stream", "AT1@A"]);
    assert!(resumed.reply.served && !resumed.reply.ran_tool);
    probe.expect(&resume(&second), &["HTTP 405"]);
}

#[test]
fn only_a_case_strict_server_minds_how_bearer_is_spelt() {
    for (strict, status) in [(false, "HTTP 200"), (true, "HTTP 401")] {
        let mut probe = Probe::new(&format!("mcp.case-strict-bearer = {strict}"));
        probe.expect("login, call", &["HTTP 200"]);
        probe.expect(&format!("mcp initialize?@authorization=bearer+{}", probe.get("access_token")), &[status]);
    }
}
