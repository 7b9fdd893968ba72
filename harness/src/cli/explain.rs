//! `grantlab explain`.

use std::process::ExitCode;

use anyhow::bail;
use clap::Args;
use grantlab::document::did_you_mean;
use grantlab::plan::suite::{self, Case};
use grantlab::preset::BuiltIn;
use grantlab::rules::catalog::{self, Rule};

#[derive(Args)]
pub struct Explain {
    /// A rule (`fence.no-replay`), a case (`fence/overlap`), a vendor (`figma`) or a quirk (`bare-401`).
    id: String,
}

impl Explain {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let cases = suite::built_in()?;
        let text = if let Ok(rule) = catalog::find(&self.id) {
            about_rule(rule, &cases)
        } else if let Some(case) = cases.iter().find(|case| case.id == self.id) {
            format!("# {}\n{}", case.id, case.plan.to_toml())
        } else if let Some(preset) = BuiltIn::find(&self.id) {
            about_preset(preset)
        } else {
            let ids = catalog::all().map(|rule| rule.id.as_str()).chain(cases.iter().map(|case| case.id.as_str()));
            let ids = ids.chain(BuiltIn::all().map(|preset| preset.name));
            bail!("nothing is called `{}`{}", self.id, did_you_mean(&self.id, ids));
        };
        super::print(&text);
        Ok(ExitCode::SUCCESS)
    }
}

fn about_rule(rule: &Rule, cases: &[Case]) -> String {
    let Rule { id, requirement, source, why, fix, .. } = rule;
    let proving: Vec<_> = cases
        .iter()
        .filter(|case| case.plan.proves.contains(id) && !case.id.contains('+'))
        .map(|case| case.id.as_str())
        .collect();
    let (levels, proving) = (rule.levels(), proving.join(", "));
    let unjudged = rule.unjudged.as_ref().map(|what| format!("\nNot judged. {what}\n")).unwrap_or_default();
    format!(
        "{id}  {levels}\n\n{requirement}\n\nWhy:    {why}\nFix:    {fix}\nSource: {source}\nCases:  {proving}\n{unjudged}"
    )
}

/// Its file, and for a vendor those of its quirks, to read or to copy from.
fn about_preset(preset: BuiltIn) -> String {
    let parts = preset.quirks().into_iter().filter(|quirk| quirk.name != preset.name);
    let files: Vec<_> = [preset].into_iter().chain(parts).map(|it| format!("# {}\n{}", it.name, it.text)).collect();
    format!("{}\n# Try it: grantlab serve --vendor {}\n", files.join("\n"), preset.name)
}
