//! Reports side by side.

mod diff;
mod matrix;

pub use diff::Diff;
pub use matrix::Matrix;
