//! A place among a process's store calls, named so that a saved plan finds it again.

use std::fmt;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Action;
use crate::history::{Call, Name, StoreError};

/// The moment before a store call, such as the first rename onto the token file. Calls are counted from this step on.
/// Without `call`, the case is a sweep: it runs once for each call that can conflict with a peer's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct StorePoint {
    /// Whose call.
    pub process: Name,
    /// What the call does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
    /// To which file: `{token-file}`, `{lock-file}`, or a path such as `store/tokens/*.json`, in which `*` stands for any
    /// text. By default, any file of the store or the home.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Which of the calls that match, 1 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nth: Option<NonZeroU16>,
    /// For `fail-at`: the error. By default, the one that such a call would most likely meet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<StoreError>,
}

impl StorePoint {
    /// Stands for the file that holds the tokens.
    pub const TOKEN_FILE: &str = "{token-file}";
    /// Stands for the lock's file.
    pub const LOCK_FILE: &str = "{lock-file}";
    const LONGEST_FILE: usize = 4096;

    /// Each of this process's calls in turn.
    pub fn each(process: Name) -> Self {
        Self { process, call: None, file: None, nth: None, error: None }
    }

    pub(super) fn check(&self, fails: bool) -> Result<(), String> {
        let starts = ["store", "home", "*", Self::TOKEN_FILE, Self::LOCK_FILE];
        let problem = match (self.call, &self.file) {
            (None, file) if file.is_some() || self.nth.is_some() => "`file` and `nth` need a `call`",
            (Some(Call::Close | Call::Unlock), _) if fails => "a close or an unlock cannot be made to fail",
            _ if self.error.is_some() && !fails => "`error` goes only with `fail-at`",
            (_, Some(file)) if file.len() > Self::LONGEST_FILE => "`file` is longer than any path",
            (_, Some(file)) if !starts.iter().any(|start| file.starts_with(start)) => {
                "`file` is `{token-file}` or `{lock-file}`, or begins with `store/`, `home/` or `*`"
            }
            _ => return Ok(()),
        };
        Err(problem.to_owned())
    }
}

impl Action {
    /// Where it holds, kills or fails a process, if it does so at a store call.
    pub fn store_point(&self) -> Option<&StorePoint> {
        match self {
            Self::HoldAt(point) | Self::KillAt(point) | Self::FailAt(point) => Some(point),
            _ => None,
        }
    }

    pub(super) fn store_point_mut(&mut self) -> Option<&mut StorePoint> {
        match self {
            Self::HoldAt(point) | Self::KillAt(point) | Self::FailAt(point) => Some(point),
            _ => None,
        }
    }
}

impl fmt::Display for StorePoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(call) = self.call else { return write!(f, "each store call of {}", self.process) };
        write!(f, "{}'s {call}", self.process)?;
        self.nth.iter().try_for_each(|nth| write!(f, " number {nth}"))?;
        self.file.iter().try_for_each(|file| write!(f, " of {file}"))
    }
}
