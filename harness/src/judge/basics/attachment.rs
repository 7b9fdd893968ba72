//! What one login and the calls after it show about how a client is attached.

use std::time::Duration;

use super::{Health, Rung};
use crate::history::{Endpoint, Happening, History, Operation, Outcome, SecretKind, Task};
use crate::target::TargetFile;

/// A client that takes longer than this over a cold call makes a full run take minutes.
const SLOW_START: Duration = Duration::from_millis(300);

/// Each rung presumes those before it, so they end at the first that is broken.
pub(super) fn rungs(file: &TargetFile, history: &History) -> Vec<Rung> {
    let login = &history.operations[0];
    let mut calls = history.operations.iter().filter(|operation| operation.task == Task::Call);
    let first_call = calls.next().unwrap_or(login);
    let cold_call = calls.next_back().unwrap_or(first_call);
    let asked = |endpoint| history.requests_to(endpoint).next().is_some();
    let step = |passed: bool, summary: &str, operation: &Operation, fix: &str| match passed {
        true => Rung::sound(summary),
        false => Rung::new(Health::Broken, summary, account(history, operation).chain([format!("Fix: {fix}")])),
    };
    let by_kind = |adapter, program| if file.adapter.is_some() && file.login.is_none() { adapter } else { program };

    let found = format!("found {} {}", file.name, file.version.as_deref().unwrap_or_default());
    let mut rungs = vec![
        Rung::sound(found.trim_end()),
        step(
            !history.exchanges.is_empty(),
            "it starts, and reaches the server",
            login,
            by_kind(
                "`login` must connect to the `url` that `open` gave.",
                "put {url} in the command, in `env` or in `files`.",
            ),
        ),
        step(
            asked(Endpoint::Authorize),
            "the login URL is captured",
            login,
            by_kind(
                "`login` must send an `authorize` event with the URL.",
                "it must print the URL on one line, or open it with $BROWSER or xdg-open.",
            ),
        ),
        step(
            history.exchanges.iter().any(|exchange| exchange.issued(SecretKind::Access).is_some()),
            "the redirect comes back, and the code is redeemed",
            login,
            by_kind(
                "redeem the URL of the `callback` op, or declare `loopback` if the client listens for it.",
                "if it reads the redirect from stdin and does not listen for it, set `paste = true`.",
            ),
        ),
        step(
            login.worked(),
            "the login ends",
            login,
            by_kind("answer `ok` at its end.", "it must exit with status 0."),
        ),
        step(
            first_call.worked(),
            "a call arrives with a token",
            first_call,
            "a call must find the login's tokens, in the store or HOME, and make one MCP request with them.",
        ),
    ];
    if file.has("shared-store") {
        let fix = "keep tokens in the store, or declare `lacks = [\"shared-store\"]`, which leaves out the races.";
        rungs.push(step(cold_call.worked(), "a new process finds the tokens", cold_call, fix));
    }
    // Programs that insist on a terminal say so in many ways, at any point of a login.
    if let Some(broken) = rungs[..5].iter_mut().find(|rung| rung.health == Health::Broken)
        && !file.pty
        && (file.login.is_some() || file.adapter.is_none())
    {
        broken.details.push("If it wants a terminal, set `pty = true`.".to_owned());
    }
    let is_outside = file.service.as_ref().is_some_and(|service| service.start.is_some());
    if rungs[1].health == Health::Broken && is_outside && file.network.is_none() {
        rungs[1].details.push("If its replicas cannot reach this machine's loopback, add `[network]`.".to_owned());
    }
    rungs.extend(token_file(file, history));
    let took = cold_call.end().at.saturating_sub(cold_call.started.at);
    if took > SLOW_START && !file.slow && !file.has("reusable") {
        let advice = "Set `slow = true`, or make an adapter `reusable`, to keep a default run short.".to_owned();
        rungs.push(Rung::new(Health::Doubtful, format!("a cold call takes {} ms", took.as_millis()), [advice]));
    }
    rungs.extend(short_life(file, history));
    rungs.truncate(rungs.iter().position(|rung| rung.health == Health::Broken).map_or(usize::MAX, |broken| broken + 1));
    rungs
}

/// A token that a plan will end by the clock has to last until the calls before that step are over.
fn short_life(file: &TargetFile, history: &History) -> Option<Rung> {
    let issued = history.exchanges.iter().find(|exchange| exchange.issued(SecretKind::Access).is_some())?;
    let took = history.operations.last()?.end().at.saturating_sub(issued.arrived.at);
    // Twice as long for a busier machine, and a second for a client that counts whole ones.
    let enough = (2.0 * took.as_secs_f64()).ceil() + 1.0;
    let advice = format!("Set `short-life = {enough}`, or a token may run out before its plan means it to.");
    let summary = format!("a login's token has served its first calls after {} ms", took.as_millis());
    (2 * took > file.short_life() && file.has("refresh")).then(|| Rung::new(Health::Doubtful, summary, [advice]))
}

/// Advice for a reusable adapter that took this long to start. Its calls are quick, but each kill and each further world
/// costs a start.
pub fn adapter_start(file: &TargetFile, took: Duration) -> Option<Rung> {
    const ADVICE: &str =
        "Set `slow = true` and `jobs = 12`, or fewer for a start of seconds, so that it is started less often.";
    let summary = format!("its adapter takes {} ms to start", took.as_millis());
    let is_costly = took > SLOW_START && file.has("reusable") && file.jobs.is_none();
    is_costly.then(|| Rung::new(Health::Doubtful, summary, [ADVICE.to_owned()]))
}

pub(super) fn proxy(failure: Option<&str>) -> Rung {
    const SUMMARY: &str = "it works through a proxy, and trusts the proxy's CA";
    const ADVICE: &str = "It must honour HTTPS_PROXY and SSL_CERT_FILE. If it cannot, add `https-proxy` to `lacks`.";
    failure.map_or(Rung::sound(SUMMARY), |it| Rung::new(Health::Doubtful, SUMMARY, [it, ADVICE].map(str::to_owned)))
}

/// Judges a call that had no login before it.
pub(super) fn asks_for_login(history: &History) -> Rung {
    const SUMMARY: &str = "with no tokens, it asks for a login";
    let call = &history.operations[0];
    let (health, advice) = match call.outcome() {
        Some(Outcome::NeedsLogin(_)) => return Rung::sound(SUMMARY),
        Some(Outcome::Worked) => (Health::Broken, "Fix: a call must not log in by itself."),
        _ => (Health::Doubtful, "Describe that in `needs-login`, or have the adapter answer `needs_login`."),
    };
    Rung::new(health, SUMMARY, account(history, call).chain([advice.to_owned()]))
}

fn token_file(target: &TargetFile, history: &History) -> Option<Rung> {
    let named = target.token_file.as_ref()?;
    let files = history.events.iter().rev().find_map(|event| match &event.what {
        Happening::Inspected(files) => Some(files),
        _ => None,
    })?;
    let holders = files.iter().filter(|file| file.secrets.iter().any(|secret| secret.kind == SecretKind::Access));
    let holders: Vec<_> = holders.map(|file| format!("{{{}", file.path.replacen('/', "}/", 1))).collect();
    let summary = format!("{named} holds the tokens");
    // A file in which no token can be seen may be encrypted.
    Some(match holders.is_empty() || holders.iter().any(|it| it == named || *it == format!("{{store}}/{named}")) {
        true => Rung::sound(summary),
        false => Rung::new(Health::Broken, summary, [format!("Fix: `token-file` is {}.", holders.join(" or "))]),
    })
}

/// How an operation ended, its last request, and the end of its process's log.
fn account(history: &History, operation: &Operation) -> impl Iterator<Item = String> + use<> {
    let outcome = operation.outcome().map(|outcome| format!("The {} {outcome}.", operation.task));
    let last = history.during(operation).next_back().map(|exchange| {
        let entries: Vec<_> = exchange.entries().into_iter().map(|entry| entry.text).collect();
        format!("Its last request: {}", entries.join(" → "))
    });
    let log = history.outputs.iter().find(|output| output.process == operation.process);
    let lines: Vec<_> = log.iter().flat_map(|it| it.log.text.lines()).map(|line| format!("| {line:.200}")).collect();
    let earlier = lines.len().saturating_sub(8);
    outcome.into_iter().chain(last).chain(lines.into_iter().skip(earlier))
}
