//! The shipped `mcp-grant` binary against a fake server: what a user does that a case cannot express.

mod dashboard;
mod desk;
mod doctor;
mod files;
mod kills;
mod logins;
mod sessions;
mod vendors;
