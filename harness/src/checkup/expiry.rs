//! Finds out whether a client refreshes after a 401. If it does not, no race that begins with one can be staged.

use super::{Check, Health, drive};
use crate::history::{Endpoint, Expiry};
use crate::target::{Target, TargetError};

pub(super) async fn check(target: &Target) -> Result<Check, TargetError> {
    const SUMMARY: &str = "it refreshes when a plan ends its token";

    let by_clock = target.file.expiry == Some(Expiry::ByClock);
    let how = if by_clock { "by-clock" } else { "at-server" };
    let history = drive(target, &format!("steps = [{{ login = 'a' }}, {{ expire = '{how}' }}]")).await?;
    let advice = match history.requests_to(Endpoint::Refresh).next() {
        Some(_) => return Ok(Check::sound(SUMMARY)),
        None if by_clock => "It lets its token run out. If it never refreshes, set `lacks = [\"refresh\"]`.",
        None => "It does not after a 401. Set `expiry = \"by-clock\"`, or that one fault fails most races.",
    };
    Ok(Check::new(Health::Doubtful, SUMMARY, [advice.to_owned()]))
}
