//! A client that does one thing and exits.

use std::process::ExitStatus;

use super::NeedsLogin;
use super::session::{Ask, Dialect, Talk, is_crash};
use crate::history::Outcome;

pub(super) struct Command {
    needs_login: NeedsLogin,
    asked: Option<usize>,
}

impl Command {
    pub fn new(needs_login: NeedsLogin) -> Self {
        Self { needs_login, asked: None }
    }
}

impl Dialect for Command {
    fn ask(&mut self, ask: Ask, _: &mut Talk) {
        self.asked = Some(ask.id);
    }

    fn hear(&mut self, line: &str, talk: &mut Talk) -> Result<(), String> {
        talk.record(line);
        Ok(())
    }

    fn exited(&mut self, status: ExitStatus, talk: &mut Talk) {
        // The session reports a crash.
        let (Some(id), Some(code)) = (self.asked, status.code().filter(|_| !is_crash(status))) else { return };
        talk.answer(id, outcome_of_exit(code, &self.needs_login, talk));
    }
}

pub(super) fn outcome_of_exit(code: i32, needs_login: &NeedsLogin, talk: &Talk) -> Outcome {
    let said = needs_login.text.as_ref().is_some_and(|text| talk.log.contains(text));
    match code {
        _ if needs_login.exit == Some(code) => Outcome::NeedsLogin(talk.last_words()),
        // A client that has no status for it may exit 0 and still ask.
        _ if said && needs_login.exit.is_none() => Outcome::NeedsLogin(talk.last_words()),
        0 => Outcome::Worked,
        _ => Outcome::Error(format!("exit status {code}: {}", talk.last_words())),
    }
}
