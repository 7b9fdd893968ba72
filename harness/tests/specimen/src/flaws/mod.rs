//! The switches that make the specimen wrong.

mod table;

use std::sync::OnceLock;

use serde_json::{Value, json};

pub use table::Flaw;
use table::TABLE;

impl Flaw {
    /// Whether the process was started with this flaw.
    pub fn on(self) -> bool {
        ACTIVE.get().is_some_and(|active| active.contains(&(self as usize)))
    }
}

/// Whether the process was started with one of these flaws.
pub fn any<const N: usize>(flaws: [Flaw; N]) -> bool {
    flaws.into_iter().any(Flaw::on)
}

/// The row of the flaw with this name.
pub fn find(name: &str) -> Result<usize, &'static str> {
    TABLE.iter().position(|row| row.name() == name).ok_or("no such flaw; `specimen --list` names them all")
}

/// Makes the flaws in these rows the flaws of the process.
pub fn switch_on(rows: Vec<usize>) {
    ACTIVE.get_or_init(|| rows);
}

/// Every flaw, for `--list`.
pub fn list() -> Vec<Value> {
    TABLE.iter().map(|row| json!({"name": row.name(), "rule": row.rule, "does": row.does})).collect()
}

struct Row {
    variant: &'static str,
    rule: &'static str,
    does: &'static str,
}

impl Row {
    /// `WipesOn503` is called `wipes-on-503`.
    fn name(&self) -> String {
        let mut name = String::new();
        for letter in self.variant.chars() {
            let starts_number = letter.is_ascii_digit() && name.ends_with(char::is_alphabetic);
            if starts_number || (letter.is_uppercase() && !name.is_empty()) {
                name.push('-');
            }
            name.push(letter.to_ascii_lowercase());
        }
        name
    }
}

static ACTIVE: OnceLock<Vec<usize>> = OnceLock::new();
