//! Checks step by step that a target is attached rightly, so that no client is blamed for its target file.

mod attachment;
mod expiry;
mod margin;

use crate::document::Document;
use crate::driver::{self, Pace};
use crate::history::History;
use crate::target::{Target, TargetError};

/// One step of a checkup.
#[derive(Clone, Debug)]
pub struct Check {
    /// How it went.
    pub health: Health,
    /// What was checked, or found.
    pub summary: String,
    /// What happened instead, and what to do.
    pub details: Vec<String>,
}

/// How a [`Check`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// As it should.
    Sound,
    /// A run works, but could be faster or say more.
    Doubtful,
    /// A run's verdicts would mislead.
    Broken,
}

/// Reports each check as it ends, up to the first that is broken.
pub async fn examine(target: &Target, mut report: impl FnMut(Check)) -> Result<(), TargetError> {
    let file = &target.file;
    report(Check::sound(format!("found {} {}", file.name, file.version.as_deref().unwrap_or_default()).trim_end()));

    // With a rule to prove, the store is searched after each step.
    let history = drive(target, "proves = ['store.private']\nsteps = [{ login = 'a' }]").await?;
    for check in attachment::checks(target, &history) {
        let is_broken = check.health == Health::Broken;
        report(check);
        if is_broken {
            return Ok(());
        }
    }
    if !file.has("one-shot") {
        report(attachment::asks_for_login(&drive(target, "steps = [{ call = 'a' }]").await?));
    }
    if file.has("refresh") {
        report(margin::check(target).await?);
        report(expiry::check(target).await?);
    }
    Ok(())
}

impl Check {
    fn sound(summary: impl Into<String>) -> Self {
        Self::new(Health::Sound, summary, [])
    }

    fn new(health: Health, summary: impl Into<String>, details: impl IntoIterator<Item = String>) -> Self {
        Self { health, summary: summary.into(), details: details.into_iter().collect() }
    }
}

/// Runs a plan that expects nothing, so that no failure is tried again.
async fn drive(target: &Target, plan: &str) -> Result<History, TargetError> {
    let plan = Document::new("checkup", format!("expect = 'either'\n{plan}")).parse()?;
    Ok(driver::drive(&plan, target, Pace::one_at_a_time(1).admit().await).await?.history)
}
