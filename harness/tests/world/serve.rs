use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use grantlab::net::{Point, Subject};
use grantlab::serve::{LineKind, Server, Setup};
use grantlab::world::Migration;
use reqwest::{Certificate, Client, ClientBuilder, Proxy};
use serde_json::{Value, json};

fn builder() -> ClientBuilder {
    Client::builder().no_proxy().user_agent("test").tls_certs_only([])
}

fn trusting(server: &Server) -> ClientBuilder {
    let pem = std::fs::read(server.urls().ca_file.as_ref().unwrap()).unwrap();
    builder().tls_certs_only([Certificate::from_pem(&pem).unwrap()])
}

/// Refreshes a minted grant at an issuer.
async fn refresh(http: &Client, issuer: &str, grant: &Value) -> Value {
    let form = json!({"grant_type": "refresh_token", "refresh_token": grant["refresh_token"], "client_id": grant["client_id"]});
    let mut reply: Value =
        http.post(format!("{issuer}/oauth/token")).form(&form).send().await.unwrap().json().await.unwrap();
    reply["client_id"] = grant["client_id"].clone();
    reply
}

fn broken(server: &Server, rule: &str) -> usize {
    server.findings().iter().filter(|finding| finding.rule == rule).count()
}

#[tokio::test]
async fn each_replay_is_reported_as_it_happens() {
    let server = Server::start(&[]).await.unwrap();
    let (http, issuer) = (builder().build().unwrap(), &server.urls().issuer);
    for replays in 1..=3 {
        let first = server.mint(None).unwrap();
        refresh(&http, issuer, &refresh(&http, issuer, &first).await).await;
        assert_eq!(broken(&server, "fence.no-replay"), replays - 1);
        assert_eq!(refresh(&http, issuer, &first).await["error"], "invalid_grant");
        assert_eq!(broken(&server, "fence.no-replay"), replays);
    }
    assert!(server.report().cases.iter().any(|case| case.id == "serve/fence.no-replay" && !case.timeline.is_empty()));
    server.reset().unwrap();
    assert_eq!(server.findings(), []);
}

#[tokio::test]
async fn a_long_run_keeps_a_short_history_and_still_knows_its_first_token() {
    let server = Server::start(&[]).await.unwrap();
    let (http, issuer) = (builder().build().unwrap(), &server.urls().issuer);
    let first = server.mint(None).unwrap();
    let mut grant = first.clone();
    for _ in 0..600 {
        grant = refresh(&http, issuer, &grant).await;
    }
    assert_eq!((server.requests(), broken(&server, "fence.no-replay")), (600, 0));
    assert!(server.history().exchanges.len() < 300);
    refresh(&http, issuer, &first).await;
    assert!(server.lines_after(600).iter().any(|line| line.result.contains("grant revoked")));
    assert_eq!(broken(&server, "fence.no-replay"), 1);
}

#[tokio::test]
async fn several_grants_for_a_server_of_the_users_own_raise_no_alarm() {
    let mut setup = Setup::default();
    setup.behaviour.set("token.resources", "['https://mine.test/mcp']").unwrap();
    let server = Server::with(setup).await.unwrap();
    let http = builder().build().unwrap();
    for _ in 0..5 {
        let mut form = server.mint(None).unwrap();
        (form["grant_type"], form["resource"]) = ("refresh_token".into(), "https://mine.test/mcp".into());
        form.as_object_mut().unwrap().remove("access_token");
        let response = http.post(format!("{}/oauth/token", server.urls().issuer)).form(&form).send().await.unwrap();
        assert_eq!(response.status(), 200);
    }
    assert_eq!(server.findings(), []);
}

#[tokio::test]
async fn a_held_refresh_waits_for_its_release() {
    let server = Server::start(&[]).await.unwrap();
    let (http, grant) = (builder().build().unwrap(), server.mint(None).unwrap());
    server.hold(Subject::Refresh, Point::AfterCommit);
    let release = async {
        while server.held() == 0 {
            tokio::task::yield_now().await;
        }
        assert!(server.lines_after(0).iter().any(|line| line.kind == LineKind::Held));
        server.release(Subject::Any);
    };
    assert!(tokio::join!(refresh(&http, &server.urls().issuer, &grant), release).0["access_token"].is_string());
}

#[tokio::test]
async fn a_held_token_that_is_sent_twice_is_a_replay_as_soon_as_both_are_answered() {
    let server = Server::start(&[]).await.unwrap();
    let (http, grant) = (builder().build().unwrap(), server.mint(None).unwrap());
    server.hold(Subject::Refresh, Point::AfterCommit);
    let release = async {
        while server.held() < 2 {
            tokio::task::yield_now().await;
        }
        server.set("token.lifetime", "60").unwrap();
        server.release(Subject::Any);
    };
    let issuer = &server.urls().issuer;
    tokio::join!(refresh(&http, issuer, &grant), refresh(&http, issuer, &grant), release);
    assert_eq!(broken(&server, "fence.no-replay"), 1);
}

#[tokio::test]
async fn a_token_sent_to_the_new_issuer_is_a_finding() {
    let server = Server::start(&[]).await.unwrap();
    let (http, grant) = (builder().build().unwrap(), server.mint(None).unwrap());
    server.migrate(Migration::OtherTenant);
    refresh(&http, &format!("{}/tenant-b", server.urls().issuer), &grant).await;
    assert_eq!(broken(&server, "issuer.refresh-bound"), 1);
}

#[tokio::test]
async fn the_control_api_takes_a_query_a_form_or_json_and_names_a_mistake() {
    let server = Server::start(&[]).await.unwrap();
    let http = builder().build().unwrap();
    for (path, body, status, expected) in [
        ("set?token.lifetime=5", "", 200, "ok"),
        ("mint", "", 200, r#""expires_in":5"#),
        ("set", r#"{"token": {"lifetime": 6}, "vendor": "figma"}"#, 200, "ok"),
        ("set", "token.lifetime=7&token.rotaton=none", 400, "did you mean `rotation`"),
        ("mint", "scope=mcp:write", 200, r#""expires_in":6,"scope":"mcp:write""#),
        ("set", "mcp.revision=2025-06-18", 200, "ok"),
        ("set", "vendor=./preset.toml", 400, "there is no vendor"),
        ("set", "vendor=FIGMA", 400, "did you mean `figma`"),
        ("set", "vendor=token.lifetime 5", 400, "write `token.lifetime=5`"),
        ("set", "token.lifetime=soon", 400, "expected a whole number"),
        ("migrate", "to=other-orign", 400, "did you mean `other-origin`"),
        ("expyre", "", 400, "did you mean `expire`"),
        ("expire", "{", 400, "not JSON"),
        ("reset", "", 200, "ok"),
        ("mint", "", 200, r#""expires_in":3600"#),
    ] {
        let response = http.post(format!("{}/{path}", server.urls().control_url)).body(body).send().await.unwrap();
        let (got, text) = (response.status(), response.text().await.unwrap());
        assert!(got == status && text.contains(expected), "{path} {body}: {got} {text}");
    }
}

#[tokio::test]
async fn the_control_api_refuses_a_foreign_host_or_origin() {
    let server = Server::start(&[]).await.unwrap();
    let (http, own) = (builder().build().unwrap(), server.urls().control_url.as_str());
    for (name, value, status) in [
        ("origin", own, 200),
        ("origin", "https://example.test", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("host", "rebound.example.test", 403),
        ("host", "127.0.0.1.example.test", 403),
    ] {
        let response = http.post(format!("{own}/mint")).header(name, value).send().await.unwrap();
        assert_eq!(response.status(), status, "{name}: {value}");
    }
}

#[tokio::test]
async fn a_malformed_or_oversized_request_gets_an_oauth_error() {
    let server = Server::start(&[]).await.unwrap();
    let (http, issuer) = (builder().build().unwrap(), &server.urls().issuer);
    for (endpoint, media_type, body, status) in [
        ("token", "application/x-www-form-urlencoded", vec![0xff; 100], 400),
        ("token", "application/x-www-form-urlencoded", vec![b'a'; 32 << 20], 413),
        ("token", &"a".repeat(100_000), Vec::new(), 431),
        ("register", "application/json", vec![b'['; 100_000], 400),
    ] {
        let request = http.post(format!("{issuer}/oauth/{endpoint}")).header("content-type", media_type).body(body);
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status);
        assert!(response.json::<Value>().await.unwrap()["error"].is_string());
    }
    let long_header = http.get(issuer).header("x", "x".repeat(64 << 10));
    let long_order = http.post(format!("{}/set", server.urls().control_url)).body("x".repeat((64 << 10) + 1));
    for (request, status) in [(long_header, 431), (long_order, 413)] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert!(refresh(&http, issuer, &server.mint(None).unwrap()).await["access_token"].is_string());
}

#[tokio::test]
async fn under_tls_only_a_client_that_trusts_the_ca_gets_through() {
    let server = Server::with(Setup { tls: true, ..Setup::default() }).await.unwrap();
    let url = format!("{}/.well-known/openid-configuration", server.urls().issuer);
    assert!(url.starts_with("https://127.0.0.1:"));
    assert_eq!(trusting(&server).build().unwrap().get(&url).send().await.unwrap().status(), 200);
    assert!(builder().build().unwrap().get(&url).send().await.unwrap_err().is_connect());
}

#[tokio::test]
async fn the_proxy_answers_for_every_name_itself() {
    let mut setup = Setup { proxy: true, ..Setup::default() };
    setup.behaviour.set("names.a", "https://auth.example.test").unwrap();
    let server = Server::with(setup).await.unwrap();
    let http = trusting(&server).proxy(Proxy::all(server.urls().proxy_url.as_ref().unwrap()).unwrap()).build().unwrap();
    let get = async |origin: &str| http.get(format!("{origin}/.well-known/openid-configuration")).send().await;

    let metadata: Value = get("https://auth.example.test").await.unwrap().json().await.unwrap();
    assert_eq!(metadata["token_endpoint"], "https://auth.example.test/oauth/token");
    for other in ["https://other.example.test", "http://auth.example.test"] {
        assert_eq!(get(other).await.unwrap().status(), 404);
        assert_eq!(server.history().exchanges.pop().unwrap().request.origin, other);
    }
    for flawed in ["untrusted", "misnamed", "expired"] {
        assert!(get(&format!("https://{flawed}.example.test")).await.is_err(), "{flawed}");
    }
}

fn grantlab(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_grantlab"));
    command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[tokio::test]
async fn the_command_logs_a_clients_text_as_text_and_saves_a_report() {
    let out = tempfile::tempdir().unwrap();
    let mut child = grantlab(&["serve", "--json", "--out", out.path().to_str().unwrap()]).spawn().unwrap();
    let ready = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let urls: Value = serde_json::from_str(&ready).unwrap();
    let (http, url) = (builder().build().unwrap(), |name: &str| urls[name].as_str().unwrap());
    let grant: Value = http.post(format!("{}/mint", url("control_url"))).send().await.unwrap().json().await.unwrap();
    refresh(&http, url("issuer"), &grant).await;
    http.post(url("mcp_url")).json(&json!({"method": "a\u{1b}[2J\nb"})).send().await.unwrap();

    let pid = rustix::process::Pid::from_child(&child);
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && out.path().join("report.json").exists());
    assert!(log.contains("refresh RT1@A → 200 AT2@A RT2@A") && log.contains("2 requests"), "{log}");
    assert!(log.contains("[2J") && !log.contains('\u{1b}') && !log.contains("\nb") && !log.contains("glab_"), "{log}");
}

#[test]
fn the_command_says_why_it_cannot_start() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (arguments, expected) in [
        (["--port", &port], "is busy"),
        (["--vendor", "fimga"], "did you mean `figma`"),
        (["--set", "token.lifetme=5"], "did you mean `lifetime`"),
        (["--set", "token.lifetime"], "KEY=VALUE"),
        (["--config", "missing"], "cannot read"),
        (["--advertise", "auth.example.test"], "not an origin"),
    ] {
        let output = grantlab(&["serve"]).args(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(expected), "{arguments:?}: {message}");
    }
}

async fn order(server: &Server, path: &str) -> Value {
    let (http, url) = (builder().build().unwrap(), format!("{}/{path}", server.urls().control_url));
    let request = if path == "state" { http.get(url) } else { http.post(url) };
    request.send().await.unwrap().json().await.unwrap()
}

#[tokio::test]
async fn a_vendor_takes_the_place_of_the_last_and_beats_earlier_keys() {
    let server = Server::start(&["figma"]).await.unwrap();
    for path in ["set?token.rotation=none&token.lifetime=5", "set?vendor=linear", "set?vendor=bare-401"] {
        order(&server, path).await;
    }
    let state = order(&server, "state").await;
    assert_eq!((&state["presets"], &state["settings"]), (&json!(["linear", "bare-401"]), &json!(["token.lifetime=5"])));
    assert!(server.lines_after(0)[1].text.ends_with("now linear, token.lifetime=5"));

    for path in ["unset?name=token.lifetime", "unset?name=linear"] {
        order(&server, path).await;
    }
    let state = order(&server, "state").await;
    assert_eq!((&state["presets"], &state["settings"]), (&json!(["bare-401"]), &json!([])));
}

#[tokio::test]
async fn the_state_has_the_current_addresses_client_and_gates() {
    let server = Server::start(&[]).await.unwrap();
    order(&server, "set?vendor=google").await;
    assert_eq!(order(&server, "state").await["mcp_url"], format!("{}/v1", server.urls().mcp_url));
    for path in ["set?vendor=github&issuer.starts-as=other-tenant", "hold?at=after-commit"] {
        order(&server, path).await;
    }
    let state = order(&server, "state").await;
    assert_eq!(state["issuer"], format!("{}/tenant-b", server.urls().issuer));
    assert_eq!(state["client"]["id"], "lab-client-id");
    assert_eq!(state["gates"], json!(["hold each refresh request after the server acts"]));

    server.set("registration.clients", "[{ secret = 'hunter2-hunter2' }]").unwrap();
    let shown = format!("{} {:?}", order(&server, "state").await["settings"], server.lines_after(0));
    assert!(shown.contains("***") && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn before_a_server_of_the_users_own_it_claims_only_what_it_can_know() {
    let mut setup = Setup::default();
    setup.behaviour.set("token", "{ resources = ['https://mine.test/mcp'], format = 'jwt' }").unwrap();
    let server = Server::with(setup).await.unwrap();
    let mut form = order(&server, "mint").await;
    (form["grant_type"], form["resource"]) = ("refresh_token".into(), "https://mine.test/mcp".into());
    form.as_object_mut().unwrap().remove("access_token");
    builder().build().unwrap().post(format!("{}/oauth/token", server.urls().issuer)).form(&form).send().await.unwrap();
    assert_eq!(server.report().cases[0].verdict, grantlab_reports::Verdict::Inconclusive);

    assert!(order(&server, "expire").await["note"].as_str().unwrap().contains("accepts it until its `exp`"));
    assert!(server.lines_after(0).pop().unwrap().text.starts_with("introspection calls"));
    assert!(order(&server, "mint?flaw=expird").await["error"].as_str().unwrap().contains("did you mean `expired`"));
}
