//! Measures how early a client refreshes. With the wrong margin, it refreshes at every turn or never by the clock.
//!
//! Each probe issues a token of some lifetime and calls at once. A refresh shows that the margin is at least what was
//! left of the token by then, and a call without one that it is less. So a slow client widens the bounds, and never
//! falsifies them.

use super::probe::{Prober, call};
use super::refreshing::Layout;
use crate::history::{Endpoint, Exchange, History, Name};
use crate::plan::Lifespan;
use crate::rules::situations::is_token_refusal;

/// The margins that are tried before any other, in seconds.
const USUAL: [u32; 14] = [0, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 900];
/// Allows for clients that count whole seconds.
const TOLERANCE: f64 = 1.0;
/// How much longer than a margin a probe's token lasts, at the least.
const ROOM: f64 = 4.0;
const MOST_PROBES: usize = 16;

/// How early a client refreshes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Margin {
    Seconds(u32),
    /// It refreshes a token however long that has left.
    Unbounded,
    /// A probe failed.
    Unknown,
}

pub(super) fn measure(prober: &mut Prober, layout: Layout) -> Option<Margin> {
    let declared = prober.target.margin.unwrap_or(0);
    let (mut least, mut most, mut room) = (0.0, f64::INFINITY, ROOM);
    let mut longest_refreshed = 0.0;
    for _ in 0..MOST_PROBES {
        let fits = |margin: &u32| (least - TOLERANCE..=most + TOLERANCE).contains(&f64::from(*margin));
        let usual: Vec<u32> = USUAL.into_iter().filter(fits).collect();
        let guess = match Some(declared).filter(fits).or(usual.get(usual.len() / 2).copied()) {
            Some(guess) => f64::from(guess),
            None if most.is_infinite() => return Some(Margin::Unbounded),
            None => f64::midpoint(least, most).round(),
        };
        let lifetime = if most > guess + room {
            guess + room
        } else if longest_refreshed < guess - 2.0 * TOLERANCE {
            guess - 2.0 * TOLERANCE
        } else {
            return Some(Margin::Seconds(guess as u32));
        };
        match probe(prober, layout, lifetime as i64)? {
            Seen::Refreshed { age } => {
                (least, room) = (least.max(lifetime - age), room.max(age.ceil() + 2.0));
                longest_refreshed = lifetime.max(longest_refreshed);
            }
            Seen::Kept { age } => most = most.min(lifetime - age),
            Seen::Failed => break,
        }
    }
    Some(Margin::Unknown)
}

/// What a client did with a token of some age, in seconds.
enum Seen {
    Refreshed { age: f64 },
    Kept { age: f64 },
    Failed,
}

fn probe(prober: &mut Prober, layout: Layout, lifetime: i64) -> Option<Seen> {
    let mut plan = prober.after_login([call(Name::nth(0))]);
    plan.processes = Lifespan::New;
    plan.set_world("token", "lifetime", lifetime);
    Some(seen(&prober.run(&layout.apply(plan))?.history).unwrap_or(Seen::Failed))
}

/// A client may start its token's clock at any time from the login's request to the login's end.
fn seen(history: &History) -> Option<Seen> {
    let issued = history.requests_to(Endpoint::Token).next()?.arrived.at;
    let is_news = |it: &&Exchange| it.request.endpoint == Endpoint::Refresh || is_token_refusal(it);
    let [login, call] = &history.operations[..] else { return None };
    match history.exchanges.iter().find(is_news) {
        Some(refresh) if !is_token_refusal(refresh) => {
            Some(Seen::Refreshed { age: refresh.arrived.at.saturating_sub(issued).as_secs_f64() })
        }
        refusal if refusal.is_some() || call.worked() => {
            Some(Seen::Kept { age: call.started.at.saturating_sub(login.end().at).as_secs_f64() })
        }
        _ => None,
    }
}
