//! Every way to log in.

use std::fs;

use grantlab::history::{Endpoint, Issuer, Party};
use grantlab::world::{Change, Migration, Revocation};
use serde_json::json;

use crate::desk::{Desk, Ran};

#[derive(Clone, Copy, Debug)]
enum Path {
    Listener,
    Paste,
    Detached,
}

async fn log_in(desk: &Desk, path: Path) -> Ran {
    let as_from_a_chat = |url: String| format!(" <{}> ", url.replace('&', "&amp;"));
    let (url, mut login) = match path {
        Path::Listener => return desk.login().await,
        Path::Paste => {
            let mut login = desk.start("login lab");
            (login.line().await, login)
        }
        Path::Detached => (desk.run("login lab --detach").await.succeeds(), desk.start("login lab --finish")),
    };
    login.type_in(&as_from_a_chat(desk.approve(url.trim()).await.unwrap())).await;
    login.finish().await
}

#[tokio::test]
async fn iss_is_judged_alike_on_every_path() {
    let accepted = [("correct", true), ("correct", false), ("omitted", false)];
    let wrong = ["mismatched", "empty", "trailing-slash", "upper-case", "port-spelling", "escaped"];
    let refused = wrong.map(|iss| (iss, true)).into_iter().chain([("omitted", true), ("mismatched", false)]);
    for (iss, advertised) in refused.chain(accepted) {
        for path in [Path::Listener, Path::Paste, Path::Detached] {
            let desk = Desk::new("", &format!("authorize = {{ iss = '{iss}', iss-advertised = {advertised} }}")).await;
            let ran = log_in(&desk, path).await;
            let seen = (ran.status, ran.err.contains("`iss`"), desk.count(Endpoint::Token));
            let expected = if accepted.contains(&(iss, advertised)) { (0, false, 1) } else { (1, true, 0) };
            assert_eq!(seen, expected, "{iss}, advertised {advertised}, by {path:?}: {ran:?}");
            assert!(!desk.stored(".pending.json").exists());
        }
    }
}

#[tokio::test]
async fn a_denial_is_shown_only_if_it_is_the_issuers_own() {
    for path in [Path::Listener, Path::Paste, Path::Detached] {
        log_in(&Desk::new("", "authorize.consent = 'denied'").await, path).await.ends_with(1, "access_denied");
        let forged = Desk::new("iss-mismatched", "authorize.consent = 'denied'").await;
        assert!(!log_in(&forged, path).await.ends_with(1, "`iss`").contains("access_denied"));
    }
}

#[tokio::test]
async fn strays_and_bad_pastes_neither_finish_nor_end_a_login() {
    let desk = Desk::new("", "").await;
    let mut login = desk.start("login lab");
    let callback = desk.approve(&login.line().await).await.unwrap();
    let base = callback.split("/callback").next().unwrap();
    login.type_in("what do I paste?").await;
    assert_eq!(desk.visit(&format!("{base}/favicon.ico")).await, Some(404));
    for stray in [
        format!("{base}/callback?error=access_denied"),
        callback.replace("state=", "state=x"),
        callback.replace("/callback", "/other"),
    ] {
        assert_eq!(desk.visit(&stray).await, Some(400), "{stray}");
    }
    assert_eq!(desk.count(Endpoint::Token), 0);
    assert_eq!(desk.visit(&callback).await, Some(200));
    login.finish().await.succeeds();
}

async fn finish(desk: &Desk, paste: &str) -> Ran {
    let mut finish = desk.start("login lab --finish");
    finish.type_in(paste).await;
    finish.finish().await
}

#[tokio::test]
async fn a_detached_login_survives_a_bad_paste_and_is_used_once() {
    let desk = Desk::new("", "").await;
    let callback = desk.approve(desk.run("login lab --detach").await.succeeds().trim()).await.unwrap();
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&desk.stored(".pending.json").metadata().unwrap()) & 0o777, 0o600);
    finish(&desk, "code=1&state=2").await.ends_with(1, "still pending");

    let query = callback.split_once('?').unwrap().1;
    let wrapped = format!("\"{}\r\n  {}\"", &query[..30], &query[30..]);
    let (one, other) = tokio::join!(finish(&desk, &wrapped), finish(&desk, &wrapped));
    assert_eq!((one.status + other.status, desk.count(Endpoint::Token)), (1, 1), "{one:?} {other:?}");
}

#[tokio::test]
async fn an_expired_detached_login_is_deleted_unused() {
    let desk = Desk::new("", "").await;
    let callback = desk.approve(desk.run("login lab --detach").await.succeeds().trim()).await.unwrap();
    let mut pending = desk.read(".pending.json");
    pending["expires_at"] = json!(1);
    desk.write(".pending.json", &pending);
    finish(&desk, &callback).await.ends_with(1, "has expired");
    assert!(!desk.stored(".pending.json").exists() && desk.count(Endpoint::Token) == 0);
}

#[tokio::test]
async fn a_fixed_https_redirect_is_finished_by_a_paste() {
    let desk = Desk::new("no-dcr", "registration.clients = [{ redirect-uris = ['https://app.example/back'] }]").await;
    desk.configure(
        "client_id: lab-client-id, client_secret: lab-client-secret, redirect_uri: 'https://app.example/back'",
    );
    log_in(&desk, Path::Paste).await.succeeds();
}

#[tokio::test]
async fn the_device_flow_shows_its_code_and_gets_a_refreshable_grant() {
    let desk = Desk::new("", "").await;
    let mut login = desk.start("login lab --device");
    let (page, code) = (login.line().await, login.line().await);
    assert!(page.ends_with(code.strip_prefix("Code: ").unwrap()), "{page} {code}");
    desk.visit(&page).await;
    login.finish().await.succeeds();
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.succeeds();
}

#[tokio::test]
async fn client_credentials_need_no_login_and_go_to_one_issuer_only() {
    let desk = Desk::new("", "registration.clients = [{}]").await;
    desk.configure("flow: client_credentials, client_id: lab-client-id, client_secret: lab-client-secret");
    desk.call().await.succeeds();
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.succeeds();
    assert_eq!(desk.count(Endpoint::Token), 2);

    desk.change(Change::Migrate(Migration::OtherOrigin));
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.ends_with(1, "`oauth.client_id` belongs to the issuer");
    assert_eq!(desk.secrets_sent_to(Party::Issuer(Issuer::B)), 0);
}

#[tokio::test]
async fn a_step_up_keeps_the_earlier_scopes_and_is_asked_for_once() {
    let desk = Desk::logged_in("", "scopes = { withheld = ['mcp:admin'], step-up = 'missing' }").await;
    desk.run("call lab write").await.ends_with(3, "mcp:write");
    desk.login().await.succeeds();
    desk.run("call lab write").await.succeeds();
    desk.run("call lab admin").await.ends_with(3, "mcp:admin");
    desk.login().await.succeeds();
    desk.run("call lab admin").await.ends_with(1, "already asked");
    let asked = desk.requests(Endpoint::Authorize).pop().unwrap();
    assert_eq!(asked.query.get("scope"), Some("mcp:read offline_access mcp:write mcp:admin"));
    assert_eq!(desk.count(Endpoint::Refresh), 0);
}

#[tokio::test]
async fn a_scope_that_the_issuer_refuses_spoils_one_login_only() {
    let desk = Desk::logged_in("", "scopes.refused = ['mcp:admin']").await;
    desk.run("call lab admin").await.ends_with(3, "mcp:admin");
    desk.login().await.ends_with(1, "invalid_scope");
    desk.call().await.succeeds();
    desk.login().await.succeeds();
}

#[tokio::test]
async fn a_client_that_the_issuer_forgot_is_registered_again() {
    let desk = Desk::logged_in("", "").await;
    desk.change(Change::Revoke(Revocation::Client));
    desk.login().await.succeeds();
    assert_eq!(desk.count(Endpoint::Register), 2);
}

#[tokio::test]
async fn where_the_issuer_cannot_be_asked_a_forgotten_client_costs_one_login() {
    let desk = Desk::logged_in("", "patches = [{ endpoint = 'revoke', instead = true, status = 404 }]").await;
    desk.change(Change::Revoke(Revocation::Client));
    let mut stranded = desk.start("login lab");
    if let Some(callback) = desk.approve(&stranded.line().await).await {
        // Its old port was taken meanwhile, so it has registered already.
        desk.visit(&callback).await;
    }
    drop(stranded);
    desk.login().await.succeeds();
    assert!(desk.count(Endpoint::Register) >= 2);
}

#[tokio::test]
async fn reauth_logs_in_only_where_it_is_needed() {
    let desk = Desk::logged_in("", "").await;
    assert_eq!(desk.run("reauth --all").await.succeeds(), "lab works.\n");
    desk.change(Change::Revoke(Revocation::Grant));
    desk.browse(desk.start("reauth --all")).await.succeeds();
    assert_eq!(desk.count(Endpoint::Token), 2);
}

#[tokio::test]
async fn remove_revokes_the_grant_and_leaves_only_the_lock() {
    let desk = Desk::logged_in("", "").await;
    desk.run("remove lab").await.succeeds();
    let left: Vec<_> = fs::read_dir(desk.path("mcp-tokens")).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!((left, desk.count(Endpoint::Revoke)), (vec![desk.stored(".json.refresh.lock")], 1));
}

#[tokio::test]
async fn a_login_with_a_stored_client_says_at_once_what_to_do_if_the_issuer_forgot_it() {
    let desk = Desk::new("", "").await;
    assert!(!desk.login().await.ends_with(0, "").contains("registers anew"));
    let mut again = desk.start("login lab");
    again.line().await;
    // Unless its old port was taken meanwhile.
    while desk.count(Endpoint::Register) == 1 && !again.remark().await.contains("registers anew") {}
}

#[tokio::test]
async fn a_failed_discovery_or_registration_names_its_own_cause() {
    let hidden = "issuer.path = '/o'\npatches = [{ endpoint = 'server-metadata', instead = true, status = 404 }]";
    Desk::new("", hidden).await.login().await.ends_with(1, "/o/.well-known/oauth-authorization-server");
    let moved = "patches = [{ endpoint = 'register', status = 301, redirect = '{stranger}/register' }]";
    assert!(!Desk::new("", moved).await.login().await.ends_with(1, "another origin").contains("redirect_host"));
}

#[tokio::test]
async fn hermes_key_for_a_foreign_resource_sends_the_servers_own_url() {
    let desk = Desk::new("prm-resource-other-host", "").await;
    desk.configure("trust_prm_resource: true");
    desk.login().await;
    let url = desk.lab.handle.stage().world.mcp_url();
    assert_eq!(desk.requests(Endpoint::Authorize)[0].query.get("resource"), Some(url.as_str()));
}

#[tokio::test]
async fn a_client_keeps_the_method_that_worked_where_the_metadata_lists_none() {
    let world = "registration.clients = [{}]\ntoken.auth-methods = ['client_secret_post']\n\
        patches = [{ endpoint = 'server-metadata', remove = ['token_endpoint_auth_methods_supported'] }]";
    let (desk, client) = (Desk::new("", world).await, "client_id: lab-client-id, client_secret: lab-client-secret");
    desk.configure(client);
    desk.login().await.ends_with(1, "oauth.token_endpoint_auth_method");
    desk.configure(&format!("{client}, token_endpoint_auth_method: client_secret_post"));
    desk.login().await.succeeds();
    desk.configure(client);
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.succeeds();
}
