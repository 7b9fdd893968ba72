//! `mcp-grant dashboard`, through the API that its page uses. The page itself is tested in `tests/web`.

use std::fs;
use std::time::Duration;

use grantlab::history::Endpoint;
use grantlab::world::{Change, Revocation};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::desk::{Desk, Running};

#[tokio::test]
async fn a_sign_in_is_held_to_the_iss_check() {
    let refused = ["mismatched", "omitted", "empty", "trailing-slash", "upper-case"].map(|iss| (iss, true, false));
    let unpromised = [("omitted", false, true), ("mismatched", false, false)];
    for (iss, is_promised, works) in refused.into_iter().chain(unpromised).chain([("correct", true, true)]) {
        let desk = Desk::new("", &format!("authorize = {{ iss = '{iss}', iss-advertised = {is_promised} }}")).await;
        let dashboard = Dashboard::start(&desk, "").await;
        let (status, answer) = dashboard.relay(&dashboard.sign_in(&desk).await).await;

        let lab = dashboard.lab().await;
        if works {
            assert_eq!((status, &lab["condition"]), (200, &json!("healthy")), "{iss}: {answer}");
        } else {
            assert!(status == 400 && answer["error"].as_str().unwrap().contains("`iss`"), "{iss}: {answer}");
            assert_eq!(lab["sign_in"], json!({"stage": "failed", "message": answer["error"]}));
        }
        assert_eq!(desk.count(Endpoint::Token), usize::from(works), "{iss}");
    }
}

#[tokio::test]
async fn a_stray_callback_leaves_the_sign_in_waiting_and_the_real_one_counts_once() {
    let desk = Desk::new("", "").await;
    let dashboard = Dashboard::start(&desk, "").await;
    let callback = dashboard.sign_in(&desk).await;
    for stray in [callback.replace("state=", "state=x"), callback.replace("/callback", "/other"), String::new()] {
        assert_eq!(dashboard.relay(&stray).await.0, 400);
    }
    assert_eq!(desk.visit(&callback).await, Some(200));
    assert_eq!(desk.count(Endpoint::Token), 0, "a visit without the secret finishes nothing");

    assert_eq!(dashboard.relay(&callback).await, (200, json!({"name": "lab"})));
    assert_eq!(dashboard.relay(&callback).await.0, 400);
    assert_eq!(desk.count(Endpoint::Token), 1);
    desk.call().await.succeeds();
}

#[tokio::test]
async fn a_sign_in_comes_back_through_the_public_url() {
    let desk = Desk::new("", "").await;
    let dashboard = Dashboard::start(&desk, " --public-url https://box.example/grant").await;
    let callback = dashboard.sign_in(&desk).await;
    assert!(callback.starts_with("https://box.example/grant/callback?"), "{callback}");
    let relay = dashboard.request(Method::POST, "callback").json(&json!({"url": callback}));
    assert_eq!(send(relay.header("host", "box.example").header("origin", "https://box.example")).await.0, 200);
    desk.call().await.succeeds();
}

#[tokio::test]
async fn a_client_with_its_own_redirect_signs_in_by_the_listener_or_by_a_paste() {
    let desk = Desk::new("", "").await;
    desk.configure("redirect_host: localhost");
    let dashboard = Dashboard::start(&desk, "").await;
    let callback = dashboard.sign_in(&desk).await;
    assert!(callback.starts_with("http://localhost:"), "{callback}");
    desk.visit(&callback).await;
    dashboard.until_lab_is("healthy").await;

    let paste = format!("<{}>", dashboard.sign_in(&desk).await.replace('&', "&amp;"));
    assert_eq!(dashboard.relay(&paste).await.0, 200);
    assert_eq!(desk.count(Endpoint::Token), 2);
}

#[tokio::test]
async fn a_device_sign_in_shows_its_code() {
    let grants = "['authorization_code', 'refresh_token', 'urn:ietf:params:oauth:grant-type:device_code']";
    let desk = Desk::new("", &format!("token.grant-types = {grants}\ndevice.interval = 1")).await;
    desk.configure("flow: device");
    let dashboard = Dashboard::start(&desk, "").await;
    let (_, prompt) = dashboard.act("sign-in").await;
    assert!(prompt["stage"] == "device" && prompt["code"].is_string(), "{prompt}");
    desk.visit(prompt["url"].as_str().unwrap()).await;
    dashboard.until_lab_is("healthy").await;
}

#[tokio::test]
async fn nothing_is_shown_or_done_without_the_secret_or_for_another_site() {
    let desk = Desk::logged_in("", "").await;
    let dashboard = Dashboard::start(&desk, "").await;
    let actions = ["check", "sign-in", "callback", "cancel", "enable", "disable", "dismiss"];
    for (method, path) in actions.map(|path| (Method::POST, path)).into_iter().chain([(Method::GET, "state")]) {
        let bare = || dashboard.http.request(method.clone(), format!("{}api/{path}", dashboard.url));
        let own = || dashboard.request(method.clone(), path);
        for (request, status) in [
            (bare(), 401),
            (bare().bearer_auth(&dashboard.secret[1..]), 401),
            (own().header("origin", "https://other.example"), 403),
            (own().header("origin", "http://127.0.0.1:1"), 403),
            (own().header("origin", "null"), 403),
            (own().header("host", "other.example").header("origin", "http://other.example"), 403),
            (own().header("host", "localhost.other.example"), 403),
        ] {
            assert_eq!(send(request.json(&json!({"name": "lab"}))).await.0, status, "{path}");
        }
    }
    dashboard.until_lab_is("healthy").await;
}

#[tokio::test]
async fn a_secret_file_may_be_saved_by_any_editor() {
    let desk = Desk::new("", "").await;
    fs::create_dir_all(desk.path("mcp-tokens")).unwrap();
    fs::write(desk.path(SECRET_FILE), "\u{feff}correct horse battery \r\n\r\n").unwrap();
    let dashboard = Dashboard { secret: "correct horse battery".to_owned(), ..Dashboard::start(&desk, "").await };
    assert_eq!(dashboard.lab().await["name"], "lab");
}

#[tokio::test]
async fn it_refuses_to_start_where_its_secret_would_be_unsafe() {
    let desk = Desk::new("", "").await;
    desk.run("dashboard --port 0 --host 0.0.0.0").await.ends_with(1, "--public-url");
    desk.run("dashboard --port 0 --public-url http://box.example").await.ends_with(1, "https://");
    fs::create_dir_all(desk.path("mcp-tokens")).unwrap();
    fs::write(desk.path(SECRET_FILE), "\n").unwrap();
    desk.run("dashboard --port 0").await.ends_with(1, "at least 16");
}

#[tokio::test]
async fn a_revoked_grant_is_reminded_of_once_until_a_login_elsewhere_mends_it() {
    let desk = Desk::logged_in("", "").await;
    let dashboard = Dashboard::start(&desk, " --interval 1 --verbose").await;
    let healthy = dashboard.until_lab_is("healthy").await;
    assert_eq!(healthy["reminder"], false);
    let tokens = desk.read(".json");
    desk.change(Change::Revoke(Revocation::Grant));
    let dead = dashboard.until_lab_is("needs-login").await;
    assert_eq!((&dead["reminder"], &dead["expires_at"]), (&json!(true), &Value::Null));
    dashboard.act("dismiss").await;

    let secret = dashboard.secret.clone();
    let log = dashboard.stop().await;
    assert_eq!(log.matches("reminder for lab").count(), 1, "{log}");
    for secret in [&secret, tokens["access_token"].as_str().unwrap(), tokens["refresh_token"].as_str().unwrap()] {
        assert!(!format!("{log}{healthy}{dead}").contains(secret));
    }

    let restarted = Dashboard::start(&desk, "").await;
    assert_eq!(restarted.until_lab_is("needs-login").await["reminder"], false);
    desk.login().await.succeeds();
    restarted.until_lab_is("healthy").await;
    assert_eq!(restarted.stop().await.matches("reminder").count(), 0);
    assert_eq!(desk.count(Endpoint::Refresh), 1);
}

#[tokio::test]
async fn one_failed_check_is_no_cause_for_a_reminder_but_an_outage_is() {
    for (nth, reminders) in [("nth = 1", 0), ("", 1)] {
        let outage = format!("mcp.open = ['*']\n[[patches]]\nendpoint = 'mcp'\ninstead = true\nstatus = 503\n{nth}");
        let desk = Desk::new("", &outage).await;
        let config = fs::read_to_string(desk.path("config.yaml")).unwrap();
        fs::write(desk.path("config.yaml"), config.replace("auth: oauth", "auth: none")).unwrap();
        let dashboard = Dashboard::start(&desk, " --interval 1").await;
        dashboard.until(|lab| lab["condition"] == "healthy" || lab["reminder"] == true).await;
        assert_eq!(dashboard.stop().await.matches("reminder for lab").count(), reminders, "{nth}");
    }
}

#[tokio::test]
async fn it_follows_the_config_and_keeps_the_last_good_one() {
    let desk = Desk::logged_in("", "").await;
    let config = format!("# mine\n{}", fs::read_to_string(desk.path("config.yaml")).unwrap());
    fs::write(desk.path("config.yaml"), &config).unwrap();
    let dashboard = Dashboard::start(&desk, "").await;

    dashboard.act("disable").await;
    assert_eq!(dashboard.lab().await["condition"], "disabled");
    assert_eq!(fs::read_to_string(desk.path("config.yaml")).unwrap().replace("    enabled: false\n", ""), config);
    desk.call().await.ends_with(1, "disabled");
    desk.run("enable lab").await.succeeds();
    dashboard.until_lab_is("healthy").await;

    fs::write(desk.path("config.yaml"), "mcp_servers: [").unwrap();
    let state = dashboard.state().await;
    assert!(state["problem"].is_string() && state["servers"][0]["condition"] == "healthy", "{state}");
    fs::write(desk.path("config.yaml"), "mcp_servers:\n  other: {url: nonsense}\n").unwrap();
    let state = dashboard.state().await;
    assert!(state["problem"].is_null() && state["servers"].as_array().unwrap().len() == 1, "{state}");
    assert_eq!(state["servers"][0]["condition"], "failing");
}

#[tokio::test]
async fn a_logout_shows_even_for_an_entry_with_no_auth_key() {
    let desk = Desk::logged_in("", "").await;
    let config = fs::read_to_string(desk.path("config.yaml")).unwrap();
    fs::write(desk.path("config.yaml"), config.replace("auth: oauth", "timeout: 60")).unwrap();
    let dashboard = Dashboard::start(&desk, "").await;
    dashboard.until_lab_is("healthy").await;
    desk.run("logout lab").await.succeeds();
    dashboard.until_lab_is("needs-login").await;
}

#[tokio::test]
async fn an_entry_that_cannot_be_read_can_be_disabled_and_enabled() {
    let desk = Desk::new("", "").await;
    desk.configure("client_id: '${UNSET}'");
    let dashboard = Dashboard::start(&desk, "").await;
    for (action, condition, reminder) in [("disable", "disabled", false), ("enable", "failing", true)] {
        assert_eq!(dashboard.act(action).await.0, 200);
        let lab = dashboard.lab().await;
        assert_eq!((&lab["condition"], &lab["reminder"]), (&json!(condition), &json!(reminder)));
    }
}

#[tokio::test]
async fn a_config_that_is_moved_away_for_a_moment_changes_nothing() {
    let desk = Desk::new("", "").await;
    let dashboard = Dashboard::start(&desk, "").await;
    dashboard.until(|lab| lab["reminder"] == true).await;
    dashboard.act("dismiss").await;
    for (from, to) in [("config.yaml", "away"), ("away", "config.yaml")] {
        fs::rename(desk.path(from), desk.path(to)).unwrap();
        let lab = dashboard.lab().await;
        assert_eq!((&lab["condition"], &lab["reminder"]), (&json!("needs-login"), &json!(false)));
    }
}

struct Dashboard {
    process: Running,
    url: String,
    secret: String,
    http: reqwest::Client,
}

impl Dashboard {
    async fn start(desk: &Desk, options: &str) -> Self {
        let mut process = desk.start(&format!("dashboard --port 0{options}"));
        let url = process.line().await;
        let secret = fs::read_to_string(desk.path(SECRET_FILE)).unwrap().trim().to_owned();
        Self { process, url, secret, http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap() }
    }

    /// All that it wrote.
    async fn stop(mut self) -> String {
        self.process.child.start_kill().unwrap();
        let ran = self.process.finish().await;
        self.url + &ran.out + &ran.err
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}api/{path}", self.url)).bearer_auth(&self.secret)
    }

    async fn act(&self, action: &str) -> (u16, Value) {
        send(self.request(Method::POST, action).json(&json!({"name": "lab"}))).await
    }

    /// Begins a sign-in, and returns where the issuer sends the browser.
    async fn sign_in(&self, desk: &Desk) -> String {
        let (_, prompt) = self.act("sign-in").await;
        desk.approve(prompt["url"].as_str().unwrap_or_else(|| panic!("{prompt}"))).await.unwrap()
    }

    async fn relay(&self, callback: &str) -> (u16, Value) {
        send(self.request(Method::POST, "callback").json(&json!({"url": callback}))).await
    }

    async fn state(&self) -> Value {
        send(self.request(Method::GET, "state")).await.1
    }

    async fn lab(&self) -> Value {
        self.state().await["servers"][0].take()
    }

    async fn until_lab_is(&self, condition: &str) -> Value {
        self.until(|lab| lab["condition"] == condition).await
    }

    /// Gives up after the minute within which a change must show.
    async fn until(&self, holds: impl Fn(&Value) -> bool) -> Value {
        for _ in 0..1200 {
            match self.lab().await {
                lab if holds(&lab) => return lab,
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        panic!("still {}", self.lab().await);
    }
}

async fn send(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

const SECRET_FILE: &str = "mcp-tokens/dashboard.secret";
