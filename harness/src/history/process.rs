//! Client processes.

/// A process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Process;
/// An operation.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Operation;
/// An event.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Event;
