//! A fake OAuth and MCP server that races real client processes and judges what they did.
//!
//! Data flows one way: a [`plan`] is carried out by the [`driver`], which starts a [`target`]'s processes against a
//! [`world`] that [`net`] has put on loopback. The [`judge`] reads the [`history`] of that by the [`rules`]. The [`runner`]
//! does this for many plans at once and fills in a report, which the [`gate`] compares with a baseline. [`serve`] runs one
//! world for a client of your own.

pub mod document;
pub mod driver;
pub mod gate;
pub mod history;
pub mod judge;
pub mod net;
pub mod plan;
mod platform;
pub mod preset;
pub mod rules;
pub mod runner;
pub mod serve;
pub mod target;
pub mod world;
