//! Learns how the client keeps its tokens, by watching a login and two refreshes in two worlds.

use super::probe::{Prober, call};
use super::{Basics, Health, Rung};
use crate::history::{Call, Expiry, Name, StoreCall};
use crate::judge::Doubt;
use crate::plan::sweep::Learnt;
use crate::plan::{Action, Lifespan, Plan};

/// What watching the store came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Watching {
    #[default]
    NotTried,
    Done,
    /// The client made more store calls than are watched.
    Flooded,
}

impl Basics {
    pub(super) fn learn_store(&mut self, prober: &mut Prober) -> Option<()> {
        let expiry = self.refreshing.filter(|it| it.works()).map(|_| Action::Expire(Expiry::AtServer).into());
        let refresh = |index| expiry.clone().into_iter().chain([call(Name::nth(index))]);
        let plan = prober.after_login([1, 2].into_iter().flat_map(refresh));
        let plan = self.stage("", Plan { watch: true, processes: Lifespan::New, ..plan }, prober.target);
        // Two worlds tell the names that stay from those that are made up each time.
        let [one, other] = ["one", "other"].map(|title| prober.run(&Plan { title: title.to_owned(), ..plan.clone() }));
        let (one, other) = (one?, other?);
        if one.history.flooder().is_some() {
            self.watching = Watching::Flooded;
            self.rungs.push(Rung::new(Health::Doubtful, "its store calls can be watched", [flood()]));
        } else {
            (self.watching, self.learnt) = (Watching::Done, Learnt::of(&one.history, &other.history));
            self.rungs.push(Rung::new(
                Health::Sound,
                "its store calls can be watched",
                [self.learnt.layout.to_string()],
            ));
            self.notes.push(self.learnt.layout.to_string());
        }
        Some(())
    }

    /// Whether its store calls show this feature, or may yet. None for a feature that they say nothing about.
    pub(in crate::judge) fn store_shows(&self, feature: &str) -> Option<bool> {
        let (token_file, lock) = (self.learnt.layout.token_file.as_ref(), self.learnt.layout.lock.as_ref());
        let shown = match feature {
            "store-calls" => token_file.is_some() || self.watching == Watching::Flooded,
            "token-file" => token_file.is_some(),
            // Another program can hold only the kernel's lock, and only on a file that is nothing else.
            "lock-file" => lock.zip(token_file).is_some_and(|(lock, tokens)| {
                lock.taken_by == Call::Lock && ![tokens.clone(), format!("{tokens}-shm")].contains(&lock.file)
            }),
            _ => return None,
        };
        Some(shown || self.watching == Watching::NotTried)
    }

    /// Whether it was watched, and put its tokens in no file.
    pub(in crate::judge) fn keeps_no_file(&self) -> bool {
        self.watching == Watching::Done && self.learnt.layout.token_file.is_none()
    }

    /// Whether it makes too many store calls for any plan to watch them.
    pub(in crate::judge) fn floods_store(&self) -> bool {
        self.watching == Watching::Flooded
    }
}

impl Doubt {
    pub(in crate::judge) fn of_flood() -> Self {
        Self::firm(flood())
    }
}

fn flood() -> String {
    format!(
        "the client made more than {} store calls in one operation, which is the most that are watched.",
        StoreCall::LIMIT
    )
}
