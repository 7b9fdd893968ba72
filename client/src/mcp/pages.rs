//! Follows the cursors of `tools/list`.

use std::collections::HashSet;

use serde_json::Value;

/// An empty cursor is a cursor, by the specification. Some servers mean the end by it, and answer it with an error or
/// with their first page.
#[derive(Default)]
pub(super) struct Pages {
    /// The cursor of the page to ask for next.
    cursor: Option<Value>,
    names: HashSet<String>,
}

impl Pages {
    /// Says whether there is another page. From one that repeats an earlier page, the tools are removed.
    pub(super) fn turn(&mut self, tools: &mut Vec<Value>, next_cursor: &Value) -> bool {
        let may_be_past_end = self.may_be_past_end();
        tools.retain(|tool| self.names.insert(tool["name"].to_string()) || !may_be_past_end);
        self.cursor = Some(next_cursor.clone()).filter(|cursor| cursor.is_string() || cursor.is_number());
        self.cursor.is_some() && !(may_be_past_end && tools.is_empty())
    }

    pub(super) fn may_be_past_end(&self) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor == "")
    }

    /// The parameters with the cursor added.
    pub(super) fn params(&self, mut params: Value) -> Value {
        if let Some(cursor) = &self.cursor {
            params["cursor"] = cursor.clone();
        }
        params
    }
}

pub(super) const MOST_PAGES: usize = 200;
