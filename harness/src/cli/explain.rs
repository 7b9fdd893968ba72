//! `grantlab explain`.

use std::process::ExitCode;

use anyhow::bail;
use clap::Args;
use grantlab::document::did_you_mean;
use grantlab::plan::suite::{self, Case};
use grantlab::rules::catalog::{self, Rule};

#[derive(Args)]
pub struct Explain {
    /// A rule (`fence.no-replay`) or a case (`fence/overlap`).
    id: String,
}

impl Explain {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let cases = suite::built_in()?;
        let text = if let Ok(rule) = catalog::find(&self.id) {
            about_rule(rule, &cases)
        } else if let Some(case) = cases.iter().find(|case| case.id == self.id) {
            format!("# {}\n{}", case.id, case.plan.to_toml())
        } else {
            let ids = catalog::all().map(|rule| rule.id.as_str()).chain(cases.iter().map(|case| case.id.as_str()));
            bail!("nothing is called `{}`{}", self.id, did_you_mean(&self.id, ids));
        };
        super::print(&text);
        Ok(ExitCode::SUCCESS)
    }
}

fn about_rule(rule: &Rule, cases: &[Case]) -> String {
    let Rule { id, requirement, source, why, fix, .. } = rule;
    let level = |level| format!("{level:?}").to_uppercase();
    let mut levels = level(rule.level);
    levels.extend(rule.since.iter().map(|since| format!(" from {since}")));
    levels.extend(rule.until.iter().map(|until| format!(" up to {until}")));
    levels.extend(rule.earlier.map(|earlier| format!(", {} before", level(earlier))));
    let proving: Vec<_> =
        cases.iter().filter(|case| case.plan.proves.contains(id)).map(|case| case.id.as_str()).collect();
    format!(
        "{id}  {levels}\n\n{requirement}\n\nWhy:    {why}\nFix:    {fix}\nSource: {source}\nCases:  {}\n",
        proving.join(", ")
    )
}
