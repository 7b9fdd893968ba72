//! `grantlab list`.

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use grantlab::document::Document;
use grantlab::plan::suite;
use grantlab::preset::BuiltIn;
use grantlab::rules::catalog;
use grantlab::target::TargetFile;

#[derive(Args)]
pub struct List {
    /// What to list [default: everything].
    kind: Option<Kind>,
    /// Only those with all of these words, such as a symptom: "invalid_grant 401". A preset's whole file is searched.
    words: Vec<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Kind {
    Cases,
    Rules,
    Targets,
    Vendors,
    Quirks,
}

impl List {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let kinds = self.kind.as_ref().map_or(Kind::value_variants(), std::slice::from_ref);
        let mut sections = Vec::new();
        for kind in kinds {
            let mut rows = kind.rows()?;
            rows.retain(|(name, about)| self.matches(*kind, name, about));
            if rows.is_empty() {
                eprintln!("grantlab: none of the {} has all of those words.", format!("{kind:?}").to_lowercase());
                return Ok(ExitCode::FAILURE);
            }
            let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
            let heading = if kinds.len() > 1 { format!("{kind:?}\n") } else { String::new() };
            let lines = rows.iter().map(|(name, about)| format!("{}\n", format!("{name:width$}  {about}").trim_end()));
            sections.push([heading].into_iter().chain(lines).collect::<String>());
        }
        super::print(&sections.join("\n"));
        Ok(ExitCode::SUCCESS)
    }

    fn matches(&self, kind: Kind, name: &str, about: &str) -> bool {
        let preset = BuiltIn::find(name).filter(|_| matches!(kind, Kind::Vendors | Kind::Quirks));
        let files = preset.into_iter().flat_map(|preset| [vec![preset], preset.quirks()].concat());
        // The number of an issue is no status.
        let lines = files.flat_map(|file| file.text.lines()).filter(|line| !line.contains("\"https://"));
        let text = [name, about].into_iter().chain(lines).collect::<Vec<_>>().join("\n").to_lowercase();
        self.words.iter().flat_map(|words| words.split_whitespace()).all(|word| text.contains(&word.to_lowercase()))
    }
}

impl Kind {
    /// Each one's name, and a line about it.
    fn rows(self) -> anyhow::Result<Vec<(String, String)>> {
        Ok(match self {
            Self::Cases => {
                let row = |case: suite::Case| {
                    let about = format!("{}{}", case.plan.title, if case.is_slow() { " (slow)" } else { "" });
                    (case.id, about)
                };
                suite::built_in()?.into_iter().map(row).collect()
            }
            Self::Rules => {
                let about = |rule: &catalog::Rule| {
                    let caveat = if rule.unjudged.is_some() { " (not judged in full)" } else { "" };
                    format!("{:8}  {}{caveat}", format!("{:?}", rule.level).to_uppercase(), rule.requirement)
                };
                catalog::all().map(|rule| (rule.id.clone(), about(rule))).collect()
            }
            Self::Vendors | Self::Quirks => {
                let listed = BuiltIn::all().filter(|preset| preset.area.is_some() == matches!(self, Self::Quirks));
                let row = |built_in: BuiltIn| {
                    let preset = built_in.preset()?;
                    let basis = match (built_in.area, preset.measured) {
                        (Some(_), _) => "",
                        (None, Some(_)) => "measured  ",
                        (None, None) => "modelled  ",
                    };
                    anyhow::Ok((built_in.name.to_owned(), format!("{basis}{}", preset.description)))
                };
                listed.map(row).collect::<Result<_, _>>()?
            }
            Self::Targets => {
                let row = |(name, text): (&str, &str)| {
                    let file: TargetFile = Document::new(name, text).parse()?;
                    anyhow::Ok((
                        name.to_owned(),
                        file.version.into_iter().chain(file.note).collect::<Vec<_>>().join("  "),
                    ))
                };
                grantlab_suites::TARGETS.documents().map(row).collect::<Result<_, _>>()?
            }
        })
    }
}
