//! Which edition of the built-in suite added a case. A baseline knows nothing of the cases that came after its own.

use std::sync::LazyLock;

/// The edition that has the cases which no later one lists.
pub(super) const FIRST: u32 = 1;

/// Each later edition with each id that it added. An id that ends in `*` stands for all that start so.
static ADDITIONS: LazyLock<Vec<(u32, &str)>> = LazyLock::new(|| {
    let editions = grantlab_suites::EDITIONS.files().into_iter().map(|(name, text)| {
        let edition = name.trim_end_matches(".txt").parse().expect("an edition's file is named by its number");
        text.lines().filter(|line| !line.starts_with('#')).map(move |id| (edition, id))
    });
    editions.flatten().collect()
});

pub(super) fn current() -> u32 {
    ADDITIONS.iter().map(|(edition, _)| *edition).max().unwrap_or(FIRST)
}

/// A user's own case counts as being of the first.
pub(super) fn of(id: &str) -> u32 {
    let matches = |added: &str| added.strip_suffix('*').map_or(added == id, |start| id.starts_with(start));
    ADDITIONS.iter().find(|(_, added)| matches(added)).map_or(FIRST, |(edition, _)| *edition)
}
