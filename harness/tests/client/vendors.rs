//! Every vendor works by default, or with the settings that the errors name. `docs/client.md` has the same table.

use futures_util::{StreamExt, stream};
use grantlab::preset::BuiltIn;
use grantlab::world::Change;

use crate::desk::{Desk, Ran};

/// Each setting must be named by the failure that comes without it. `{named}` is the value that it gives.
const SETTINGS: &[(&str, &[&str])] = &[
    ("asana", &[CLIENT]),
    ("atlassian-v2", &["issuer: {named}"]),
    ("auth0", &["authorize_params: {audience: '{url}'}"]),
    ("aws-api-gateway", &["redirect_host: localhost"]),
    ("cognito", &["assume_pkce: true", "scope: 'mcp:read'"]),
    ("dropbox", &["send_resource: login"]),
    ("entra", &["assume_pkce: true", "send_resource: never", "refresh_scope: true"]),
    ("github", &[CLIENT]),
    ("google", &["issuer: {named}", "authorize_params: {access_type: offline}"]),
    ("pagerduty", &["issuer: {named}"]),
    ("salesforce", &["redirect_host: localhost"]),
    ("slack", &["token_type: user"]),
    ("basic-needs-body-id", &["basic_with_client_id: true"]),
    ("dcr-needs-initial-token", &["registration_token: lab-initial-token"]),
    ("issuer-is-cdn-alias", &["issuer: {named}"]),
    ("prm-resource-other-host", &["resource: {named}"]),
    ("prm-scopes-unknown-to-as", &["scope: 'mcp:read'"]),
    ("refresh-without-scope-changes-scope", &["refresh_scope: true"]),
];
const CLIENT: &str = "client_id: lab-client-id, client_secret: lab-client-secret";

/// Figma is excused only under its real name, and Stripe's preset refuses every refreshed token.
const BEYOND_SETTINGS: [&str; 3] = ["figma", "figma-allowlist", "stripe"];

#[tokio::test]
async fn each_vendor_works_by_default_or_with_the_settings_that_its_errors_name() {
    let vendors = BuiltIn::all().filter(|preset| preset.area.is_none()).map(|vendor| vendor.name);
    let plain = vendors.filter(|name| !BEYOND_SETTINGS.contains(name) && SETTINGS.iter().all(|(it, _)| it != name));
    let all = plain.map(|name| (name, &[][..])).chain(SETTINGS.iter().copied());
    let check = async |(name, settings): (&str, &[&str])| {
        let desk = Desk::new(name, "").await;
        let mut applied = Vec::new();
        for setting in settings {
            // This vendor's error page never calls back, so only the timeout ends the login.
            let (ran, said) =
                work(&desk, name, if name == "salesforce" { "timeout: 0.1".to_owned() } else { applied.join(", ") })
                    .await;
            let key = format!("`oauth.{}", setting.split_once(':').unwrap().0);
            let Some((_, after)) = said.split_once(&key).filter(|_| ran.status != 0) else {
                panic!("{name} without {setting}: {said}")
            };
            let named = after.trim_start_matches(": ").split('`').next().unwrap();
            let url = desk.lab.handle.stage().world.mcp_url();
            applied.push(setting.replace("{named}", &format!("'{named}'")).replace("{url}", &url));
        }
        let (ran, said) = work(&desk, name, applied.join(", ")).await;
        assert_eq!(ran.status, 0, "{name}: {said}");
    };
    stream::iter(all).for_each_concurrent(4, check).await;
}

/// Logs in and calls across two expiries. Returns the first failure, and all that went to stderr.
async fn work(desk: &Desk, preset: &str, settings: String) -> (Ran, String) {
    desk.configure(&settings);
    let mut ran = desk.login().await;
    let mut transcript = ran.err.clone();
    for _ in 0..2 {
        if ran.status == 0 {
            // Slack's tokens never expire.
            if preset != "slack" {
                desk.change(Change::ExpireAccessTokens);
            }
            ran = desk.call().await;
            transcript += &ran.err;
        }
    }
    (ran, transcript)
}
