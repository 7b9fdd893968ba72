//! A fake OAuth and MCP server that races real client processes and judges what they did.
//!
//! Data flows one way: a [`plan`] is carried out by the [`driver`], which starts a [`target`]'s processes against a
//! [`world`] that [`net`] has put on loopback. The [`judge`] reads the [`history`] of that by the [`rules`]. The [`runner`]
//! does this for many plans at once and fills in a report, which the [`gate`] compares with a baseline. [`serve`] runs one
//! world for a client of your own. [`measure`] draws a [`preset`] from the traffic of a real server, which a [`probe`] provokes
//! or a HAR file holds.

pub mod document;
pub mod driver;
pub mod gate;
pub mod history;
pub mod judge;
pub mod measure;
pub mod net;
pub mod plan;
pub mod platform;
pub mod preset;
pub mod probe;
pub mod rules;
pub mod runner;
pub mod serve;
pub mod target;
pub mod world;
