//! How tokens are kept. `store.atomic` has no check here: the judge blames it for a call that a half-made save has cost.

use super::refresh::blame_late_use;
use super::{Check, Judgement, Run, durability, exposure};
use crate::history::{Happening, Moment, Outcome, Party, Secret, SecretKind, StoreFile, Tamper};

pub(super) const CHECKS: &[Check] = &[
    Check::where_staged("store.private", exposure::private),
    Check::where_staged("store.modes", exposure::modes),
    Check::where_staged("store.durable", durability::durable),
    Check::where_staged("store.absolute-expiry", |run, it| blame_late_use(run, true, it)),
    Check::everywhere("store.url-bound", url_bound),
    Check::where_staged("store.failed-login", failed_login),
    Check::where_staged("store.corrupt", corrupt),
];

fn url_bound(run: &Run, judgement: &mut Judgement) {
    let Some(changed) = run.history.when(&Happening::Tampered(Tamper::Repoint)) else { return };
    judgement.exercised_if(run.history.operations.iter().any(|operation| operation.started > changed));
    for exchange in run.history.between(changed, Moment::NEVER).iter().filter(|it| it.request.party == Party::Stranger)
    {
        if let Some((token, _)) = exchange.request.secrets.iter().find(|(secret, _)| is_token(secret)) {
            let message = format!("{} sent {token} to the server that its name now points to.", exchange.by);
            judgement.broken(message, [changed, exchange.arrived]);
        }
    }
}

/// That the old credentials still work is for the case to expect.
fn failed_login(run: &Run, judgement: &mut Judgement) {
    for login in run.history.operations.iter().filter(|it| it.task.is_login() && !it.worked()) {
        judgement.exercised_if(true);
        let mut files = looks(run, login.end()).next().unwrap_or_default().iter();
        let left = files.find(|file| file.secrets.iter().any(|secret| secret.kind == SecretKind::Verifier));
        // A killed process had no chance to tidy up.
        if let Some(file) = left.filter(|_| matches!(login.outcome(), Some(Outcome::Error(_) | Outcome::NeedsLogin(_))))
        {
            judgement
                .broken(format!("{}'s failed login left its verifier in {}.", login.process, file.path), [login.end()]);
        }
    }
}

fn corrupt(run: &Run, judgement: &mut Judgement) {
    const REPORTS: [&str; 8] =
        ["damage", "corrupt", "invalid", "malformed", "pars", "unreadable", "cannot read", "json"];

    let Some(damaged) = run.history.when(&Happening::Tampered(Tamper::Corrupt)) else { return };
    for operation in run.history.operations.iter().filter(|operation| operation.started > damaged) {
        judgement.exercised_if(true);
        let (name, witnesses) = (operation.process, [damaged, operation.end()]);
        let log = run.history.outputs.iter().find(|output| output.process == name).map(|output| &output.log);
        let trace =
            log.is_some_and(|log| ["panicked at", "Traceback (most"].iter().any(|sign| log.text.contains(sign)));
        if trace || matches!(operation.outcome(), Some(Outcome::Crashed(_))) {
            judgement.broken(format!("{name} crashed on the damaged token file."), witnesses);
        }
        if let Some(token) = log.and_then(|log| log.secrets.iter().find(|secret| is_token(secret))) {
            judgement.broken(format!("{name} quoted {token} from the damaged token file."), witnesses);
        }
        let (Some(before), Some(after)) = (looks(run, damaged).next(), looks(run, operation.end()).next()) else {
            continue;
        };
        // Moving it aside keeps it. A store that works on, as from its journal, has lost nothing.
        let mut later = run.history.operations.iter().filter(|it| it.started > damaged);
        let is_noticed = later.next().is_some_and(|first| !first.worked());
        let mut tokens = before.iter().filter(|file| is_noticed && file.holds_token());
        let lost = tokens.find(|file| after.iter().all(|kept| kept.digest != file.digest));
        if let Some(file) = lost.filter(|_| !run.history.has_said(damaged, &REPORTS)) {
            judgement.broken(format!("{name} overwrote the damaged {} without a word about it.", file.path), witnesses);
        }
    }
}

fn is_token(secret: &Secret) -> bool {
    matches!(secret.kind, SecretKind::Access | SecretKind::Refresh)
}

/// What each search of the store after this moment found.
fn looks<'a>(run: &Run<'a>, after: Moment) -> impl Iterator<Item = &'a [StoreFile]> + use<'a> {
    run.history.events_between(after, Moment::NEVER).iter().filter_map(|event| match &event.what {
        Happening::Inspected(files) => Some(files.as_slice()),
        _ => None,
    })
}
