//! `grantlab init`.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct Init {
    /// What your client is: a program with commands of its own, a service with replicas, or a library in one of these languages.
    #[arg(value_enum, default_value_t = Kind::Program)]
    kind: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Program,
    Service,
    Python,
    Typescript,
    Rust,
}

impl Init {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let files = self.kind.files();
        let existing = files.iter().map(|(path, _)| *path).filter(|path| fs::symlink_metadata(path).is_ok());
        let existing: Vec<_> = existing.collect();
        if !existing.is_empty() {
            bail!("nothing was written, since this would overwrite {}", existing.join(", "));
        }
        for (path, text) in &files {
            let folder = Path::new(path).parent().unwrap_or(".".as_ref());
            fs::create_dir_all(folder).and_then(|()| fs::write(path, text)).context(format!("cannot write {path}"))?;
            super::print(&format!("wrote {path}\n"));
        }
        super::print(&format!("\n{}, then run:\n  grantlab doctor --target grantlab.toml\n", self.kind.next_step()));
        Ok(ExitCode::SUCCESS)
    }
}

impl Kind {
    /// Each file's path and text.
    fn files(self) -> Vec<(&'static str, String)> {
        let adapter = |command| ("grantlab.toml", embedded("skeletons/adapter.toml").replace("{command}", command));
        let mut files = match self {
            Self::Program => vec![("grantlab.toml", embedded("skeletons/program.toml"))],
            Self::Service => vec![("grantlab.toml", embedded("skeletons/service.toml"))],
            Self::Python => vec![
                adapter(r#"["python3", "grantlab-adapter/adapter.py"]"#),
                ("grantlab-adapter/adapter.py", embedded("skeletons/adapter.py")),
                ("grantlab-adapter/protocol.py", embedded("python/protocol.py")),
            ],
            Self::Typescript => vec![
                adapter(r#"["node", "grantlab-adapter/adapter.ts"]"#),
                ("grantlab-adapter/adapter.ts", embedded("skeletons/adapter.ts")),
                ("grantlab-adapter/protocol.ts", embedded("typescript/protocol.ts")),
                ("grantlab-adapter/package.json", "{ \"private\": true, \"type\": \"module\" }\n".to_owned()),
            ],
            Self::Rust => vec![
                adapter(r#"["grantlab-adapter/target/debug/grantlab-adapter"]"#),
                ("grantlab-adapter/main.rs", embedded("skeletons/adapter.rs")),
                ("grantlab-adapter/Cargo.toml", embedded("skeletons/Cargo.toml.in")),
            ],
        };
        let workflow = embedded("skeletons/workflow.yml").replace("{version}", env!("CARGO_PKG_VERSION"));
        files.push(("grantlab-baseline.toml", embedded("skeletons/baseline.toml")));
        files.push((".github/workflows/grantlab.yml", workflow));
        files
    }

    fn next_step(self) -> &'static str {
        match self {
            Self::Program => "Put your client's commands in grantlab.toml",
            Self::Service => "Put the commands that run your service and call it in grantlab.toml",
            Self::Python => "Fill in grantlab-adapter/adapter.py",
            Self::Typescript => "Fill in grantlab-adapter/adapter.ts, which needs Node.js 22.18 or later",
            Self::Rust => "Fill in grantlab-adapter/main.rs and `cargo build` in that folder",
        }
    }
}

fn embedded(path: &str) -> String {
    let found = grantlab_suites::ADAPTERS.files().into_iter().find(|(name, _)| *name == path);
    found.expect("each skeleton is embedded").1.to_owned()
}
