//! `grantlab report`, and the script of the GitHub Action, on real runs of `mcp-grant`.

mod action;
mod command;
mod desk;
