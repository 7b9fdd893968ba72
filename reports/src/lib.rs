//! The report model of grantlab, and its renderers.

mod model;

pub use model::*;
