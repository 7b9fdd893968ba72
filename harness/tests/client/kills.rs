//! Kills of a process and its helper at random moments of a login or a refresh.
//!
//! The issuer has a grace period, so a refresh whose answer died with its process can be repeated, and then no kill
//! at all may cost the grant.

use std::fs;
use std::time::Duration;

use grantlab::net::{Point, Subject};
use grantlab::world::Change;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::desk::{Desk, Running, eventually, has_ended};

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
    while killed < kills || mid_save == 0 {
        assert!(killed < 20 * kills, "no kill fell within a save");
        desk.lab.handle.stage().history.exchanges.clear();
        let subject = [Subject::Token, Subject::Token, Subject::Metadata, Subject::Refresh][rng.random_range(0..4)];
        desk.lab.handle.stage().hold(subject, Point::AfterCommit);
        let victim = match subject {
            Subject::Token => begin_login_with_a_new_client(&desk).await,
            _ => {
                desk.change(Change::ExpireAccessTokens);
                desk.start("test lab")
            }
        };
        killed += usize::from(kill(&desk, victim, subject, Duration::from_micros(rng.random_range(0..4000))).await);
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

/// Kills it this long after the answer to its held request, and says whether its helper was still running.
async fn kill(desk: &Desk, mut victim: Running, subject: Subject, delay: Duration) -> bool {
    eventually("the request is held", || desk.lab.handle.stage().held(subject).count() > 0).await;
    // A stopped parent reaps no helper, whose id therefore stays its own.
    kill_process(victim.pid(), Signal::STOP).unwrap();
    let helpers = victim.helpers();
    desk.lab.handle.stage().release(subject);
    // The runtime's own timer has whole milliseconds only, and a save is shorter than that.
    tokio::task::spawn_blocking(move || std::thread::sleep(delay)).await.unwrap();
    let is_hit = helpers.iter().any(|helper| !has_ended(*helper));
    helpers.into_iter().for_each(|helper| kill_process(helper, Signal::KILL).unwrap());
    victim.child.start_kill().unwrap();
    victim.finish().await;
    is_hit
}
