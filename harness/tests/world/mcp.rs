use crate::probe::Probe;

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
