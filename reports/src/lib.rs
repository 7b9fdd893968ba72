//! The report model of grantlab, and its renderers.
//!
//! A [`Report`] is what `report.json` holds. It can be [read](Report::read), [merged](merge) with the other shards
//! of its run, [written](Report::write_to) in every form, and compared with others in a [`Matrix`] or a [`Diff`].

mod compare;
mod files;
mod merge;
mod model;
mod render;
mod summary;
mod text;
mod upgrade;

pub use compare::{Diff, Matrix};
pub use files::{MAX_BYTES, ReadError, save, schema};
pub use merge::{MergeError, merge};
pub use model::*;
pub use render::{badge, github, history, html, junit, markdown, terminal};
