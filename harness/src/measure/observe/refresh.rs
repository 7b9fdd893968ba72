//! Rotation, reuse, grace, errors and revocation.

use super::grants::{Grants, Role, Step, issued};
use super::{NEVER_ISSUED, Server, web_url};
use crate::measure::{ErrorShape, Exchange, Grace, Refreshing, Replayed, Revocation, Simultaneous, Successor};
use crate::world::{ResourceParameter, Reuse};

/// The lengths that grace windows tend to have. A measured one is rounded to these.
pub(crate) const ROUND_SECONDS: [u64; 8] = [5, 10, 30, 60, 300, 1800, 3600, 86_400];

pub(super) fn observe(server: &Server) -> Refreshing {
    let grants = Grants::trace(server);
    let first = grants.refreshes().find(|step| step.worked());
    let refused = || grants.refreshes().filter(|step| !step.worked());
    let login_ends_others = login_ends_others(&grants);
    let outcome = |(step, spender): (&Step, &Exchange)| replayed(step.exchange, spender);
    let soonest = replays(&grants, false).min_by(|a, b| age(a).total_cmp(&age(b)));
    let outage = refused().find(|step| !is_foreign(server, step) && is_outage(&grants, step));
    let is_for_client = |step: &&Step| {
        step.exchange.client_id().as_deref() == Some(NEVER_ISSUED)
            || step.exchange.member("error") == Some("invalid_client") && !is_outage(&grants, step)
    };
    Refreshing {
        successor: grants.refreshes().find_map(successor),
        resource: resource(server, &grants),
        needs_scope: only_works(&grants, |step| step.has("scope")),
        failure_spends: refused().filter(|step| is_about_terms(step.exchange)).any(|step| {
            retries(&grants, step).next().is_some_and(|retry| retry.exchange.member("error") == Some("invalid_grant"))
        }),
        gives_dead_access: first.and_then(|step| {
            let old_was_denied = server.calls_under(grants.issued_before(step)?).next().map(|it| server.refuses(it));
            Some(server.refuses(server.calls_under(step.exchange).next()?)).filter(|_| old_was_denied != Some(true))
        }),
        ends_old_access: first.and_then(|step| ends_access(server, &grants, step)),
        login_ends_others,
        replay: soonest.map(outcome),
        older_replay: replays(&grants, true).next().map(outcome),
        grace: grace(&grants),
        reuse: reuse(&grants, login_ends_others == Some(false)),
        simultaneous: grants.0.iter().find_map(|step| simultaneous(&grants, step)),
        dead_token: dead_token(&grants, |step| is_for_client(&step)),
        unknown_client: refused()
            .filter(|step| step.exchange.status != 429)
            .find(is_for_client)
            .map(|step| step.exchange.error_shape()),
        outage: outage.map(|step| step.exchange.error_shape()),
        revocation: grants.0.iter().find_map(|step| revocation(server, &grants, step)),
    }
}

fn successor(step: &Step) -> Option<Successor> {
    step.exchange.member("access_token")?;
    match step.exchange.member("refresh_token") {
        None => Some(Successor::Omitted),
        Some(_) => Some(if issued(step.exchange)? == step.token? { Successor::Same } else { Successor::New }),
    }
}

/// The refreshes that present a refused token again.
fn retries<'a>(grants: &'a Grants, step: &'a Step) -> impl Iterator<Item = &'a Step<'a>> {
    grants.following(step, step.grant).filter(|retry| step.token.is_some() && retry.token == step.token)
}

/// Whether every refresh that worked had some trait, and one without it was refused although its token was good.
fn only_works(grants: &Grants, has_trait: impl Fn(&Step) -> bool) -> bool {
    let was_good = |step| retries(grants, step).any(Step::worked);
    grants.refreshes().filter(|step| step.worked()).all(&has_trait)
        && grants.refreshes().any(|step| !has_trait(step) && was_good(step))
}

fn resource(server: &Server, grants: &Grants) -> Option<ResourceParameter> {
    let is_foreign = |step: &&Step| is_foreign(server, step);
    let refuses = |with: bool| {
        let mut such = grants.refreshes().filter(|step| step.has("resource") == with && !is_foreign(step)).peekable();
        let named = such.peek().is_some_and(|step| step.exchange.member("error") == Some("invalid_target"));
        (named && !such.any(Step::worked)) || only_works(grants, |step| step.has("resource") != with)
    };
    match grants.refreshes().filter(|step| step.exchange.status != 429).find(is_foreign) {
        _ if refuses(true) => Some(ResourceParameter::Rejected),
        _ if refuses(false) => Some(ResourceParameter::Required),
        Some(step) if step.worked() => Some(ResourceParameter::Ignored),
        foreign => foreign.map(|_| ResourceParameter::Checked),
    }
}

/// Whether it asks for a resource that is neither the MCP server's nor the one that it publishes.
fn is_foreign(server: &Server, step: &Step) -> bool {
    let published = server.resource_metadata.and_then(|it| it.member("resource"));
    let asked = step.exchange.param("resource").filter(|asked| Some(*asked) != published).and_then(web_url);
    asked.zip(server.mcp_url.as_ref()).is_some_and(|(asked, own)| asked.origin() != own.origin())
}

fn is_about_terms(reply: &Exchange) -> bool {
    matches!(reply.member("error"), Some("invalid_target" | "invalid_scope"))
}

/// Whether a refusal was the server's own trouble: it says so, or the very same request worked later.
fn is_outage(grants: &Grants, step: &Step) -> bool {
    let reply = step.exchange;
    let words = reply.member("error_description").unwrap_or_default().to_ascii_lowercase();
    let has = |signs: &[&str]| words.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| signs.contains(&word));
    // A session that has timed out is really over.
    let says_so = has(&["502", "503", "504", "unavailable"])
        || has(&["timeout", "timed"]) && !has(&["session", "idle", "inactivity", "expired"]);
    let worked_later = retries(grants, step).any(|retry| retry.worked() && retry.exchange.params == reply.params);
    step.token != Some(NEVER_ISSUED) && (reply.is_transient() || says_so || worked_later)
}

fn dead_token(grants: &Grants, is_for_client: impl Fn(&Step) -> bool) -> Option<ErrorShape> {
    let is_dead = |step: &&Step| match step.role {
        _ if step.worked() || is_for_client(step) || is_about_terms(step.exchange) => false,
        _ if step.exchange.status == 429 => false,
        Role::Replay { .. } | Role::Overlap { .. } => step.exchange.status < 500,
        Role::Refresh => !is_outage(grants, step) && !retries(grants, step).any(Step::worked),
        Role::Login | Role::Revocation => false,
    };
    // A spent token shows best what a user's client will meet.
    let rank = |step: &&Step| (!matches!(step.role, Role::Replay { .. }), matches!(step.role, Role::Overlap { .. }));
    grants.0.iter().filter(is_dead).min_by_key(rank).map(|step| step.exchange.error_shape())
}

/// Whether a step ended the access token that its grant had, which worked until then.
fn ends_access(server: &Server, grants: &Grants, step: &Step) -> Option<bool> {
    let (old, at) = (grants.issued_before(step)?, &step.exchange.span);
    let worked = !server.refuses(server.calls_under(old).filter(|call| call.span.end <= at.start).last()?);
    let next = server.calls_under(old).find(|call| call.span.start >= at.end)?;
    let is_in_time = old.members["expires_in"].as_f64().is_none_or(|life| next.span.end < old.span.start + life);
    (worked && is_in_time).then(|| server.refuses(next))
}

fn login_ends_others(grants: &Grants) -> Option<bool> {
    grants.0.windows(2).find_map(|pair| {
        let [before, login] = pair else { return None };
        let was_alive = before.worked() && matches!(before.role, Role::Login | Role::Refresh);
        (was_alive && matches!(login.role, Role::Login)).then(|| Some(!grants.lives_after(login, before.grant)?))?
    })
}

/// Each replay, with the request that spent its token.
fn replays<'a>(grants: &'a Grants, of_older: bool) -> impl Iterator<Item = (&'a Step<'a>, &'a Exchange)> {
    grants.0.iter().filter(|step| step.exchange.status < 500).filter_map(move |step| match step.role {
        Role::Replay { spender, older } if older == of_older => Some((step, spender)),
        _ => None,
    })
}

fn age((step, spender): &(&Step, &Exchange)) -> f64 {
    step.exchange.span.start - spender.span.end
}

fn replayed(reply: &Exchange, spender: &Exchange) -> Replayed {
    match issued(reply) {
        _ if !reply.gave_tokens() => Replayed::Refused,
        None => Replayed::AccessOnly,
        token if token == reply.param("refresh_token") => Replayed::Itself,
        token if token == issued(spender) => Replayed::SameReply,
        Some(_) => Replayed::NewPair,
    }
}

fn grace(grants: &Grants) -> Option<Grace> {
    let ages = |worked| replays(grants, false).filter(move |(step, _)| step.worked() == worked).map(|it| age(&it));
    let Some(honoured) = ages(true).reduce(f64::max) else {
        let soonest = ages(false).reduce(f64::min).filter(|age| *age >= ROUND_SECONDS[0] as f64);
        return soonest.map(|age| Grace::AtMost(age.ceil() as u64));
    };
    let round_below = |age: f64| ROUND_SECONDS.into_iter().rfind(|round| *round as f64 <= age);
    Some(match ages(false).filter(|age| *age > honoured).reduce(f64::min) {
        Some(age) if ROUND_SECONDS.iter().filter(|it| (honoured..=age).contains(&(**it as f64))).count() > 1 => {
            Grace::Between(honoured as u64, age.ceil() as u64)
        }
        Some(age) => Grace::About(round_below(age).filter(|it| *it as f64 > honoured).unwrap_or(age.ceil() as u64)),
        None => Grace::AtLeast(round_below(honoured).unwrap_or(0)),
    })
}

/// `siblings_live` says that a login alone does not end the client's other grants.
fn reuse(grants: &Grants, siblings_live: bool) -> Option<Reuse> {
    let mut refused = grants.0.iter().filter(|step| matches!(step.role, Role::Replay { .. }) && !step.worked());
    let (step, lives) = refused.find_map(|step| Some((step, grants.lives_after(step, step.grant)?)))?;
    let mut siblings =
        grants.0[..step.index].iter().filter(|it| matches!(it.role, Role::Login) && it.grant != step.grant);
    let sibling_lives = siblings.next_back().and_then(|sibling| grants.lives_after(step, sibling.grant));
    Some(match lives {
        true => Reuse::Refuse,
        false if siblings_live && sibling_lives == Some(false) => Reuse::RevokeClient,
        false => Reuse::RevokeFamily,
    })
}

fn simultaneous(grants: &Grants, step: &Step) -> Option<Simultaneous> {
    let Role::Overlap { other } = step.role else { return None };
    // The winner is the one that was given a new refresh token.
    let won = |it: &Exchange| issued(it).is_some_and(|issued| Some(issued) != step.token);
    let (winner, loser) = if won(other) { (other, step.exchange) } else { (step.exchange, other) };
    won(winner)
        .then(|| Simultaneous { loser: replayed(loser, winner), grant_lives: grants.lives_after(step, step.grant) })
}

fn revocation(server: &Server, grants: &Grants, step: &Step) -> Option<Revocation> {
    (matches!(step.role, Role::Revocation) && step.grant != step.index).then(|| Revocation {
        refused: (!step.exchange.succeeded()).then(|| step.exchange.error_shape()),
        ends_refresh: grants.lives_after(step, step.grant).map(|lives| !lives),
        ends_access: ends_access(server, grants, step),
    })
}
