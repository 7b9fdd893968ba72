//! A plan with several MCP servers. Each server's part of the history is judged as if it were the whole, and then what
//! the parts did to each other.

use super::outage::is_refused_refresh;
use super::{Doubt, Judge, Recorded, Recordings, Ruling};
use crate::history::{Endpoint, Happening, History, Issuer, Recording, SecretKind};
use crate::plan::Plan;
use crate::rules::{Assessment, Breach, Run, situations};
use crate::world::{Migration, Revocation};

const SEPARATE_GRANTS: &str = "servers.separate-grants";

impl Judge<'_> {
    pub(super) fn read_several(self, plan: &Plan, whole: Recorded, recordings: &mut Recordings) -> Option<Ruling> {
        let mut assessment = Run::of(&whole).assess_across_servers();
        let mut parts = Vec::new();
        for server in plan.servers_in_use() {
            let part = self.read_one(plan, part_at(server, &whole), recordings)?;
            if let Some(breach) = self.blame_other_servers(plan, server, &part, recordings)? {
                assessment.add(breach);
            }
            parts.push(part);
        }
        for part in &parts {
            assessment.exercised.extend(&part.exercised);
            part.breaches.iter().for_each(|breach| assessment.add(breach.clone()));
        }
        let mut situations: Vec<_> = parts.iter().flat_map(|part| part.situations.clone()).collect();
        situations.sort_unstable();
        situations.dedup();
        let doubt = parts.iter().find_map(|part| part.doubt.clone()).or_else(|| lack(plan, &whole, &assessment));
        Some(Ruling {
            breaches: assessment.breaches,
            exercised: assessment.exercised,
            situations,
            excuses: parts.iter().flat_map(|part| part.excuses.clone()).collect(),
            longest_hold: parts.iter().filter_map(|part| part.longest_hold).max(),
            doubt,
            remark: None,
            flaky: None,
            sweep: None,
            recording: whole,
        })
    }

    /// A login is lost to another server's processes if it is kept without them. Where its own processes raced, chance
    /// may make that difference.
    fn blame_other_servers(
        self,
        plan: &Plan,
        server: usize,
        part: &Ruling,
        recordings: &mut Recordings,
    ) -> Option<Option<Breach>> {
        let is_loss = |breach: &&Breach| breach.text().symptom_of.iter().any(|cause| cause == SEPARATE_GRANTS);
        let may_blame = plan.servers_in_use().len() > 1 && !situations::overlapped(&Run::of(&part.recording));
        let Some(loss) = part.breaches.iter().find(is_loss).filter(|_| may_blame) else { return Some(None) };
        let control = plan.only_at(server);
        let recorded = recordings.of_control(&control, |it| it.history.has_hang())?;
        let alone = self.read_one(&control, part_at(server, &recorded), recordings)?;
        let is_kept =
            alone.breaches.is_empty() && alone.doubt.is_none() && goes_as_far(&alone.recording, &part.recording);
        let message =
            format!("MCP server {}'s login is kept if no other server is used. Here, {}", server + 1, loss.message);
        Some(is_kept.then(|| Breach { rule: SEPARATE_GRANTS, message, ..loss.clone() }))
    }
}

/// Whether the control got through as many refreshes as the part did, and through the one that was refused there.
fn goes_as_far(control: &Recording, part: &Recording) -> bool {
    let granted = |it: &Recording| {
        it.history.requests_to(Endpoint::Refresh).filter(|it| it.issued(SecretKind::Access).is_some()).count()
    };
    granted(control) >= granted(part) + usize::from(part.history.exchanges.iter().any(is_refused_refresh))
}

/// A rule that the case proves, and that no part has exercised.
fn lack(plan: &Plan, whole: &Recording, assessment: &Assessment) -> Option<Doubt> {
    let untested = || plan.rules().find(|rule| !assessment.exercised.contains(rule.id.as_str()));
    let unseen =
        || Some(Doubt::firm(format!("{} was not tested, since its situation never occurred.", untested()?.id)));
    Doubt::of_missed_point(plan, &whole.history).or_else(unseen)
}

/// What a world with only this server would have recorded.
fn part_at(server: usize, whole: &Recording) -> Recorded {
    let (run, all) = (Run::of(whole), &whole.history);
    let mut history = History { exchanges: Vec::new(), ..all.clone() };
    history
        .exchanges
        .extend(all.exchanges.iter().filter(|it| run.server_of(it).is_none_or(|at| at == server)).cloned());
    history.operations.retain(|operation| operation.server == server);
    history.events.retain_mut(|event| match event.what {
        Happening::RevokedAt(at) => {
            event.what = Happening::Revoked(Revocation::Grant);
            at == server
        }
        Happening::Migrated(migration) => server == 0 || migration == Migration::TokenEndpoint,
        _ => true,
    });
    let mut config = whole.config.clone();
    if let Some(further) = server.checked_sub(1).map(|index| whole.config.further_servers[index]) {
        config.issuer.starts_as = (further.issuer == Issuer::B).then_some(Migration::OtherOrigin);
        config.issuer.migrates = None;
    }
    Recording { history, config, origins: whole.origins.clone(), mcp_urls: vec![whole.mcp_urls[server].clone()] }.into()
}
