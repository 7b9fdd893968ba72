//! What `report.json` holds. Every other form of a report is rendered from this.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The version of the format that this crate writes.
pub const FORMAT: u32 = 1;
/// How the id of a case begins that stands for generated plans.
pub const GENERATED: &str = "generated/";

/// One run of the harness against one client.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The version of this format.
    pub format: u32,
    /// The seed of the generated plans.
    pub seed: u64,
    /// How many generated plans or explored schedules ran.
    pub plans: u64,
    /// The client that was judged.
    pub target: Target,
    /// The version of grantlab.
    #[serde(default)]
    pub harness: String,
    /// The MCP revision that the client was judged by.
    #[serde(default)]
    pub revision: String,
    /// The command line of the run.
    #[serde(default)]
    pub command: String,
    /// Which part of a split run this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// Whether the run was interrupted. Such a run does not pass the gate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The wall time of the run.
    #[serde(default)]
    pub seconds: f64,
    /// What a reader must know to weigh the verdicts, such as the scope of an exploration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What looks like a mistake in how the run was set up, such as a baseline's entry for no case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What the run did not try.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// The longest time, in seconds, for which a refresh was held while another process called, with no harm done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub longest_hold: Option<f64>,
    /// How many failed calls were excused, for each reason.
    #[serde(default)]
    pub excuses: Vec<Situation>,
    /// Each written case that ran, and each distinct failure among the generated plans.
    pub cases: Vec<Case>,
    /// Every rule of the revision.
    #[serde(default)]
    pub rules: Vec<Rule>,
    /// How often each situation really occurred.
    #[serde(default)]
    pub coverage: Vec<Situation>,
}

/// Something that a run did not try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    /// What, and why not.
    pub what: String,
    /// How to run it.
    pub how: String,
    /// Whether a full default run leaves it out too.
    pub by_default: bool,
}

/// A client under test.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// Its name.
    pub name: String,
    /// Its version, if it states one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// What the adapter supplies in place of the client, such as the token store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// Part `index` of `count`, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// Which part.
    pub index: u32,
    /// How many parts there are.
    pub count: u32,
}

/// The result of one case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    /// `area/name`, with `+variant` after it for a variant. A generated failure is `generated/RULE`.
    pub id: String,
    /// What the case stages.
    #[serde(default)]
    pub title: String,
    /// The judgement.
    pub verdict: Verdict,
    /// What the verdict means for the gate.
    #[serde(default)]
    pub standing: Standing,
    /// Why the case is inconclusive or not applicable, or why the baseline or the level accepts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What qualifies a pass. `reason` has the details.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remark: Option<Remark>,
    /// The case whose failure made this one inconclusive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
    /// The deadline that the client missed in one run of the case, and met in a second. It does not fail the gate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaky: Option<String>,
    /// The rules that the case was written to exercise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proves: Vec<String>,
    /// The rules that were broken.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// What happened, in order. A passing case has it only on request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Entry>,
    /// The end of what the client's processes printed, with secrets replaced by their symbols.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<Log>,
    /// A command that runs this case again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<String>,
    /// For a failure among generated plans, how it was found and shrunk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counterexample: Option<Counterexample>,
}

/// The judgement of one case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The client showed the behaviour, and no rule was broken.
    Pass,
    /// A rule was broken.
    Fail,
    /// No rule was broken, but the situation did not occur or the control did not work.
    #[default]
    Inconclusive,
    /// The case needs a feature that the target lacks.
    NotApplicable,
}

/// What qualifies a pass at a server that a safe client may refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Remark {
    /// The client worked once a setting was switched on.
    NeedsSetting,
    /// The client refused the server, in good order.
    RefusesSafely,
}

/// What a verdict means for the gate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// Nothing to act on.
    #[default]
    Clear,
    /// Failed or inconclusive, but the baseline lists it or it is below the gate's level.
    Accepted,
    /// Failed or inconclusive, and nothing accepts it. This fails the gate.
    Unexpected,
    /// The baseline lists a failure that no longer happens. This fails the gate.
    Stale,
}

/// One broken rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The rule's id.
    pub rule: String,
    /// The rule's level in the judged revision.
    pub level: Level,
    /// What happened, and to whom.
    pub message: String,
    /// The `seq` of the timeline entries that show it. The last is the offence.
    #[serde(default)]
    pub witnesses: Vec<u64>,
    /// Another rule that the case broke, and that explains this finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symptom_of: Option<String>,
    /// Whether the gate accepts this finding, though its case may fail the gate for another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
}

/// How binding a rule is, from the most binding to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// A specification says MUST.
    Must,
    /// A specification says SHOULD.
    Should,
    /// This project's own bar; failing it violates no specification.
    Practice,
}

/// What the breach of a rule costs users, from the worst to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    /// A secret reaches someone who should not have it.
    Leak,
    /// The user is logged out.
    Logout,
    /// A tool runs twice.
    Repetition,
    /// An attacker, or another user of the machine, has an opening.
    Exposure,
    /// The client does not work with some servers.
    Failure,
    /// It is untidy.
    #[default]
    Minor,
}

/// One line of a timeline. Lanes are processes (`a`, `b`), `browser`, `mcp`, `issuer A`, `issuer B` and `stranger`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// Its place in the one order of the run.
    pub seq: u64,
    /// Milliseconds since the case began.
    pub millis: u64,
    /// What sort of thing happened.
    pub kind: EntryKind,
    /// The lane where it happened or began; none for a step of the plan, which spans all lanes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The lane that a message went to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// A short description, with symbolic secrets: `refresh RT1@A`, `200 AT2@A RT2@A`.
    pub text: String,
    /// For a reply, a hold or a loss, the `seq` of its request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<u64>,
}

impl Entry {
    /// The lane of the files that the processes share. No process can have this name.
    pub const STORE: &str = "the store";
}

/// What sort of thing a timeline entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EntryKind {
    /// The harness changed the world: tokens expired, the issuer moved.
    Step,
    /// A request arrived.
    Request,
    /// A reply was delivered.
    Reply,
    /// A gate began to hold a request, until its reply or its loss.
    Hold,
    /// A request ended with no reply: the harness cut the connection, or the client gave up.
    Loss,
    /// A process was killed.
    Kill,
    /// Something else happened to a process: it was asked to call, it waits, it answered.
    Note,
}

/// The end of one process's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Log {
    /// The process's lane.
    pub process: String,
    /// What it printed.
    pub text: String,
}

/// How a failure among generated plans was found and shrunk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counterexample {
    /// The saved plan, as a case file.
    pub plan: String,
    /// The digest of the generated plan that it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// How many generated plans broke this rule.
    pub found_in: u64,
    /// How many steps the saved plan has.
    pub steps: u64,
    /// How many replays of it were run. With none, it was not shrunk either.
    pub replays: u64,
    /// How many of them broke the rule again.
    pub reproduced: u64,
}

/// One rule, and how much of the run exercised it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    /// `area.name`.
    pub id: String,
    /// Its level in the judged revision.
    pub level: Level,
    /// What it demands.
    pub requirement: String,
    /// Where that is written.
    pub source: String,
    /// What goes wrong for users when it is broken.
    #[serde(default)]
    pub why: String,
    /// How to meet it.
    pub fix: String,
    /// What a breach costs users.
    #[serde(default)]
    pub harm: Harm,
    /// Whether it decides the answer to its area's question.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub decisive: bool,
    /// In how many cases and plans the client showed the evidence for it, or broke it. A rule with none is inconclusive.
    pub exercised: u64,
}

/// How often one situation occurred.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Situation {
    /// A short description, such as "overlap reached".
    pub name: String,
    /// In how many cases and plans it occurred.
    pub count: u64,
}
