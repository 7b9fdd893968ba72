//! `grantlab report`, and the script of the GitHub Action, on real runs of `mcp-grant`.

mod action;
mod bad_input;
mod baseline;
mod command;
mod desk;
mod limits;
mod plans;
mod targets;
