//! How far a run has got: a bar on a terminal, and a line now and then in a log.

use std::cell::Cell;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BETWEEN_LINES: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    failing: Cell<u64>,
}

impl Progress {
    pub fn new(total: Option<u64>, seed: u64) -> Self {
        let (bar, middle) = match total {
            Some(total) => (ProgressBar::new(total), "{bar:30} {pos}/{len}"),
            None => (ProgressBar::no_length(), "{pos} plans"),
        };
        let style = ProgressStyle::with_template(&format!("seed {seed}  {middle}  {{elapsed}}  {{msg}}"));
        let bar = bar.with_style(style.expect("a valid template")).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(250));
        Self { bar, failing: Cell::new(0) }
    }

    /// One more case or plan has ended.
    pub fn count(&self, passed: bool) {
        self.bar.inc(1);
        if !passed {
            self.failing.set(self.failing.get() + 1);
            self.bar.set_message(format!("{} not passing", self.failing.get()));
        }
    }

    /// Never returns.
    pub async fn print_lines(&self) {
        loop {
            tokio::time::sleep(BETWEEN_LINES).await;
            if self.bar.is_hidden() {
                let (done, failing, seconds) = (self.bar.position(), self.failing.get(), self.bar.elapsed().as_secs());
                let total = self.bar.length().map(|total| format!(" of at most {total}")).unwrap_or_default();
                eprintln!("grantlab: {done}{total} judged in {seconds} s, {failing} not passing");
            }
        }
    }
}
