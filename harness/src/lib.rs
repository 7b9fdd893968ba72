//! A fake OAuth and MCP server that races real client processes and judges what they did.
//!
//! Data flows one way: a [`plan`] is carried out by the [`driver`], which starts a [`target`]'s processes against a
//! [`world`] that [`net`] has put on loopback. The [`history`] of that is judged by the [`rules`]. The [`runner`] does
//! this for many plans at once, and fills in a report. [`serve`] runs one world for a client of your own.

pub mod checkup;
pub mod document;
pub mod driver;
pub mod history;
pub mod net;
pub mod plan;
mod platform;
pub mod preset;
pub mod rules;
pub mod runner;
pub mod serve;
pub mod target;
pub mod world;
