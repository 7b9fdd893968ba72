//! The `grantlab` command as users run it, and the script of the GitHub Action.

mod action;
mod bad_input;
mod baseline;
mod desk;
#[cfg(target_os = "linux")]
mod detached;
mod hosting;
mod import;
mod limits;
mod plans;
mod probe;
mod report;
#[cfg(target_os = "linux")]
mod store_calls;
mod targets;
mod underlay;
mod verdicts;
