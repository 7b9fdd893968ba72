//! However a host ends `mcp-grant`, a token request that is under way is still saved.

use std::fs;

use grantlab::history::Endpoint;
use grantlab::net::{Point, Subject};
use grantlab::world::Change;
use rustix::process::{Signal, kill_process, kill_process_group};

use crate::desk::{Desk, Running, eventually, has_ended};

/// Its output is read to the end, which shows that the helper holds none of its pipes.
async fn end(running: Running, signals: &[Signal], as_group: bool) {
    for signal in signals {
        // It may be gone by now.
        let _ =
            if as_group { kill_process_group(running.pid(), *signal) } else { kill_process(running.pid(), *signal) };
    }
    assert_ne!(running.finish().await.status, 0);
}

const ENDINGS: [&[Signal]; 3] = [&[Signal::INT, Signal::TERM, Signal::KILL], &[Signal::HUP], &[Signal::KILL]];

#[tokio::test]
async fn a_refresh_outlives_its_process_and_its_group() {
    // A signal that this process ignores, as under `nohup`, would be ignored by its children too. A caught one is not.
    let _hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    for (signals, as_group) in ENDINGS.into_iter().flat_map(|signals| [(signals, false), (signals, true)]) {
        let desk = Desk::logged_in("", "").await;
        end(desk.hold_a_refresh().await, signals, as_group).await;
        desk.lab.handle.stage().release(Subject::Refresh);
        desk.call().await.succeeds();
        assert_eq!(desk.count(Endpoint::Refresh), 1, "{signals:?}");
    }
}

#[tokio::test]
async fn a_code_exchange_outlives_its_process_group() {
    let desk = Desk::new("", "").await;
    desk.lab.handle.stage().hold(Subject::Token, Point::AfterCommit);
    let mut login = desk.start("login lab");
    let callback = desk.approve(&login.line().await).await.unwrap();
    login.type_in(&callback).await;
    desk.await_request(Endpoint::Token).await;
    end(login, &[Signal::KILL], true).await;
    desk.lab.handle.stage().release(Subject::Token);
    eventually("the login is saved", || desk.stored(".json").exists()).await;
    desk.call().await.succeeds();
}

#[tokio::test]
async fn the_helper_ignores_a_service_managers_signals_and_shows_no_secret() {
    let desk = Desk::logged_in("", "").await;
    let call = desk.hold_a_refresh().await;
    let [helper] = call.helpers()[..] else { panic!("one helper makes the request") };
    let [arguments, environment] = ["cmdline", "environ"]
        .map(|file| fs::read_to_string(format!("/proc/{}/{file}", helper.as_raw_nonzero())).unwrap());
    assert_eq!(arguments, "mcp-grant\0--token-helper\0");
    assert_eq!(desk.lab.handle.stage().world.redact(&environment).secrets, []);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        kill_process(helper, signal).unwrap();
    }
    desk.lab.handle.stage().release(Subject::Refresh);
    call.finish().await.succeeds();
    assert_eq!(desk.count(Endpoint::Refresh), 1);
}

#[tokio::test]
async fn a_helper_that_has_spent_nothing_ends_with_its_caller() {
    let desk = Desk::logged_in("", "").await;
    desk.change(Change::ExpireAccessTokens);
    desk.lab.handle.stage().hold(Subject::Metadata, Point::BeforeCommit);
    let call = desk.start("test lab");
    eventually("discovery is held", || desk.lab.handle.stage().held(Subject::Metadata).count() > 0).await;
    let [helper] = call.helpers()[..] else { panic!("one helper makes the request") };
    end(call, &[Signal::TERM], false).await;
    eventually("the helper ends", || has_ended(helper)).await;
    assert_eq!(desk.count(Endpoint::Refresh), 0);
}

#[tokio::test]
async fn a_helper_that_is_killed_is_reported() {
    let desk = Desk::logged_in("", "").await;
    let call = desk.hold_a_refresh().await;
    kill_process(call.helpers()[0], Signal::KILL).unwrap();
    call.finish().await.ends_with(1, "ended without an answer");
}

#[tokio::test]
async fn a_save_that_fails_is_tried_again_after_its_caller_has_gone() {
    let desk = Desk::logged_in("", "").await;
    let mut call = desk.hold_a_refresh().await;
    desk.obstruct_saving();
    desk.lab.handle.stage().release(Subject::Refresh);
    assert!(call.remark().await.starts_with("warning: cannot"));
    end(call, &[Signal::KILL], true).await;
    let peer = desk.start("test lab");
    fs::remove_dir(desk.stored(".json.next")).unwrap();
    peer.finish().await.succeeds();
    assert_eq!(desk.count(Endpoint::Refresh), 1);
}

#[tokio::test]
#[ignore = "takes 30 s: cargo test --workspace --test client -- --ignored"]
async fn a_save_that_fails_for_longer_than_its_caller_waits_is_not_lost() {
    let desk = Desk::logged_in("", "").await;
    let call = desk.hold_a_refresh().await;
    desk.obstruct_saving();
    desk.lab.handle.stage().release(Subject::Refresh);
    call.finish().await.ends_with(1, "saved as soon as that is put right");
    fs::remove_dir(desk.stored(".json.next")).unwrap();
    desk.call().await.succeeds();
    assert_eq!(desk.count(Endpoint::Refresh), 1);
}
