//! The forms in which a report is shown.

pub mod badge;
pub mod github;
pub mod history;
pub mod html;
pub mod junit;
pub mod markdown;
pub mod terminal;
