//! Rotation, reuse, grace, errors and revocation.

use serde_json::json;

use super::{TOKEN_ENDPOINT, Writer};
use crate::measure::{ErrorBody, ErrorShape, Grace, ROUND_SECONDS, Refreshing, Replayed, Revocation, Successor};
use crate::world::{ResourceParameter, Reuse, Rotation};

pub(super) fn write(writer: &mut Writer, seen: &Refreshing) {
    match seen.successor {
        Some(Successor::Omitted) => writer.quirk("refresh-omits-refresh-token"),
        Some(Successor::Same) => writer.quirk("refresh-echoes-same-token"),
        Some(Successor::New) | None => rotation(writer, seen),
    }
    let is_taken = writer.quirks.contains(&"resource-param-rejected");
    match seen.resource {
        Some(ResourceParameter::Rejected) => writer.quirk("refresh-rejects-resource"),
        Some(ResourceParameter::Required) => writer.quirk("refresh-requires-resource"),
        Some(other) if is_taken => writer.set_over_quirk("token.refresh-resource", other),
        other => writer.set("token.refresh-resource", other),
    }
    writer.quirk_if(seen.needs_scope, "refresh-needs-scope");
    writer.set("token.failed-refresh-spends", seen.failure_spends);
    writer.set("token.refresh-gives-dead-access", seen.gives_dead_access);
    writer.set("token.refresh-revokes-access", seen.ends_old_access);
    writer.quirk_if(seen.login_ends_others == Some(true), "new-login-revokes-old-grants");
    errors(writer, seen);
    seen.revocation.iter().for_each(|it| revocation(writer, it));
}

fn rotation(writer: &mut Writer, seen: &Refreshing) {
    // A capture may show a race and no other replay.
    let raced = seen.simultaneous.filter(|_| seen.replay.is_none());
    let raced_reuse = raced.filter(|it| it.loser == Replayed::Refused).and_then(|it| it.grant_lives);
    let reuse = seen.reuse.or(raced_reuse.map(|lives| if lives { Reuse::Refuse } else { Reuse::RevokeFamily }));
    let covers_older = seen.older_replay.map(|older| older != Replayed::Refused);
    let (rotation, quirk) = match seen.replay.or(raced.map(|it| it.loser)).or(seen.older_replay) {
        None => return,
        Some(Replayed::Refused) => {
            return match reuse {
                Some(Reuse::Refuse) => writer.set("token.rotation", Rotation::Refuse),
                Some(Reuse::RevokeFamily) => writer.quirk("rotation-reuse-detection"),
                Some(Reuse::RevokeClient) => writer.quirk("reuse-revokes-all-for-user"),
                None => {}
            };
        }
        Some(Replayed::NewPair)
            if covers_older == Some(false) && !matches!(seen.grace, Some(Grace::About(_) | Grace::Between(..))) =>
        {
            (Rotation::GraceOneGeneration, "grace-one-generation")
        }
        Some(Replayed::NewPair) => (Rotation::GraceTimed, "grace-up-to-60s"),
        Some(Replayed::SameReply) => (Rotation::GraceSameResponse, "grace-replays-same-response"),
        Some(Replayed::AccessOnly) => (Rotation::GraceAccessOnly, "grace-returns-at-only"),
        Some(Replayed::Itself) => (Rotation::GraceSpentToken, "grace-returns-spent-rt"),
    };
    writer.quirk(quirk);
    writer.set("token.reuse", reuse.filter(|reuse| *reuse != rotation.reuse()));
    if rotation != Rotation::GraceOneGeneration {
        writer.set("token.grace-seconds", seen.grace.map(seconds));
        let generations = covers_older.map(|covers| if covers { Rotation::GraceTimed.grace_generations() } else { 1 });
        writer.set("token.grace-generations", generations.filter(|count| *count != rotation.grace_generations()));
    }
}

/// A window whose end was not seen gets the next usual length, of a minute or more.
fn seconds(grace: Grace) -> u64 {
    match grace {
        Grace::About(seconds) | Grace::AtMost(seconds) => seconds,
        Grace::Between(least, most) => seconds(Grace::AtLeast(least)).min(most - 1),
        Grace::AtLeast(seconds) => ROUND_SECONDS.into_iter().find(|it| *it > seconds.max(59)).unwrap_or(2 * seconds),
    }
}

fn errors(writer: &mut Writer, seen: &Refreshing) {
    let (mut dead, mut unknown) = (ErrorShape::oauth(400, "invalid_grant"), ErrorShape::oauth(401, "invalid_client"));
    if [&seen.dead_token, &seen.unknown_client].iter().all(|it| it.as_ref().is_some_and(|it| it.status == 200)) {
        writer.quirk("token-error-with-200");
        (dead.status, unknown.status) = (200, 200);
    }
    if let Some(shape) = &seen.dead_token {
        let quirk = match &shape.body {
            _ if shape.says("unauthorized_client") => Some("dead-rt-unauthorized-client"),
            _ if shape.says("invalid_request") => Some("dead-rt-invalid-request"),
            ErrorBody::OtherJson => Some("dead-rt-no-error-member"),
            _ => None,
        };
        if let Some(quirk) = quirk {
            writer.quirk(quirk);
            dead.body = shape.body.clone();
        }
        let refusals = ["unknown-token", "expired", "spent", "revoked"];
        writer.reshape(json!({"endpoint": "refresh", "when": {"refusal": refusals}}), &dead, shape);
    }
    if let Some(shape) = &seen.unknown_client {
        writer.reshape(json!({"endpoint": TOKEN_ENDPOINT, "when": {"refusal": "unknown-client"}}), &unknown, shape);
    }
    match &seen.outage {
        Some(shape) if *shape == ErrorShape::oauth(503, "temporarily_unavailable") => {
            writer.quirk("refresh-upstream-transient")
        }
        Some(shape) if *shape == ErrorShape::oauth(401, "invalid_grant") => writer.quirk("transient-invalid-grant"),
        Some(shape) => writer.refuse(json!({"endpoint": "refresh", "nth": 1}), shape),
        None => {}
    }
}

fn revocation(writer: &mut Writer, seen: &Revocation) {
    match (&seen.refused, seen.ends_refresh) {
        (Some(shape), _) => writer.refuse(json!({"endpoint": "revoke"}), shape),
        (None, Some(false)) => writer.patch(json!({"endpoint": "revoke"}), json!({"instead": true})),
        (None, _) => writer.set("token.access-outlives-grant", seen.ends_access.map(|ends| !ends)),
    }
}
