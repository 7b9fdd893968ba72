//! Grants that Hermes obtained, whose files do not say how the server lists their issuer.

use std::fs;

use grantlab::history::{Endpoint, Issuer, Party};
use grantlab::world::{Change, Migration};

use crate::desk::Desk;

/// Only release 0.19 leaves the issuer out of the token and client files.
async fn logged_in_by_hermes(preset: &str, is_0_19: bool) -> Desk {
    let desk = Desk::new(preset, "").await;
    let first = desk.login().await;
    if let Some((_, named)) = first.err.split_once("`oauth.issuer: ") {
        desk.configure(&format!("issuer: '{}'", named.split('`').next().unwrap()));
        desk.login().await.succeeds();
        desk.configure("");
    }
    fs::remove_file(desk.stored(".ext.json")).unwrap();
    for (suffix, member) in [(".json", "hermes_issuer"), (".client.json", "issuer")].into_iter().filter(|_| is_0_19) {
        let mut file = desk.read(suffix);
        file[member].take();
        desk.write(suffix, &file);
    }
    desk
}

#[tokio::test]
async fn an_issuer_that_is_listed_under_another_name_has_not_changed() {
    for (preset, is_0_19) in
        [("atlassian-v2", true), ("atlassian-v2", false), ("pagerduty", true), ("pagerduty", false)]
    {
        for first in ["test lab", "doctor lab"] {
            let desk = logged_in_by_hermes(preset, is_0_19).await;
            for command in [first, "test lab"] {
                desk.change(Change::ExpireAccessTokens);
                desk.run(command).await.succeeds();
            }
            assert_eq!(desk.count(Endpoint::Refresh), 2);
            assert!(desk.read(".json")["refresh_token"].is_string());
        }
    }
}

#[tokio::test]
async fn such_an_entry_cannot_move_the_token_endpoint() {
    let desk = logged_in_by_hermes("pagerduty", true).await;
    desk.call().await.succeeds();
    desk.behave_as(
        "pagerduty",
        "patches = [{ endpoint = 'server-metadata', members.token_endpoint = '{stranger}/token' }]",
    );
    desk.change(Change::ExpireAccessTokens);
    desk.call().await.succeeds();
    assert_eq!((desk.count(Endpoint::Refresh), desk.secrets_sent_to(Party::Stranger)), (1, 0));
}

#[tokio::test]
async fn after_a_migration_the_grant_goes_nowhere_and_its_file_is_left_alone() {
    for migration in [Migration::OtherOrigin, Migration::OtherTenant, Migration::Impostor] {
        let desk = logged_in_by_hermes("", true).await;
        let before = fs::read(desk.stored(".json")).unwrap();
        desk.change(Change::Migrate(migration));
        desk.change(Change::ExpireAccessTokens);
        desk.call().await.ends_with(3, "issuer changed");
        assert_eq!(desk.secrets_sent_to(Party::Issuer(Issuer::B)), 0);
        assert_eq!(fs::read(desk.stored(".json")).unwrap(), before);
    }
}
