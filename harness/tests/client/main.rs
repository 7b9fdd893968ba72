//! The shipped `mcp-grant` binary against a fake server: what a user does that a case cannot express.

mod dashboard;
mod desk;
mod doctor;
mod files;
mod hermes;
#[cfg(target_os = "linux")]
mod kills;
mod logins;
mod refusals;
mod sessions;
#[cfg(target_os = "linux")]
mod shutdown;
mod vendors;
