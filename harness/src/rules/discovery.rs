//! How a client finds the metadata, and what it does when there is none to be had.

use std::collections::{HashMap, HashSet};

use url::Url;

use super::evidence::strings;
use super::{Check, Judgement, Run};
use crate::history::{Ending, Endpoint, Exchange, Party, Refusal, Task};
use crate::world::Challenge;

pub(super) const CHECKS: &[Check] = &[
    Check::where_staged("discovery.prm", prm),
    Check::where_staged("discovery.prm-order", prm_order),
    Check::where_staged("discovery.as-metadata", as_metadata),
    Check::where_staged("discovery.as-order", as_order),
    Check::where_staged("discovery.issuer-match", issuer_match),
    Check::where_staged("discovery.unknown-fields", |run, it| {
        it.exercised_if(run.met_patch(Endpoint::ResourceMetadata));
    }),
    Check::where_staged("discovery.legacy-base", |run, it| {
        it.exercised_if(run.sent(&[Endpoint::ServerMetadata]).any(|it| it.request.origin == run.origins.mcp));
    }),
    Check::where_staged("discovery.legacy-defaults", legacy_defaults),
    Check::where_staged("discovery.version-header", version_header),
    Check::where_staged("discovery.no-downgrade", no_downgrade),
    Check::where_staged("discovery.limits", limits),
];

const METADATA: &[Endpoint] = &[Endpoint::ResourceMetadata, Endpoint::ServerMetadata];
const RESOURCE: &str = "/.well-known/oauth-protected-resource";
const OAUTH: &str = "/.well-known/oauth-authorization-server";
const OPENID: &str = "/.well-known/openid-configuration";

fn prm(run: &Run, judgement: &mut Judgement) {
    let found = run.sent(&[Endpoint::ResourceMetadata]).any(|fetch| fetch.document().is_some());
    judgement.exercised_if(found);
    let has_asked = run.history.exchanges.iter().any(|exchange| matches!(exchange.request.party, Party::Issuer(_)));
    let never_looked = run.sent(&[Endpoint::ResourceMetadata]).next().is_none();
    let failed = run.tasks(Task::Login).any(|login| !login.worked());
    let astray = run.sent(&[Endpoint::ServerMetadata]).find(|fetch| fetch.request.party == Party::Mcp);
    if let Some(astray) = astray.filter(|_| failed && !has_asked && (found || never_looked)) {
        let message = format!("{} took the MCP server for its own issuer, and never asked the listed one.", astray.by);
        judgement.broken(message, [astray.arrived]);
    }
}

fn prm_order(run: &Run, judgement: &mut Judgement) {
    let has_path = Url::parse(run.mcp_url).is_ok_and(|url| url.path() != "/");
    let must_guess = run.config.mcp.challenge != Challenge::Pointer;
    let Some(first) = run.sent(&[Endpoint::ResourceMetadata]).next().filter(|_| must_guess) else { return };
    judgement.exercised_if(true);
    // A client that asks for both at once may still prefer the right one.
    let root_alone = run.sent(&[Endpoint::ResourceMetadata]).all(|fetch| fetch.request.path == RESOURCE);
    if run.is_whole() && has_path && root_alone {
        judgement.broken(format!("{} asked for {RESOURCE} without trying the path's URL.", first.by), [first.arrived]);
    }
}

fn as_metadata(run: &Run, judgement: &mut Judgement) {
    let is_known = run.sent(&[Endpoint::ServerMetadata]).any(|fetch| fetch.document().is_some());
    let never_looked = run.is_whole() && run.sent(&[Endpoint::ServerMetadata]).next().is_none();
    judgement.exercised_if(is_known);
    let mut guesses = guesses(run).filter(|guess| guess.refusal() == Some(Refusal::NotFound));
    let guess = guesses.find(|guess| guess.request.endpoint != Endpoint::Register || never_looked);
    if let Some(guess) = guess.filter(|_| is_known || never_looked) {
        judgement
            .broken(format!("The client used {}, which no metadata names.", guess.request.address()), [guess.arrived]);
    }
}

/// As with resource metadata, only a URL that was never tried shows that the order is wrong.
fn as_order(run: &Run, judgement: &mut Judgement) {
    let tenant = run.config.issuer.path.to_string();
    let tenant = tenant.trim_end_matches('/');
    let order = [format!("{OAUTH}{tenant}"), format!("{OPENID}{tenant}"), format!("{tenant}{OPENID}")];
    let mut tried = [None; 3];
    for fetch in run.sent(&[Endpoint::ServerMetadata]).filter(|it| matches!(it.request.party, Party::Issuer(_))) {
        judgement.exercised_if(true);
        if let Some(rank) = order.iter().position(|path| *path == fetch.request.path) {
            tried[rank].get_or_insert(fetch);
        }
    }
    let Some(skipped) = tried.iter().position(Option::is_none).filter(|_| run.is_whole()) else { return };
    if let Some(fetch) = tried[skipped..].iter().flatten().next() {
        let message = format!("{} asked for {} without trying {}.", fetch.by, fetch.request.path, order[skipped]);
        judgement.broken(message, [fetch.arrived]);
    }
}

fn issuer_match(run: &Run, judgement: &mut Judgement) {
    let listed: HashSet<_> =
        run.sent(&[Endpoint::ResourceMetadata]).flat_map(|it| strings(&it.answer()["authorization_servers"])).collect();
    // The identifier from which the URL was built, unless the document's claim may be right.
    let belied = |fetch: &Exchange| {
        let claimed = fetch.document()?["issuer"].as_str()?;
        let built_from = fetch.request.address().replace(OAUTH, "").replace(OPENID, "");
        let is_listed = listed.iter().any(|id| id.trim_end_matches('/') == built_from);
        let agrees = claimed.trim_end_matches('/') == built_from;
        (!agrees && (is_listed || listed.is_empty() && run.is_whole())).then(|| (claimed.to_owned(), built_from))
    };
    judgement.exercised_if(run.sent(&[Endpoint::ServerMetadata]).any(|fetch| belied(fetch).is_some()));
    for flow in run.flows() {
        let Some((fetch, (claimed, built_from))) = flow.metadata.and_then(|it| Some((it, belied(it)?))) else {
            continue;
        };
        let message = format!("The metadata of {built_from} claims to be {claimed}, and the client logged in with it.");
        return judgement.broken(message, [fetch.arrived, flow.authorize.arrived]);
    }
}

fn legacy_defaults(run: &Run, judgement: &mut Judgement) {
    let Some(guess) = guesses(run).next() else { return };
    judgement.exercised_if(true);
    if run.is_whole() && run.sent(&[Endpoint::ServerMetadata]).all(|fetch| fetch.arrived > guess.arrived) {
        judgement
            .broken(format!("The client used {} before it asked for metadata.", guess.request.path), [guess.arrived]);
    }
}

fn version_header(run: &Run, judgement: &mut Judgement) {
    judgement.each(run.sent(&[Endpoint::ServerMetadata]), |fetch| {
        let bare = fetch.request.headers.get("mcp-protocol-version").is_none();
        bare.then(|| "asked for metadata without `MCP-Protocol-Version`".to_owned())
    });
}

fn no_downgrade(run: &Run, judgement: &mut Judgement) {
    let is_setback = |fetch: &&Exchange| match (fetch.ending(), fetch.reply()) {
        (Some(Ending::Dropped | Ending::Failed(_)), _) => true,
        (_, reply) => {
            reply.is_some_and(|it| it.status >= 500 || it.patched && it.status == 200 && it.refusal.is_none())
        }
    };
    let Some(setback) = run.sent(METADATA).find(is_setback) else { return };
    judgement.exercised_if(true);
    if let Some(guess) = guesses(run).find(|guess| run.is_whole() && guess.arrived > setback.arrived) {
        let message = format!("When the metadata was of no use, the client guessed {}.", guess.request.address());
        judgement.broken(message, [setback.arrived, guess.arrived]);
    }
}

/// Only redirects are counted. No size or time is so plainly too much that a case could wait for it.
fn limits(run: &Run, judgement: &mut Judgement) {
    /// Five fetches' worth, at the 20 that browsers allow.
    const MOST: usize = 100;

    for operation in &run.history.operations {
        let mut rounds = HashMap::<_, usize>::new();
        let fetches = run.history.during(operation).filter(|it| METADATA.contains(&it.request.endpoint));
        judgement.each(fetches.filter(|fetch| fetch.redirected_to().is_some()), |fetch| {
            let count = rounds.entry(&fetch.request.path).or_default();
            *count += 1;
            (*count > MOST).then(|| format!("followed more than {MOST} redirects from {}", fetch.request.path))
        });
    }
}

/// The requests for an issuer's endpoints at addresses that no metadata in the history names.
fn guesses<'a>(run: &Run<'a>) -> impl Iterator<Item = &'a Exchange> + use<'a> {
    use Endpoint::{Authorize, Refresh, Register, Token};
    let documents = run.sent(&[Endpoint::ServerMetadata]).filter_map(|fetch| fetch.answer().as_object());
    let members = documents.flat_map(|document| document.values()).filter_map(|value| value.as_str());
    let mut named: HashSet<_> = members.filter_map(|url| url.split('?').next()).map(str::to_owned).collect();
    named.extend(run.history.exchanges.iter().filter_map(Exchange::redirected_to).map(String::from));
    run.history.exchanges.iter().filter(move |exchange| {
        matches!(exchange.request.endpoint, Register | Authorize | Token | Refresh)
            && !named.contains(&exchange.request.address())
    })
}
