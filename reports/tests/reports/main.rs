//! The renderers, and the reading, merging and comparing of reports.

mod answers;
mod comparing;
mod escaping;
mod files;
mod forms;
mod merging;
mod sample;
