//! Client processes, and what they were asked to do.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};

use super::{Moment, Redacted};

/// What a plan calls a client process, such as `a`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Name([u8; Name::LONGEST]);

impl Name {
    const LONGEST: usize = 16;

    /// `a` to `z`, then `p27` and so on.
    pub fn nth(index: usize) -> Self {
        let text = match ('a'..='z').nth(index) {
            Some(letter) => letter.to_string(),
            None => format!("p{}", index + 1),
        };
        text.parse().expect("a generated name is valid")
    }

    /// The name of the process that every plan starts last, to see what a later run finds in the store.
    pub fn newcomer() -> Self {
        Self::newcomer_at(0)
    }

    /// The same for each of several MCP servers.
    pub fn newcomer_at(server: usize) -> Self {
        let name = if server == 0 { "newcomer".to_owned() } else { format!("newcomer-{}", server + 1) };
        name.parse().expect("a valid name")
    }

    /// The name of a service's replica.
    pub fn replica(index: usize) -> Self {
        format!("replica-{}", index + 1).parse().expect("a valid name")
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).expect("names are ASCII").trim_end_matches('\0')
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !plain || !(1..=Self::LONGEST).contains(&text.len()) {
            return Err(format!("a process name is 1 to {} letters, digits, `-` or `_`, not {text:?}", Self::LONGEST));
        }
        let mut bytes = [0; Self::LONGEST];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        Ok(Self(bytes))
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl JsonSchema for Name {
    fn schema_name() -> Cow<'static, str> {
        "Name".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": format!("^[A-Za-z0-9_-]{{1,{}}}$", Self::LONGEST)})
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// One life of a named process. A restart, or a command run again, keeps the name and is born anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Process {
    /// Its name in the plan.
    pub name: Name,
    /// The `seq` of the moment when it started.
    pub born: u64,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// One thing that a client was asked to do.
#[derive(Clone, Debug, Serialize)]
pub struct Operation {
    /// What it was.
    pub task: Task,
    /// Who was asked.
    pub process: Process,
    /// The replica that the process turns to, if the client is a service.
    pub replica: Option<Process>,
    /// The index of the MCP server that it is about.
    pub server: usize,
    /// When.
    pub started: Moment,
    /// When and how it ended.
    pub finished: Option<(Moment, Outcome)>,
    /// What its step demands of it, if the step says.
    pub expect: Option<Expect>,
    /// Whether it is one of the calls that end every plan.
    pub closing: bool,
}

impl Operation {
    /// How it ended.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.finished.as_ref().map(|(_, outcome)| outcome)
    }

    /// Whether the client said that it worked. In what the judge reads, the server saw it work too.
    pub fn worked(&self) -> bool {
        self.outcome() == Some(&Outcome::Worked)
    }

    /// Whether the client said that a person must log in.
    pub fn asked_for_login(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::NeedsLogin(_)))
    }

    /// Whether the client did not answer in time.
    pub fn hung(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::Hung(_)))
    }

    /// When it ended, or the end of time if it has not.
    pub fn end(&self) -> Moment {
        self.finished.as_ref().map_or(Moment::NEVER, |(at, _)| *at)
    }

    /// Whether it was under way at this moment.
    pub fn spans(&self, moment: Moment) -> bool {
        self.started < moment && moment < self.end()
    }
}

/// What a client can be asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    /// Log in through a browser.
    Login,
    /// Log in with the device flow.
    DeviceLogin,
    /// Forget the grant.
    Logout,
    /// Make one authenticated MCP exchange, with no user present.
    Call,
    /// Diagnose the grant.
    Doctor,
}

impl Task {
    /// Whether it is a login of either kind.
    pub fn is_login(self) -> bool {
        matches!(self, Self::Login | Self::DeviceLogin)
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Login => "login",
            Self::DeviceLogin => "device login",
            Self::Logout => "logout",
            Self::Call => "call",
            Self::Doctor => "diagnosis",
        })
    }
}

/// How an operation ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// It succeeded.
    Worked,
    /// The client said that it succeeded, but no call arrived or no token was issued.
    Unproven,
    /// The client said that a person must log in.
    NeedsLogin(String),
    /// The client reported another failure.
    Error(String),
    /// The process died or broke its protocol.
    Crashed(String),
    /// The client did not answer in time, or never stopped sending requests.
    Hung(String),
    /// A login was still waiting after the browser had done all that it would.
    Stuck,
    /// The plan killed the process or cancelled the call.
    Interrupted,
}

impl Outcome {
    /// The client's own words, or the harness's about a crash or a hang.
    pub fn message(&self) -> Option<&str> {
        match self {
            Self::NeedsLogin(text) | Self::Error(text) | Self::Crashed(text) | Self::Hung(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn message_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::NeedsLogin(text) | Self::Error(text) | Self::Crashed(text) | Self::Hung(text) => Some(text),
            _ => None,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Worked => "worked",
            Self::Unproven => "claimed a success that the server never saw",
            Self::NeedsLogin(_) => "asked for a login",
            Self::Error(_) => "failed",
            Self::Crashed(_) => "crashed",
            Self::Hung(_) => "hung",
            Self::Stuck => "was still waiting when the browser was done",
            Self::Interrupted => "was interrupted",
        })?;
        match self.message().filter(|text| !text.is_empty() && !matches!(self, Self::NeedsLogin(_))) {
            Some(text) if text.chars().count() > 240 => write!(f, " ({text:.240}…)"),
            Some(text) => write!(f, " ({text})"),
            None => Ok(()),
        }
    }
}

/// What a case or a step demands of the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Expect {
    /// It succeeds.
    Works,
    /// It does not succeed.
    Refuses,
    /// It says that a person must log in.
    NeedsLogin,
    /// It may succeed or refuse; only the rules judge it.
    Either,
}

/// What one process showed to its user.
#[derive(Clone, Debug, Serialize)]
pub struct Output {
    /// Whose it is.
    pub process: Process,
    /// The end of its log: stderr, a command's stdout, and the messages of its answers.
    pub log: Redacted,
}
