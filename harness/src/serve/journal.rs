//! Turns a growing history into log lines and findings, and keeps it from growing without bound.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use grantlab_reports::{Case, FORMAT, Finding, Report, Standing, Target, Verdict};

use super::Line;
use crate::history::{Endpoint, Exchange, Happening, History, Moment};
use crate::net::Stage;
use crate::rules::{Assessment, Breach, Run, catalog};

type Listener = Box<dyn FnMut(&[Line]) + Send>;

#[derive(Default)]
pub(super) struct Journal {
    /// Tells this log from the one before a reset or a restart.
    pub id: u64,
    pub listener: Option<Listener>,
    pub requests: u64,
    /// Everything up to here has been logged and judged.
    seen: Moment,
    /// Exchanges up to here may have lost what they were judged by, so no offence among them counts any more.
    horizon: Moment,
    lines: VecDeque<Line>,
    numbered: u64,
    /// For each broken rule, its latest offence, and a case with its findings.
    broken: BTreeMap<&'static str, (Moment, Case)>,
    exercised: BTreeSet<&'static str>,
}

const LINES_KEPT: usize = 2000;
/// How many of the latest exchanges are kept to judge the next ones by, of refreshes and calls and of the rest.
const CONTEXT: usize = 128;
const FINDINGS_FOR_A_RULE: usize = 20;

impl Journal {
    pub fn new() -> Self {
        Self { id: rand::random(), ..Self::default() }
    }

    /// `wording` replaces the text of the latest event.
    pub fn catch_up(&mut self, stage: &mut Stage, wording: Option<String>) {
        let mut lines = self.news(stage);
        if let Some((line, wording)) = lines.last_mut().zip(wording) {
            line.text = wording;
        }
        if lines.is_empty() {
            return;
        }
        // What came before a change of behaviour was judged by the behaviour that it met.
        if stage.history.events_between(self.seen, Moment::NEVER).iter().any(|it| it.what == Happening::Configured) {
            self.move_horizon(&stage.history);
        }
        let now = stage.now();
        lines.extend(self.judge(stage, now));
        self.seen = now;
        self.trim(&mut stage.history);
        self.publish(lines);
    }

    pub fn reset(&mut self, stage: &mut Stage) {
        stage.history = History::default();
        *self = Self { listener: self.listener.take(), numbered: self.numbered, seen: stage.now(), ..Self::new() };
        // Only for the listener, which still shows what came before.
        self.note(stage, "everything is reset".to_owned());
        self.lines.clear();
    }

    pub fn note(&mut self, stage: &mut Stage, text: String) {
        self.publish(vec![Line::of_change(stage.now(), text)]);
    }

    pub fn lines_after(&self, number: u64) -> Vec<Line> {
        self.lines.range(self.lines.partition_point(|line| line.number <= number)..).cloned().collect()
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.broken.values().flat_map(|(_, case)| case.findings.clone()).collect();
        findings.sort_by_key(|finding| finding.witnesses.last().copied());
        findings
    }

    pub fn report(&self, stage: &Stage) -> Report {
        let revision = stage.world.config().mcp.revision.as_str();
        // The timeline of each case is that of its first finding.
        let first = |(_, case): &(Moment, Case)| Case { findings: case.findings[..1].to_vec(), ..case.clone() };
        let mut cases: Vec<_> = self.broken.values().map(first).collect();
        if cases.is_empty() {
            let reason = match stage.world.config().token.resources.is_empty() {
                true => self.exercised.is_empty().then_some("no client did anything that a rule judges."),
                false => {
                    Some("only the issuer's requests were seen. Your MCP server, and calls to it, were not judged.")
                }
            };
            let reason = reason.map(str::to_owned);
            let verdict = if reason.is_some() { Verdict::Inconclusive } else { Verdict::Pass };
            let standing = if reason.is_some() { Standing::Unexpected } else { Standing::Clear };
            let title = "The requests that the server got".to_owned();
            cases.push(Case { id: "serve/session".to_owned(), title, verdict, standing, reason, ..Case::default() });
        }
        let entry = |rule: &catalog::Rule| rule.entry(revision, self.exercised.contains(rule.id.as_str()).into());
        Report {
            format: FORMAT,
            target: Target { name: "your client".to_owned(), ..Target::default() },
            harness: env!("CARGO_PKG_VERSION").to_owned(),
            revision: revision.to_owned(),
            seconds: stage.elapsed().as_secs_f64(),
            notes: vec![
                "Only requests were judged: not the client's store, its output or how its calls ended.".to_owned(),
            ],
            cases,
            rules: catalog::all().filter_map(entry).collect(),
            ..Report::default()
        }
    }

    fn news(&mut self, stage: &Stage) -> Vec<Line> {
        let mut news = Vec::new();
        for exchange in &stage.history.exchanges {
            news.extend(exchange.held.filter(|at| *at > self.seen).map(|at| (at, Line::of_hold(exchange, at))));
            if let Some(ended) = exchange.ended.filter(|(at, _)| *at > self.seen) {
                self.requests += 1;
                news.push((ended.0, Line::of_end(exchange, ended, &stage.world)));
            }
        }
        let events = stage.history.events_between(self.seen, Moment::NEVER).iter();
        news.extend(events.filter_map(|event| Some((event.at, Line::of_change(event.at, event.entry()?.text)))));
        news.sort_by_key(|(at, _)| *at);
        news.into_iter().map(|(_, line)| line).collect()
    }

    fn judge(&mut self, stage: &Stage, now: Moment) -> Vec<Line> {
        let mcp_url = stage.world.mcp_url();
        let (config, origins) = (stage.world.config(), stage.world.origins());
        let Assessment { mut breaches, exercised } =
            Run::new(&stage.history, config, &origins, &mcp_url).assess(|_| true);
        // The other rules pass only on how calls ended, which is not seen here.
        let needs_no_call = |rule: &&str| catalog::find(rule).is_ok_and(|rule| rule.evidence.is_none());
        self.exercised.extend(exercised.into_iter().filter(needs_no_call));
        self.exercised.extend(breaches.iter().map(|breach| breach.rule));

        // A rule gives only its first breach, which hides later ones. Nobody reads repeats in a flood, so spare the work.
        let flooded = stage.history.exchanges.len() > 4 * CONTEXT;
        for breach in
            breaches.iter_mut().filter(|breach| !flooded && !self.is_new(breach) && self.has_room(breach.rule))
        {
            let Some((latest, _)) = self.broken.get(breach.rule) else { continue };
            let exchanges = stage.history.between(*latest, Moment::NEVER).to_vec();
            let later = History { exchanges, events: stage.history.events.clone(), ..History::default() };
            if let Some(repeat) = Run::new(&later, config, &origins, &mcp_url).breach_of(breach.rule) {
                *breach = repeat;
            }
        }

        let mut lines = Vec::new();
        for breach in breaches {
            let Ok(rule) = catalog::find(breach.rule) else { continue };
            if !self.is_new(&breach) || !self.has_room(breach.rule) {
                continue;
            }
            let finding = rule.finding(config.mcp.revision.as_str(), &breach);
            let (latest, case) = self.broken.entry(breach.rule).or_insert_with(|| {
                let (id, timeline) =
                    (format!("serve/{}", rule.id), stage.history.excerpt(std::slice::from_ref(&finding)));
                let (verdict, standing) = (Verdict::Fail, Standing::Unexpected);
                (now, Case { id, title: rule.requirement.clone(), verdict, standing, timeline, ..Case::default() })
            });
            *latest = offence(&breach);
            lines.push(Line::of_finding(&finding, if case.findings.is_empty() { &rule.fix } else { "" }, now));
            case.findings.push(finding);
        }
        lines
    }

    fn is_new(&self, breach: &Breach) -> bool {
        offence(breach) > self.broken.get(breach.rule).map_or(self.horizon, |(latest, _)| self.horizon.max(*latest))
    }

    fn has_room(&self, rule: &str) -> bool {
        self.broken.get(rule).is_none_or(|(_, case)| case.findings.len() < FINDINGS_FOR_A_RULE)
    }

    /// Refreshes and calls are counted apart, so that a flood of them does not push out the login that they came from.
    fn trim(&mut self, history: &mut History) {
        let routine =
            |exchange: &Exchange| usize::from(matches!(exchange.request.endpoint, Endpoint::Refresh | Endpoint::Mcp));
        let mut left = [0, 0];
        history.exchanges.iter().for_each(|exchange| left[routine(exchange)] += 1);
        if left.iter().any(|count| *count > 2 * CONTEXT) {
            history.exchanges.retain(|exchange| {
                left[routine(exchange)] -= 1;
                left[routine(exchange)] < CONTEXT || exchange.ended.is_none()
            });
            self.move_horizon(history);
        }
        history.events.drain(..history.events.len().saturating_sub(CONTEXT));
    }

    /// A request that is still in flight has yet to be judged, and so has all that came after it.
    fn move_horizon(&mut self, history: &History) {
        let in_flight = history.exchanges.iter().find(|exchange| exchange.ended.is_none());
        let before = in_flight.map(|first| Moment { seq: first.arrived.seq - 1, ..first.arrived });
        self.horizon = before.map_or(self.seen, |before| before.min(self.seen));
    }

    fn publish(&mut self, mut lines: Vec<Line>) {
        for line in &mut lines {
            self.numbered += 1;
            line.number = self.numbered;
        }
        if let Some(listener) = &mut self.listener {
            listener(&lines);
        }
        self.lines.extend(lines);
        self.lines.drain(..self.lines.len().saturating_sub(LINES_KEPT));
    }
}

fn offence(breach: &Breach) -> Moment {
    breach.witnesses.last().copied().unwrap_or_default()
}
