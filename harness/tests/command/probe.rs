//! `grantlab probe`, aimed at worlds that the test starts.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use grantlab::history::{Endpoint, SecretKind};
use grantlab::preset::BuiltIn;
use grantlab::serve::{Server, Setup};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::desk::{Desk, GRANTLAB, Ran};

struct Lab {
    server: Server,
    _runtime: Runtime,
}

impl Lab {
    fn with(setup: Setup) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { server: runtime.block_on(Server::with(setup)).unwrap(), _runtime: runtime }
    }

    fn new(preset: &str) -> Self {
        let mut setup = Setup::default();
        setup.behaviour.presets.push(preset.to_owned());
        Self::with(setup)
    }

    fn probe(&self, desk: &Desk, options: &str) -> Ran {
        let urls = self.server.urls();
        let mut command = Command::new(GRANTLAB);
        command.args(["probe", &urls.mcp_url, "--follow"]).args(options.split_whitespace());
        if let Some(client) = &urls.client {
            command
                .args(["--client-id", &client.id])
                .envs(client.secret.iter().map(|it| ("GRANTLAB_CLIENT_SECRET", it)));
        }
        if let Some((proxy, ca)) = urls.proxy_url.as_ref().zip(urls.ca_file.as_ref()) {
            command.env_clear().env("ALL_PROXY", proxy).env("SSL_CERT_FILE", ca);
        }
        desk.run(&mut command)
    }

    fn measure(&self, desk: &Desk, options: &str) -> Value {
        let ran = self.probe(desk, &format!("--json {options}"));
        ran.expect(0, "Left at the server");
        serde_json::Deserializer::from_str(&ran.text).into_iter().next().unwrap().unwrap()
    }

    fn replays(&self) -> usize {
        let mut tokens: Vec<_> = self.server.history().exchanges.iter().filter_map(|it| it.reply()?.rotated).collect();
        let history = self.server.history();
        tokens.retain(|token| {
            let mut uses = history
                .requests_to(Endpoint::Refresh)
                .filter(|it| it.request.secret(SecretKind::Refresh) == Some(*token));
            uses.find(|it| it.reply().is_some_and(|reply| reply.rotated.is_some()));
            uses.next().is_some()
        });
        tokens.len()
    }
}

#[test]
fn each_vendor_and_its_probed_preset_measure_the_same() {
    let desk = Desk::new();
    for vendor in BuiltIn::all().filter(|preset| preset.area.is_none()).map(|vendor| vendor.name) {
        let lab = Lab::new(vendor);
        let seen = lab.measure(&desk, "--wait 0 --out probed.toml");
        let played = Lab::new(&desk.path().join("probed.toml").display().to_string()).measure(&desk, "--wait 0");
        assert_eq!(seen, played, "{vendor}");
        assert!(seen["login"]["tokens"].is_object() && seen["refresh"]["dead_token"].is_object(), "{vendor}");
        assert!(!desk.read("probed.toml").contains("glab_") && !desk.read("probed.toml").contains("127.0.0.1:"));
        grantlab::plan::suite::in_file(&desk.path().join("probed-case.toml")).unwrap();

        let history = lab.server.history();
        let logins = history.requests_to(Endpoint::Authorize).filter(|it| it.issued(SecretKind::Code).is_some());
        assert!(logins.count() <= 4 && history.exchanges.len() <= 50, "{vendor}");
    }
}

#[test]
fn a_quirk_is_found_again_under_its_own_name() {
    let desk = Desk::new();
    for quirk in [
        "auth-only-on-tool-call",
        "dcr-scope-is-ceiling",
        "dead-rt-invalid-request",
        "expires-in-string",
        "grace-one-generation",
        "grace-replays-same-response",
        "grace-returns-at-only",
        "grace-returns-spent-rt",
        "grace-up-to-60s",
        "invalid-target-at-exchange",
        "iss-mismatched",
        "iss-omitted",
        "new-login-revokes-old-grants",
        "refresh-echoes-same-token",
        "refresh-needs-scope",
        "refresh-rejects-resource",
        "refresh-requires-resource",
        "refresh-upstream-transient",
        "reuse-revokes-all-for-user",
        "rt-only-with-offline-access",
        "token-form-encoded",
    ] {
        Lab::new(quirk).probe(&desk, "--wait 0 --out probed.toml").expect(0, "grantlab replay probed-case.toml");
        assert!(desk.read("probed.toml").contains(&format!("\"{quirk}\"")), "{quirk}: {}", desk.read("probed.toml"));
    }
}

#[test]
fn a_correct_client_passes_the_case_that_is_written() {
    let desk = Desk::new();
    for vendor in ["asana", "fastmcp", "figma", "refresh-upstream-transient"] {
        Lab::new(vendor).probe(&desk, "--out probed.toml").expect(0, "");
        desk.grantlab("replay probed-case.toml").expect(0, "PASS");
    }
}

#[test]
fn an_interrupted_probe_revokes_its_grants() {
    let lab = Lab::new("grace-one-generation");
    let mut command = Command::new(GRANTLAB);
    command.args(["probe", &lab.server.urls().mcp_url, "--follow"]).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line.contains("Trying it again")).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(lines.any(|line| line.contains("stopped early")));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let history = lab.server.history();
    assert_eq!(history.requests_to(Endpoint::Revoke).filter(|it| it.reply().unwrap().revoked_grant).count(), 2);
}

#[test]
fn the_owner_is_told_what_logs_users_out_and_no_grant_is_left() {
    let (desk, lab) = (Desk::new(), Lab::new("transient-invalid-grant"));
    let ran = lab.probe(&desk, "");
    ran.expect(0, "There is no grace window, and reuse revokes the grant");
    ran.expect(0, "A passing fault was answered with 401 invalid_grant");
    let history = lab.server.history();
    let logins = history.requests_to(Endpoint::Token).count();
    assert_eq!(history.exchanges.iter().filter(|it| it.reply().unwrap().revoked_grant).count(), logins);
}

#[test]
fn the_end_of_a_grace_window_is_waited_for() {
    let (desk, lab) = (Desk::new(), Lab::new("grace-replays-same-response"));
    lab.server.set("token.grace-seconds", "5").unwrap();
    lab.probe(&desk, "--out probed.toml").expect(0, "about 5 s");
    assert!(desk.read("probed.toml").contains("token.grace-seconds = 5\n"));
}

/// The names lead nowhere but to the lab's proxy. Only on Linux does `SSL_CERT_FILE` name the roots.
#[test]
#[cfg(target_os = "linux")]
fn beyond_loopback_it_replays_nothing_unless_allowed() {
    let mut setup = Setup { proxy: true, ..Setup::default() };
    setup.behaviour.set("names", "{ mcp = 'https://mcp.grantlab.test', a = 'https://auth.grantlab.test' }").unwrap();
    let (desk, lab) = (Desk::new(), Lab::with(setup));
    lab.probe(&desk, "--out probed.toml").expect(0, "Replay it at https://auth.grantlab.test? [y/N]");
    assert!(lab.replays() == 0 && desk.read("probed.toml").contains("#   refused reuse\n"));
    lab.probe(&desk, "--yes").expect(0, "revokes the grant");
    assert_eq!(lab.replays(), 2);

    lab.server.set("names.a", "http://auth.grantlab.test").unwrap();
    lab.probe(&desk, "").expect(2, "neither https nor loopback");
    lab.server.change(|behaviour| behaviour.unset("names.a")).unwrap();
    lab.probe(&desk, "").expect(2, "it is on this machine, and the server that named it is not");
}

#[test]
fn a_probe_that_cannot_log_in_says_why_and_keeps_what_it_saw() {
    let desk = Desk::new();
    for (key, value, expected) in [
        ("registration.dynamic", "false", "give --client-id"),
        ("authorize.consent", "page", "leave out --follow"),
        ("authorize.consent", "denied", "access_denied"),
    ] {
        let lab = Lab::new("bare-401");
        lab.server.set(key, value).unwrap();
        lab.probe(&desk, "--out probed.toml").expect(1, expected);
        assert!(desk.read("probed.toml").contains("mcp.challenge = \"absent\""));
    }
    let lab = Lab::new("legacy-defaults");
    lab.server.set("mcp.open", "['*']").unwrap();
    lab.probe(&desk, "").expect(2, "asks for no token");
    desk.grantlab("probe mcp.example.test").expect(2, "as a URL");
}

#[test]
fn a_quirk_is_found_by_its_symptom_and_a_vendor_says_what_it_rests_on() {
    let desk = Desk::new();
    let ran = desk.grantlab("list quirks 'INVALID_GRANT 401'");
    ran.expect(0, "transient-invalid-grant");
    assert!(!ran.text.contains("bare-401"));
    desk.grantlab("list quirks teapot").expect(1, "none of the quirks");
    desk.grantlab("list vendors fastmcp").expect(0, "fastmcp  measured  fastmcp 4.");
    desk.grantlab("list vendors datadog").expect(0, "datadog  modelled  ");
}

#[test]
fn a_token_for_another_server_is_not_fetched() {
    let (desk, lab) = (Desk::new(), Lab::new("prm-resource-other-host"));
    lab.probe(&desk, "--out probed.toml").expect(1, "must not go to another server");
    assert_eq!(lab.server.history().requests_to(Endpoint::Authorize).count(), 0);
    assert!(desk.read("probed.toml").contains("resource-metadata.resource = \"{stranger}/mcp\""));
}

/// As at the TypeScript SDK's demonstration server.
#[test]
fn a_bad_token_that_gets_500_is_seen_to_be_refused() {
    let (desk, lab) = (Desk::new(), Lab::new("rotation-reuse-detection"));
    let patch =
        "[{ endpoint = 'mcp', when.refusal = ['unknown-token', 'revoked', 'expired'], status = 500, body = '' }]";
    lab.server.set("patches", patch).unwrap();
    let ran = lab.probe(&desk, "");
    ran.expect(0, "A bad access token gets 500 with no body");
    ran.expect(0, "the refresh token ends; the access token ends");
}

#[test]
fn grants_that_cannot_be_revoked_are_said_to_be_left() {
    let (desk, lab) = (Desk::new(), Lab::new("refresh-omits-refresh-token"));
    lab.server.set("patches", "[{ endpoint = 'revoke', instead = true }]").unwrap();
    lab.probe(&desk, "").expect(0, "Left at the server: grants 2");
    lab.server.set("issuer.paths.revoke", "''").unwrap();
    lab.probe(&desk, "").expect(0, "so its grants will be left");
}
