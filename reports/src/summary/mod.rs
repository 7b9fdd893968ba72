//! What a report's cases add up to. Every renderer draws on this, so that no two forms disagree.

mod account;
mod answer;
mod problem;
mod rule;
mod scope;
mod tally;

pub(crate) use account::Part;
pub(crate) use answer::Vendor;
pub(crate) use problem::{Kind, Problem};
pub(crate) use rule::Judged;
pub(crate) use tally::Tally;
