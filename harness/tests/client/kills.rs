//! Kills at random moments of a login or a refresh.
//!
//! The issuer has a grace period, so a refresh whose answer died with its process can be repeated, and then no kill
//! at all may cost the grant.

use std::fs;
use std::time::Duration;

use grantlab::history::Endpoint;
use grantlab::world::Change;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::desk::{Desk, Running};

#[tokio::test]
async fn forty_kills_tear_no_file_and_lose_no_grant() {
    kill_repeatedly(40).await;
}

#[tokio::test]
#[ignore = "takes a minute: cargo test --workspace --test client -- --ignored"]
async fn a_thousand_kills_tear_no_file_and_lose_no_grant() {
    kill_repeatedly(1000).await;
}

async fn kill_repeatedly(kills: usize) {
    let mut rng = StdRng::seed_from_u64(9);
    let world = "token = { rotation = 'grace-timed', grace-seconds = 3600, padding = [4096, 0] }";
    let desk = Desk::logged_in("", world).await;
    let (mut killed, mut mid_save) = (0, 0);
    while killed < kills {
        desk.lab.handle.stage().history.exchanges.clear();
        let is_login = rng.random_bool(0.5);
        let (victim, endpoints) = match is_login {
            true => (begin_login_with_a_new_client(&desk).await, [Endpoint::Token; 2]),
            false => {
                desk.change(Change::ExpireAccessTokens);
                (desk.start("test lab"), [Endpoint::ResourceMetadata, Endpoint::Refresh])
            }
        };
        let (after, delay) = (endpoints[rng.random_range(0..2)], Duration::from_micros(rng.random_range(0..4000)));
        killed += usize::from(kill(&desk, victim, after, delay).await);
        mid_save += usize::from(desk.stored(".json.next").exists() || desk.stored(".client.json.next").exists());

        for suffix in [".json", ".client.json", ".meta.json", ".ext.json"] {
            let whole = serde_json::from_slice::<Value>(&fs::read(desk.stored(suffix)).unwrap());
            assert!(whole.is_ok(), "lab{suffix} is torn");
        }
        // A refresh shows that the tokens and the client still belong together.
        desk.change(Change::ExpireAccessTokens);
        desk.run("test lab").await.succeeds();
    }
    println!("{killed} kills, {mid_save} of them with a file staged");
}

/// A new client, so that the login has to replace several files at once.
async fn begin_login_with_a_new_client(desk: &Desk) -> Running {
    let doubt = serde_json::json!({ "doubted_client": desk.read(".client.json")["client_id"] });
    desk.write(".notes.json", &doubt);
    let mut login = desk.start("login lab");
    let callback = desk.approve(&login.line().await).await.unwrap();
    login.type_in(&callback).await;
    login
}

/// Kills it this long after its next request to an endpoint, and says whether it was still running.
async fn kill(desk: &Desk, mut victim: Running, after: Endpoint, delay: Duration) -> bool {
    desk.await_request(after).await;
    // The runtime's own timer has whole milliseconds only, and a save is shorter than that.
    tokio::task::spawn_blocking(move || std::thread::sleep(delay)).await.unwrap();
    victim.child.start_kill().unwrap();
    victim.finish().await.status == -1
}
