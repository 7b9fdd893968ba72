//! An empty folder to run commands in.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use grantlab_reports::Report;
use tempfile::TempDir;

pub struct Desk(TempDir);

pub struct Ran {
    pub status: i32,
    /// Both stdout and stderr.
    pub text: String,
}

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("a desk ").tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn grantlab(&self, line: &str) -> Ran {
        self.run(Command::new(GRANTLAB).args(shlex::split(line).unwrap()))
    }

    /// With `grantlab` first on `PATH`.
    pub fn run(&self, command: &mut Command) -> Ran {
        let path = format!("{}:{}", Path::new(GRANTLAB).parent().unwrap().display(), env::var("PATH").unwrap());
        let output = command.current_dir(self.path()).env("PATH", path).output().unwrap();
        Ran {
            status: output.status.code().unwrap(),
            text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        }
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path().join(name), text).unwrap();
    }

    pub fn report(&self, folder: &str) -> Report {
        Report::read(&self.path().join(folder).join("report.json")).unwrap()
    }
}

impl Ran {
    #[track_caller]
    pub fn expect(&self, status: i32, words: &str) {
        assert!(self.status == status && self.text.contains(words), "exit {}: {}", self.status, self.text);
    }
}

pub const GRANTLAB: &str = env!("CARGO_BIN_EXE_grantlab");
