//! What each rule demands, how binding it is, and where that is written. The text lives in `suites/rules/`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use grantlab_reports::{Finding, Harm, Level};
use serde::Deserialize;

use super::Breach;
use crate::document::{Document, did_you_mean};
use crate::history::Expiry;

/// One requirement on a client.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Rule {
    /// `area.name`.
    #[serde(skip)]
    pub id: String,
    /// Its level from `since` on.
    pub level: Level,
    /// What it demands.
    pub requirement: String,
    /// Where that is written.
    pub source: String,
    /// The first MCP revision in which it has its level.
    pub since: Option<String>,
    /// Its level before that, if it applies there at all.
    pub earlier: Option<Level>,
    /// The last revision that has it.
    pub until: Option<String>,
    /// What goes wrong for users without it.
    pub why: String,
    /// How to meet it.
    pub fix: String,
    /// What of it cannot be judged from outside, and why. If no case proves the rule, that is all of it.
    pub unjudged: Option<String>,
    /// What a breach costs users.
    #[serde(default)]
    pub harm: Harm,
    /// Whether it decides one of a report's answers.
    #[serde(default)]
    pub decisive: bool,
    /// The rules whose breach, in the same history, explains this one's.
    #[serde(default)]
    pub symptom_of: Vec<String>,
    /// Whether a strict server must refuse a breach of it, which explains whatever fails next.
    #[serde(default)]
    pub fatal: bool,
    /// Whether it demands that something works, so that a failed login or call can break it.
    #[serde(default)]
    pub liveness: bool,
    /// Whether a client may break it in every plan alike. If the basics show that, only its own cases report it.
    #[serde(default)]
    pub habit: bool,
    /// What a client must show to pass, beyond meeting the rule's situation.
    pub evidence: Option<Evidence>,
    /// The way in which tokens must expire in the cases that prove it.
    pub expiry: Option<Expiry>,
    /// Whether it is about what a client keeps, or does apart from logging in, so that one run of it cannot show it.
    #[serde(default)]
    pub needs_more_than_one_run: bool,
}

/// What a client must show to pass a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// A call that was owed worked under a token from a refresh.
    OwedCall,
    /// The plan's last call worked.
    Recovery,
    /// The same plan without its migration makes it refresh.
    WouldRefresh,
    /// It worked or, where the case allows that, refused in good order.
    WorksOrRefuses,
}

impl Rule {
    /// Its level in a revision, or None if it does not apply there. Revisions are dates, so they sort as text.
    pub fn level_in(&self, revision: &str) -> Option<Level> {
        match (&self.since, &self.until) {
            (_, Some(until)) if revision > until.as_str() => None,
            (Some(since), _) if revision < since.as_str() => self.earlier,
            _ => Some(self.level),
        }
    }

    /// Its level and the revisions that have it, such as `MUST from 2026-07-28, PRACTICE before`.
    pub fn levels(&self) -> String {
        let name = |level| format!("{level:?}").to_uppercase();
        let mut text = name(self.level);
        text.extend(self.since.iter().map(|since| format!(" from {since}")));
        text.extend(self.until.iter().map(|until| format!(" up to {until}")));
        text.extend(self.earlier.map(|earlier| format!(", {} before", name(earlier))));
        text
    }

    /// A breach of it, as a report has it.
    pub fn finding(&self, revision: &str, breach: &Breach) -> Finding {
        Finding {
            rule: self.id.clone(),
            level: self.level_in(revision).unwrap_or(self.level),
            message: breach.message.clone(),
            witnesses: breach.witnesses.iter().map(|moment| moment.seq).collect(),
            symptom_of: None,
            accepted: false,
        }
    }

    /// Its entry in a report, unless it is no part of the revision and was never exercised.
    pub fn entry(&self, revision: &str, exercised: u64) -> Option<grantlab_reports::Rule> {
        Some(grantlab_reports::Rule {
            id: self.id.clone(),
            // A case in another revision can exercise a rule that this one lacks.
            level: self.level_in(revision).or((exercised > 0).then_some(self.level))?,
            requirement: self.requirement.clone(),
            source: self.source.clone(),
            why: self.why.clone(),
            fix: self.fix.clone(),
            harm: self.harm,
            decisive: self.decisive,
            exercised,
        })
    }
}

static RULES: LazyLock<BTreeMap<String, Rule>> = LazyLock::new(|| {
    let areas = grantlab_suites::RULES.documents().flat_map(|(area, text)| {
        let rules: BTreeMap<String, Rule> = Document::new(area, text).parse().expect("the built-in rules are valid");
        rules.into_iter().map(move |(name, rule)| Rule { id: format!("{area}.{name}"), ..rule })
    });
    areas.map(|rule| (rule.id.clone(), rule)).collect()
});

/// Every rule, by id.
pub fn all() -> impl Iterator<Item = &'static Rule> {
    RULES.values()
}

/// The rule with this id, or a message that suggests the nearest.
pub fn find(id: &str) -> Result<&'static Rule, String> {
    RULES
        .get(id)
        .ok_or_else(|| format!("there is no rule `{id}`{}", did_you_mean(id, RULES.keys().map(String::as_str))))
}
