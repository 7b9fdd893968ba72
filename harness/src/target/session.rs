//! One client process and the conversation with it, whichever way it talks.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::launch::Started;
use super::{Target, browser};
use crate::history::{Outcome, Task};
use crate::platform::{self, Emission, MAX_LINE, MAX_OUTPUT, Tree};

/// How much of a process's log is kept, from its end.
const LOG_KEPT: usize = 256 << 10;
/// How often the helpers of an exited process are looked for.
const HELPER_TICK: Duration = Duration::from_millis(20);

/// A running client.
pub struct Session {
    started: Started,
    dialect: Box<dyn Dialect>,
    talk: Talk,
    printed: usize,
    launches_seen: usize,
    exited: bool,
    /// When its helpers are next looked for, once it has exited.
    next_look: Instant,
}

/// Something to ask of a client.
#[derive(Clone, Debug)]
pub struct Ask {
    /// Names it in the answer.
    pub id: usize,
    /// What to do.
    pub task: Task,
    /// The tool of a call.
    pub tool: String,
}

/// What a client did that the driver must act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    /// It wants its user to visit a URL.
    Offer {
        /// The URL.
        url: String,
        /// Whether it launched a browser or asked for one, rather than printing the URL.
        launched: bool,
    },
    /// It answered an [`Ask`].
    Answer(usize, Outcome),
    /// It has exited or broken its protocol, as described, and is of no more use. If it has left helpers behind, this
    /// comes again when they have ended.
    Gone {
        /// How it ended.
        how: String,
        /// Whether it died of a signal.
        crashed: bool,
    },
}

/// One way of talking to a client. It does no I/O.
pub(super) trait Dialect: Send {
    fn ask(&mut self, ask: Ask, talk: &mut Talk);
    /// A line of stdout. The error says how it breaks the protocol.
    fn hear(&mut self, line: &str, talk: &mut Talk) -> Result<(), String>;
    fn cancel(&mut self, _id: usize, _talk: &mut Talk) {}
    fn callback(&mut self, url: &str, talk: &mut Talk) {
        talk.outbox.push(url.to_owned());
    }
    fn exited(&mut self, _status: ExitStatus, _talk: &mut Talk) {}
    /// Whether URLs in the log are meant for the user.
    fn prints_urls(&self) -> bool {
        true
    }
    /// Whether the process could serve another world.
    fn is_reusable(&self) -> bool {
        false
    }
}

/// What a dialect has to send and to report.
#[derive(Default)]
pub(super) struct Talk {
    pub outbox: Vec<String>,
    pub signals: VecDeque<Signal>,
    pub log: String,
}

impl Talk {
    pub fn send(&mut self, message: Value) {
        self.outbox.push(message.to_string());
    }

    pub fn answer(&mut self, id: usize, outcome: Outcome) {
        self.signals.push_back(Signal::Answer(id, outcome));
    }

    pub fn record(&mut self, line: &str) {
        self.log.push_str(line.trim_end());
        self.log.push('\n');
        if self.log.len() > 2 * LOG_KEPT {
            // Whole lines only, so that no secret is cut in two and then goes unrecognised.
            let from = self.log.len() - LOG_KEPT;
            let cut = self.log.as_bytes()[from..].iter().position(|byte| *byte == b'\n').map_or(0, |at| from + at + 1);
            self.log.drain(..cut);
        }
    }

    /// The last lines of the log, on one line.
    pub fn last_words(&self) -> String {
        // An indented line continues the one above it: a frame of a stack trace, or a member of an error.
        let says_something = |line: &&str| !line.starts_with([' ', '\t']) && line.contains(char::is_alphabetic);
        let mut lines: Vec<_> = self.log.lines().rev().filter(says_something).take(3).collect();
        if lines.is_empty() {
            lines.extend(self.log.lines().rev().map(str::trim).filter(|line| !line.is_empty()).take(3));
        }
        lines.reverse();
        lines.join(" | ")
    }
}

/// Whether a process died of a signal, or is a shell whose command died of SIGILL, SIGABRT, SIGFPE or SIGSEGV.
pub(super) fn is_crash(status: ExitStatus) -> bool {
    matches!(status.code(), None | Some(132 | 134 | 136 | 139))
}

/// A line of a JSON-lines protocol, or None if it is blank.
pub(super) fn json_line(line: &str) -> Result<Option<Value>, String> {
    match serde_json::from_str(line) {
        Ok(message @ Value::Object(_)) => Ok(Some(message)),
        _ if line.trim().is_empty() => Ok(None),
        _ if line.len() >= MAX_LINE => Err(format!("printed a line of over {} MiB on stdout", MAX_LINE >> 20)),
        _ => Err(format!("printed a line on stdout that is not a JSON object: {}", line.trim())),
    }
}

impl Session {
    pub(super) fn new(started: Started, dialect: Box<dyn Dialect>) -> Self {
        let (talk, next_look) = (Talk::default(), Instant::now());
        Self { started, dialect, talk, printed: 0, launches_seen: 0, exited: false, next_look }
    }

    /// Its process and all that this ever starts.
    pub fn tree(&self) -> Tree {
        self.started.child.tree()
    }

    /// Whether the started process is alive, or any that it has ever started.
    pub fn is_alive(&self) -> bool {
        self.started.child.is_alive()
    }

    /// Whether the started process has exited. Its helpers may live on.
    pub fn has_exited(&self) -> bool {
        self.exited
    }

    /// Whether it is known to be gone, even if that has not been signalled yet.
    pub fn has_ended(&self) -> bool {
        self.talk.signals.iter().any(|signal| matches!(signal, Signal::Gone { .. }))
    }

    /// Asks it to do something. The answer comes as a [`Signal`].
    pub fn ask(&mut self, ask: Ask) {
        self.dialect.ask(ask, &mut self.talk);
        self.flush();
    }

    /// Says that the caller of a call has given up.
    pub fn cancel(&mut self, id: usize) {
        self.dialect.cancel(id, &mut self.talk);
        self.flush();
    }

    /// Hands over the redirect that the browser was given.
    pub fn callback(&mut self, url: &str) {
        self.dialect.callback(url, &mut self.talk);
        self.flush();
    }

    /// Closes its input, which asks it to exit.
    pub fn close_input(&mut self) {
        self.started.child.close_input();
    }

    /// Signals the started process alone, as a host does. Its helpers go on.
    pub fn signal_started(&self, signal: platform::Signal) {
        self.started.child.signal_started(signal);
    }

    /// Signals the process and all that it has ever started.
    pub fn signal(&self, signal: platform::Signal) {
        self.started.child.signal(signal);
    }

    /// Suspends the whole tree or lets it go on.
    pub fn suspend(&self, suspended: bool) {
        self.signal(if suspended { platform::Signal::STOP } else { platform::Signal::CONT });
    }

    /// The URLs for which it has launched a browser since the last look.
    pub fn take_launches(&mut self) -> Vec<String> {
        let urls: Vec<_> = browser::launched(&self.started.launches).into_iter().skip(self.launches_seen).collect();
        self.launches_seen += urls.len();
        urls
    }

    /// Turns those URLs into signals. Returns whether there were any.
    pub fn look_for_launches(&mut self) -> bool {
        let urls = self.take_launches();
        let found = !urls.is_empty();
        self.talk.signals.extend(urls.into_iter().map(|url| Signal::Offer { url, launched: true }));
        found
    }

    /// The next thing that it does. Cancel-safe.
    pub async fn next(&mut self) -> Signal {
        loop {
            if let Some(signal) = self.talk.signals.pop_front() {
                return signal;
            }
            if self.exited {
                tokio::time::sleep_until(self.next_look.into()).await;
                self.next_look = Instant::now() + HELPER_TICK;
                self.talk.signals.extend(
                    (!self.is_alive()).then(|| Signal::Gone { how: "its helpers ended".to_owned(), crashed: false }),
                );
                continue;
            }
            let emission = self.started.child.next().await;
            let crashed = matches!(&emission, Emission::Exited(status) if is_crash(*status));
            if let Err(how) = self.take_in(emission) {
                let words = Some(self.talk.last_words()).filter(|words| !words.is_empty());
                let words = words.map(|words| format!("; its log ends: {words}")).unwrap_or_default();
                self.talk.signals.push_back(Signal::Gone { how: format!("{how}{words}"), crashed });
            }
            self.flush();
        }
    }

    /// Kills the whole tree, waits until it is dead, and returns its log.
    pub async fn kill(mut self) -> String {
        self.started.child.kill().await.iter().for_each(|line| self.talk.record(line));
        self.talk.log
    }

    /// Whether [`Session::park`] would keep it.
    pub fn is_reusable(&self) -> bool {
        self.dialect.is_reusable()
    }

    /// Keeps the process for another world, and returns its log.
    pub fn park(self, target: &Target) -> String {
        target.park(self.started);
        self.talk.log
    }

    fn take_in(&mut self, emission: Emission) -> Result<(), String> {
        let (line, on_stdout) = match emission {
            Emission::Stdout(line) => (line, true),
            Emission::Stderr(line) => (line, false),
            Emission::Exited(status) => {
                self.exited = true;
                self.look_for_launches();
                self.dialect.exited(status, &mut self.talk);
                return Err(format!("ended with {status}"));
            }
        };
        // Each line costs something, however short.
        self.printed += line.len().max(64);
        if self.printed > MAX_OUTPUT {
            return Err(format!("printed without end (the limit is {} MiB)", MAX_OUTPUT >> 20));
        }
        if self.dialect.prints_urls() && !line.starts_with('{') {
            self.talk.signals.extend(browser::login_url_in(&line).map(|url| Signal::Offer { url, launched: false }));
        }
        if on_stdout {
            return self.dialect.hear(&line, &mut self.talk);
        }
        self.talk.record(&line);
        Ok(())
    }

    fn flush(&mut self) {
        self.talk.outbox.drain(..).for_each(|line| self.started.child.send(&line));
    }
}
