//! When to tell the user that a server is bad: as it turns bad, and again after each day that it stays so.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Home;
use crate::file::{lock_briefly, read_file, replace_file};

/// One profile's snoozes. Its dashboards share them through a file, so a restart does not remind again.
pub(super) struct Reminders {
    file: PathBuf,
    snoozes: Snoozes,
    /// While the file cannot be written, memory is ahead of it.
    is_unsaved: bool,
}

/// What is known of a server. One that is switched off counts as healthy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Healthy,
    Unknown,
    Failing,
    NeedsLogin,
}

type Snoozes = BTreeMap<String, Snooze>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Snooze {
    /// Unix seconds.
    reminded_at: i64,
    needs_login: bool,
    dismissed: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    servers: Snoozes,
}

impl Reminders {
    pub(super) fn of(home: &Home) -> Self {
        Self { file: home.tokens_dir().join("dashboard.reminders.json"), snoozes: Snoozes::new(), is_unsaved: false }
    }

    /// Returns the servers to remind the user of now. One that is not listed keeps its snooze until that runs out,
    /// since its entry may be gone only for the moment of an edit.
    pub(super) fn review<'a>(&mut self, now: i64, servers: &BTreeMap<&'a str, Standing>) -> Vec<&'a str> {
        let mut due = Vec::new();
        self.change(|snoozes| {
            snoozes.retain(|name, snooze| match servers.get(name.as_str()) {
                Some(standing) => *standing != Standing::Healthy,
                None => now.abs_diff(snooze.reminded_at) < DAY,
            });
            for (&name, &standing) in
                servers.iter().filter(|(_, it)| !matches!(it, Standing::Healthy | Standing::Unknown))
            {
                let needs_login = standing == Standing::NeedsLogin;
                // The reminder of an outage must not hide a logout that follows it.
                let holds =
                    |snooze: &Snooze| now.abs_diff(snooze.reminded_at) < DAY && (snooze.needs_login || !needs_login);
                if !snoozes.get(name).is_some_and(holds) {
                    snoozes.insert(name.to_owned(), Snooze { reminded_at: now, needs_login, dismissed: false });
                    due.push(name);
                }
            }
        });
        due
    }

    /// Whether the latest reminder still waits to be seen. It may have come while no page was open.
    pub(super) fn is_open(&self, name: &str) -> bool {
        self.snoozes.get(name).is_some_and(|snooze| !snooze.dismissed)
    }

    pub(super) fn dismiss(&mut self, name: &str) {
        self.change(|snoozes| snoozes.get_mut(name).into_iter().for_each(|snooze| snooze.dismissed = true));
    }

    fn change(&mut self, change: impl FnOnce(&mut Snoozes)) {
        let lock = lock_briefly(&self.file.with_extension("lock"));
        // A file that cannot be read costs one reminder too many at worst.
        if !self.is_unsaved
            && let Ok(Some(bytes)) = read_file(&self.file, 4 << 20)
            && let Ok(stored) = serde_json::from_slice::<Stored>(&bytes)
        {
            self.snoozes = stored.servers;
        }
        let before = self.snoozes.clone();
        change(&mut self.snoozes);
        if self.snoozes != before {
            let text = format!("{:#}\n", serde_json::json!(Stored { format: 1, servers: self.snoozes.clone() }));
            let saved = lock.and_then(|_lock| replace_file(&self.file, text.as_bytes()));
            self.is_unsaved = saved.inspect_err(|error| tracing::warn!("{error}")).is_err();
        }
    }
}

const DAY: u64 = 24 * 60 * 60;

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    /// The hours at which `lab` is reminded of, given how it stands at each.
    fn reminded(reminders: &mut Reminders, course: &[(f64, Standing)]) -> Vec<f64> {
        let mut is_due =
            |hour, standing| !reminders.review((hour * 3600.0) as i64, &[("lab", standing)].into()).is_empty();
        course.iter().filter(|(hour, standing)| is_due(*hour, *standing)).map(|(hour, _)| *hour).collect()
    }

    fn of(root: &tempfile::TempDir, profile: &str) -> Reminders {
        Reminders::of(&Home::at(root.path(), Some(profile)).unwrap())
    }

    fn in_a_new_home(course: &[(f64, Standing)]) -> Vec<f64> {
        let root = tempfile::tempdir().unwrap();
        reminded(&mut of(&root, "default"), course)
    }

    #[test]
    fn a_bad_server_is_reminded_of_at_once_and_then_daily() {
        let course = [1.0, 1.5, 24.999, 25.0, 26.0, 48.9, 49.0].map(|hour| (hour, NeedsLogin));
        assert_eq!(in_a_new_home(&course), [1.0, 25.0, 49.0]);
    }

    #[test]
    fn a_healthy_server_never_is_and_its_next_fall_is_news() {
        let course =
            [(0.0, Healthy), (30.0, Failing), (31.0, Healthy), (32.0, Failing), (33.0, Healthy), (99.0, Healthy)];
        assert_eq!(in_a_new_home(&course), [30.0, 32.0]);
    }

    #[test]
    fn a_logout_after_an_outage_is_news_but_flapping_is_not() {
        assert_eq!(in_a_new_home(&[(0.0, Failing), (1.0, NeedsLogin), (2.0, Failing), (3.0, NeedsLogin)]), [0.0, 1.0]);
    }

    #[test]
    fn a_clock_that_was_far_ahead_does_not_silence_it() {
        assert_eq!(in_a_new_home(&[(9000.0, Failing), (1.0, Failing), (2.0, Failing)]), [9000.0, 1.0]);
    }

    #[test]
    fn a_snooze_outlives_a_restart_and_belongs_to_one_profile_and_server() {
        let root = tempfile::tempdir().unwrap();
        let mut first = of(&root, "work");
        assert_eq!(reminded(&mut first, &[(0.0, NeedsLogin)]), [0.0]);
        first.dismiss("lab");

        let mut restarted = of(&root, "work");
        assert!(reminded(&mut restarted, &[(1.0, Unknown), (2.0, NeedsLogin)]).is_empty());
        assert!(!restarted.is_open("lab"));
        assert_eq!(restarted.review(3 * 3600, &[("lab", NeedsLogin), ("other", NeedsLogin)].into()), ["other"]);
        assert_eq!(reminded(&mut of(&root, "home"), &[(3.0, NeedsLogin)]), [3.0]);
        assert_eq!(reminded(&mut restarted, &[(24.0, NeedsLogin)]), [24.0]);
        assert!(restarted.is_open("lab"));
    }

    #[test]
    fn a_snooze_outlasts_a_moment_without_its_entry() {
        let root = tempfile::tempdir().unwrap();
        let mut reminders = of(&root, "default");
        assert_eq!(reminded(&mut reminders, &[(0.0, Failing)]), [0.0]);
        reminders.review(60, &BTreeMap::new());
        assert!(reminded(&mut reminders, &[(1.0, Failing)]).is_empty());
    }

    #[test]
    fn a_store_that_cannot_be_written_does_not_make_it_nag() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("mcp-tokens"), "not a directory").unwrap();
        assert_eq!(
            reminded(&mut of(&root, "default"), &[(0.0, Failing), (1.0, Failing), (24.0, Failing)]),
            [0.0, 24.0]
        );
    }
}
