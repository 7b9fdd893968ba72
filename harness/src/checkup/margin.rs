//! Measures how early a client refreshes. With the wrong margin declared, it refreshes at every turn or never by the clock.

use super::{Check, Health, drive};
use crate::history::Endpoint;
use crate::target::{Target, TargetError};

/// The margins that are told apart, in seconds.
const USUAL: [u32; 13] = [0, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600];
/// How much longer than a margin a probe's token lasts: enough for a login and a call, and less than a step of [`USUAL`].
const ROOM: u32 = 4;

pub(super) async fn check(target: &Target) -> Result<Check, TargetError> {
    let declared = target.file.margin.unwrap_or(0);
    let is_enough = !refreshes_at_once(target, declared.saturating_add(ROOM)).await?;
    if is_enough && (declared <= 2 || refreshes_at_once(target, declared - 1).await?) {
        return Ok(Check::sound(format!("a refresh margin of {declared} s fits")));
    }

    let mut candidates = &USUAL[..];
    let mut measured = None;
    while let Some(margin) = candidates.get(candidates.len() / 2) {
        let (smaller, larger) = (&candidates[..candidates.len() / 2], &candidates[candidates.len() / 2 + 1..]);
        (candidates, measured) = match refreshes_at_once(target, margin + ROOM).await? {
            true => (larger, measured),
            false => (smaller, Some(margin)),
        };
    }
    let summary = format!("a refresh margin of {declared} s fits");
    Ok(match measured {
        Some(margin) if *margin == declared => Check::sound(summary),
        Some(margin) => Check::new(Health::Broken, summary, [format!("Fix: set `margin = {margin}`.")]),
        None => Check::new(Health::Doubtful, summary, ["It refreshes even a token with ten minutes left.".to_owned()]),
    })
}

async fn refreshes_at_once(target: &Target, lifetime: u32) -> Result<bool, TargetError> {
    let history = drive(target, &format!("world.token.lifetime = {lifetime}\nsteps = [{{ login = 'a' }}]")).await?;
    // On a slow machine the token may really be near its end by the time of a call.
    let issued = history.requests_to(Endpoint::Token).next().map(|exchange| exchange.arrived.at).unwrap_or_default();
    let mut refreshes = history.requests_to(Endpoint::Refresh);
    Ok(refreshes.next().is_some_and(|refresh| refresh.arrived.at.saturating_sub(issued).as_secs() < (ROOM / 2).into()))
}
