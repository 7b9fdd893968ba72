//! Prints a server's log from a thread of its own, so that a reader who stalls cannot stall the server.

use std::fmt::Write as _;
use std::io::Write;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use grantlab::serve::{Line, LineKind};
use grantlab_reports::terminal::plain;

pub struct LiveLog {
    batches: SyncSender<Batch>,
    /// Closes when the thread ends.
    done: Receiver<()>,
}

enum Batch {
    More(String),
    Last(String),
}

const BATCHES_QUEUED: usize = 16;
const LAST_WORDS: Duration = Duration::from_secs(1);
const FAINT: Style = Style::new().dimmed();

impl LiveLog {
    pub fn start(to_stderr: bool) -> Self {
        let (batches, queue) = mpsc::sync_channel(BATCHES_QUEUED);
        let (running, done) = mpsc::channel();
        std::thread::spawn(move || {
            let _running = running;
            let mut out: Box<dyn Write> =
                if to_stderr { Box::new(anstream::stderr()) } else { Box::new(anstream::stdout()) };
            for batch in queue {
                let (Batch::More(text) | Batch::Last(text)) = &batch;
                let _ = out.write_all(text.as_bytes());
                if matches!(batch, Batch::Last(_)) {
                    return;
                }
            }
        });
        Self { batches, done }
    }

    pub fn listener(&self, quiet: bool) -> impl FnMut(&[Line]) + Send + use<> {
        let (batches, mut skipped) = (self.batches.clone(), 0);
        let to_terminal = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
        move |lines| {
            let shown = lines.iter().filter(|line| !quiet || line.kind == LineKind::Violation);
            let mut text = String::new();
            if skipped > 0 {
                text = format!("… {skipped} lines are left out, because the log was not being read\n");
            }
            shown.clone().for_each(|line| render(line, to_terminal, &mut text));
            skipped = match text.is_empty() || batches.try_send(Batch::More(text)).is_ok() {
                true => 0,
                false => skipped + shown.count(),
            };
        }
    }

    /// Prints this last, unless nobody reads it.
    pub fn finish(self, text: String) {
        let Self { batches, done } = self;
        std::thread::spawn(move || batches.send(Batch::Last(text)).is_ok());
        let _ = done.recv_timeout(LAST_WORDS);
    }
}

/// Without `styled` a line has no escapes to strip, and so goes out in one write.
fn render(line: &Line, styled: bool, out: &mut String) {
    let style = |style| if styled { style } else { Style::new() };
    let (faint, wary, bad) =
        (style(FAINT), style(AnsiColor::Yellow.on_default()), style(AnsiColor::Red.on_default().bold()));
    let [subject, text, result, remark] =
        [&line.subject, &line.text, &line.result, &line.remark].map(|text| plain(text));
    let _ = write!(out, "{faint}{:4}.{:03}{faint:#}  ", line.millis / 1000, line.millis % 1000);
    let _ = match line.kind {
        LineKind::Answered => writeln!(out, "{subject:8}  {text} → {result}"),
        LineKind::Refused | LineKind::Held => writeln!(out, "{subject:8}  {text} → {wary}{result}{wary:#}"),
        LineKind::Event => writeln!(out, "--------  {text}"),
        LineKind::Violation => writeln!(out, "{bad}VIOLATION {subject}{bad:#} ({result})  {text}"),
    };
    if !remark.is_empty() {
        let _ = writeln!(out, "{:20}{faint}{remark}{faint:#}", "");
    }
}
