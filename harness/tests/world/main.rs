//! The fake servers, through their public interfaces.

mod case_reference;
mod grants;
mod jwt;
mod limits;
mod mcp;
mod migration;
mod noise;
mod patches;
mod presets;
mod probe;
mod reference;
mod rotation;
mod secrets;
mod serve;
