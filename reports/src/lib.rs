//! The report model of grantlab, and its renderers.

mod files;
mod model;
mod problem;
mod tally;
pub mod terminal;
mod text;
mod witness;

pub use model::*;
