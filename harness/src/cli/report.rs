//! `report`: renders saved reports again, merges shards and compares runs.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use grantlab::document::did_you_mean;
use grantlab_reports::{Diff, Matrix, Report, github, history, html, markdown, terminal};

#[derive(Args, Debug)]
pub struct Render {
    /// Saved reports, or the folders that hold them. Shards are merged; then two runs of one client give a diff,
    /// and several clients a matrix.
    #[arg(value_name = "FILE", required_unless_present = "schema")]
    files: Vec<PathBuf>,
    /// Write the result into this folder, in every form.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What to print.
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Show what changed from the first run to the second, whatever the clients are called.
    #[arg(long, conflicts_with = "matrix")]
    diff: bool,
    /// Put the runs side by side, even if they are of one client.
    #[arg(long)]
    matrix: bool,
    /// Print this case's history as text. A passing case has one if its run had --keep-histories.
    #[arg(long, value_name = "CASE", conflicts_with_all = ["diff", "matrix", "format", "out"])]
    history: Option<String>,
    /// Print the JSON Schema of report.json.
    #[arg(long, exclusive = true)]
    schema: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Markdown,
    Html,
    /// Annotations for GitHub Actions.
    Github,
}

impl Render {
    pub fn run(self) -> Result<ExitCode> {
        let (text, is_good) = if self.schema { (grantlab_reports::schema(), true) } else { self.render()? };
        super::print(&text);
        Ok(if is_good { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn render(&self) -> Result<(String, bool)> {
        let mut runs = grantlab_reports::merge(self.files.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?)?;
        if let Some(id) = &self.history {
            return Ok((runs.iter().map(|run| history_of(run, id)).collect::<Result<_>>()?, true));
        }
        match &mut runs[..] {
            _ if self.matrix => self.matrix(&Matrix::of(&runs)),
            [before, after] if self.diff || before.target.name == after.target.name => {
                self.diff(&Diff::between(before, after))
            }
            _ if self.diff => bail!("--diff compares two runs, and these files hold {}", runs.len()),
            [report] => self.single(report),
            _ => self.matrix(&Matrix::of(&runs)),
        }
    }

    fn single(&self, report: &mut Report) -> Result<(String, bool)> {
        let render = match self.format {
            Format::Text => terminal::render,
            Format::Markdown => markdown::render,
            Format::Html => html::render,
            Format::Github => github::render,
        };
        self.save(|dir| gather_plans(report, dir).and_then(|()| report.write_to(dir)))?;
        Ok((render(report), report.passes_gate()))
    }

    fn diff(&self, diff: &Diff) -> Result<(String, bool)> {
        let text = match self.format {
            Format::Text => diff.terminal(),
            Format::Markdown => diff.markdown(),
            Format::Html | Format::Github => bail!("a diff is printed as `text` or `markdown`"),
        };
        self.save(|dir| diff.write_to(dir))?;
        Ok((text, !diff.has_regressions()))
    }

    fn matrix(&self, matrix: &Matrix) -> Result<(String, bool)> {
        let text = match self.format {
            Format::Text => matrix.terminal(),
            Format::Markdown => matrix.markdown(),
            Format::Html => matrix.html(),
            Format::Github => bail!("a matrix is printed as `text`, `markdown` or `html`"),
        };
        self.save(|dir| matrix.write_to(dir))?;
        Ok((text, true))
    }

    fn save(&self, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        self.out.as_deref().map_or(Ok(()), write).context("cannot write the report")
    }
}

fn history_of(report: &Report, id: &str) -> Result<String> {
    match report.cases.iter().find(|case| case.id == id) {
        None => bail!("the report has no case `{id}`{}", did_you_mean(id, report.cases.iter().map(|it| &*it.id))),
        Some(case) if case.timeline.is_empty() => {
            bail!("the report has no history of `{id}`; a case that ran and passed keeps one with --keep-histories")
        }
        Some(case) => Ok(history::render(case)),
    }
}

fn read(path: &Path) -> Result<(String, Report)> {
    let path = if path.is_dir() { &path.join("report.json") } else { path };
    Ok((path.display().to_string(), Report::read(path)?))
}

/// Saves each counterexample in `dir` and points its replay command there: the shard's own folder may be long gone.
fn gather_plans(report: &mut Report, dir: &Path) -> io::Result<()> {
    for case in &mut report.cases {
        let Some(path) = case.save_plan(dir)? else { continue };
        let words = case.replay.as_deref().and_then(shlex::split).unwrap_or_default();
        if let [_program, command, _plan, options @ ..] = &words[..] {
            let words = [command.clone(), path.display().to_string()].into_iter().chain(options.iter().cloned());
            case.replay = Some(super::session::command_line(words));
        }
    }
    Ok(())
}
