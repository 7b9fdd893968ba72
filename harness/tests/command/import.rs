//! `grantlab import`. The browser tests have a file that Chromium recorded.

use serde_json::{Value, json};

use crate::desk::Desk;

const SITE: &str = "https://acme-private.example.test";

/// A form posted to the token endpoint, as Chromium and mitmproxy write it.
fn refresh(second: u32, token: &str, status: u16, reply: Value) -> Value {
    let form = format!("grant_type=refresh_token&refresh_token={token}&client_id=private-client");
    json!({
        "startedDateTime": format!("2026-05-01T10:00:{second:02}.000+02:00"),
        "time": 80.5,
        "request": {
            "method": "POST",
            "url": format!("{SITE}/private-tenant/oauth/token?key=private-key"),
            "headers": [{"name": "Cookie", "value": "session=private-cookie"}],
            "postData": {"mimeType": "application/x-www-form-urlencoded", "text": form},
        },
        "response": {"status": status, "headers": [], "content": {"text": reply.to_string()}},
    })
}

fn tokens(number: u32) -> Value {
    json!({
        "access_token": format!("private-access-{number}"),
        "refresh_token": format!("private-refresh-{number}"),
        "token_type": "Bearer",
        "expires_in": "3600",
        "email": "private@example.test",
    })
}

/// A capture that starts long after the login: a refresh, a replay, and a dead grant.
fn entries() -> Vec<Value> {
    let refused = json!({"error": "invalid_grant", "error_description": "private user is unknown"});
    vec![
        refresh(1, "private-refresh-1", 200, tokens(2)),
        refresh(2, "private-refresh-1", 401, refused.clone()),
        refresh(3, "private-refresh-2", 401, refused),
    ]
}

fn har(entries: &[Value]) -> String {
    format!("{:#}", json!({"log": {"version": "1.2", "entries": entries}}))
}

fn preset_of(desk: &Desk, bytes: impl AsRef<[u8]>) -> String {
    std::fs::write(desk.path().join("a.har"), bytes).unwrap();
    let ran = desk.grantlab("import a.har --out acme.toml");
    ran.expect(0, "grantlab replay acme-case.toml");
    for text in
        [ran.text, desk.read("acme.toml"), desk.read("acme-case.toml"), desk.grantlab("import a.har --json").text]
    {
        assert!(!text.contains("private"), "{text}");
    }
    desk.read("acme.toml")
}

#[test]
fn a_partial_capture_gives_a_preset_and_a_case_with_nothing_private() {
    let desk = Desk::new();
    let preset = preset_of(&desk, har(&entries()));
    for expected in ["\"expires-in-string\"", "\"rotation-reuse-detection\"", "status = 401", "#   registration\n"] {
        assert!(preset.contains(expected), "{expected}: {preset}");
    }
    let cases = grantlab::plan::suite::in_file(&desk.path().join("acme-case.toml")).unwrap();
    assert!(cases[1].plan.proves("fence.no-replay"));
}

#[test]
fn the_way_in_which_it_was_saved_makes_no_difference() {
    let (desk, clean) = (Desk::new(), har(&entries()));
    let expected = preset_of(&desk, &clean);
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut as_charles = entries();
    for entry in &mut as_charles {
        let form = entry["request"]["postData"]["text"].take();
        let fields = url::form_urlencoded::parse(form.as_str().unwrap().as_bytes());
        entry["request"]["postData"]["params"] =
            fields.map(|(name, value)| json!({"name": name, "value": value})).collect();
        let body = base64::Engine::encode(
            &base64::prelude::BASE64_STANDARD,
            entry["response"]["content"]["text"].as_str().unwrap(),
        );
        entry["response"]["content"] = json!({"text": body, "encoding": "base64"});
    }
    let backwards: Vec<_> = entries().into_iter().rev().collect();
    let longer = har(&[entries(), vec![refresh(9, "private-later", 200, tokens(9))]].concat());
    let cut_short = longer[..longer.rfind("postData").unwrap()].to_owned();
    let texts = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace("+02:00", "+0200").replace(": 401", ": 401.0"),
        har(&as_charles),
        har(&backwards),
        cut_short,
    ];
    for (number, bytes) in texts.map(String::into_bytes).into_iter().chain([utf16]).enumerate() {
        assert_eq!(preset_of(&desk, bytes), expected, "form {number}");
    }
}

#[test]
fn an_outage_that_was_answered_as_a_dead_token_is_pointed_out() {
    let desk = Desk::new();
    let blink = json!({"error": "invalid_grant", "error_description": "Upstream refresh failed: 503"});
    desk.write("a.har", &har(&[refresh(1, "private-refresh-1", 400, blink)]));
    desk.grantlab("import a.har").expect(0, "A passing fault was answered with 400 invalid_grant");
}

#[test]
fn a_login_that_failed_is_explained() {
    let desk = Desk::new();
    let mut exchange = refresh(1, "", 401, json!({"error": "invalid_client"}));
    exchange["request"]["postData"]["text"] = "grant_type=authorization_code&code=private-code".into();
    desk.write("a.har", &har(&[exchange]));
    desk.grantlab("import a.har").expect(0, "failed: the token request got 401 invalid_client");
}

#[test]
fn tokens_that_a_cleaner_has_replaced_are_not_taken_for_replays() {
    let desk = Desk::new();
    let cleaned = json!({"access_token": "[REDACTED]", "refresh_token": "[REDACTED]", "token_type": "Bearer"});
    let entries = [1, 2].map(|second| refresh(second, "[REDACTED]", 200, cleaned.clone()));
    assert!(preset_of(&desk, har(&entries)).contains("#   rotation\n"));
}

#[test]
fn a_file_of_no_use_is_refused_with_the_cause() {
    let desk = Desk::new();
    let mut page = refresh(1, "", 200, json!({}));
    page["request"] = json!({"method": "GET", "url": SITE});
    for (text, expected) in [
        (har(&[page]), "no OAuth traffic in its 1 entries"),
        ("{}".to_owned(), "it has no `log.entries`"),
        ("<html>".to_owned(), "wrong at line 1, column 1"),
    ] {
        desk.write("a.har", &text);
        desk.grantlab("import a.har --out acme.toml").expect(2, expected);
    }
    desk.write("a.har", &har(&entries()));
    desk.grantlab("import a.har --out a.har").expect(2, "would overwrite");
    std::fs::File::create(desk.path().join("huge.har")).unwrap().set_len(2 << 30).unwrap();
    desk.grantlab("import huge.har").expect(2, "larger than 1 GiB");
    assert!(!desk.path().join("acme.toml").exists());
}

fn explained(entries: &[Value]) -> String {
    let desk = Desk::new();
    preset_of(&desk, har(entries));
    desk.grantlab("import a.har").text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn get(second: u32, url: &str, reply: Value) -> Value {
    let mut entry = refresh(second, "", 200, reply);
    entry["request"] = json!({"method": "GET", "url": url});
    entry
}

/// As Chrome saves it, with no `Authorization`.
fn call(second: u32, method: &str, status: u16) -> Value {
    let mut entry = refresh(second, "", status, json!({"error": "invalid_token"}));
    entry["request"]["url"] = format!("{SITE}/mcp").into();
    entry["request"]["postData"]["text"] = json!({"jsonrpc": "2.0", "method": method}).to_string().into();
    entry
}

#[test]
fn no_more_is_claimed_than_the_capture_shows() {
    let dead = |words: &str| json!({"error": "invalid_grant", "error_description": words});
    let first = || refresh(1, "private-refresh-1", 200, tokens(2));
    let replay = |second, status, reply| refresh(second, "private-refresh-1", status, reply);
    let mut unkept = replay(1, 400, json!({}));
    unkept["response"]["headers"] = json!([{"name": "Content-Length", "value": "25"}]);
    unkept["response"]["content"] = json!({"size": 0});
    let throttled = refresh(3, "private-refresh-2", 429, json!({}));
    for (entries, said, unsaid) in [
        (vec![first(), replay(50, 400, dead(""))], "none, or less than 49 s", "There is no grace window"),
        (vec![first(), replay(2, 200, tokens(3)), replay(50, 400, dead(""))], "between 0 and 49 s", "about"),
        (vec![first(), replay(2, 429, json!({}))], "the last spent token not measured", "There is no grace window"),
        (vec![first(), replay(2, 400, dead("")), throttled], "refused reuse not measured", "revokes the grant"),
        (vec![replay(1, 400, dead("Session timed out"))], "a dead refresh token 400 invalid_grant", "passing fault"),
        (vec![unkept], "400 with a body that was not recorded", "with no body"),
        (vec![call(0, "tools/call", 401), first()], "no token not measured a bad token 401", "challenge"),
        (vec![call(1, "tools/list", 200), call(2, "tools/list", 401)], "a bad token 401", "open to all"),
    ] {
        let text = explained(&entries);
        assert!(text.contains(said) && !text.contains(unsaid), "{said}: {text}");
    }
}

#[test]
fn another_provider_and_an_odd_entry_change_nothing() {
    let metadata = |second, site: &str| {
        let document = json!({"issuer": site, "token_endpoint": format!("{site}/private-tenant/oauth/token")});
        get(second, &format!("{site}/.well-known/openid-configuration"), document)
    };
    let resource = |second, site: &str| {
        let scopes = ["files.read", "mcp.private.example"];
        let document = json!({"resource": site, "authorization_servers": [site], "scopes_supported": scopes});
        get(second, &format!("{site}/.well-known/oauth-protected-resource"), document)
    };
    let own = [vec![call(1, "initialize", 401), resource(1, SITE), metadata(1, SITE)], entries()].concat();
    let mut odd = call(0, "ping", 200);
    odd["request"]["headers"] = json!([{"name": null, "value": ""}]);
    let others = vec![odd, resource(0, "https://other.example.test"), metadata(0, "https://login.example.test")];
    let desk = Desk::new();
    let expected = preset_of(&desk, har(&own));
    assert!(expected.contains(r#"["files.read", "scope-2"]"#), "{expected}");
    assert_eq!(preset_of(&desk, har(&[others, own].concat())), expected);
}
