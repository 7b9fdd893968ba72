//! The OAuth protocol: one module for each exchange. Nothing here touches the store.

mod callback;
mod challenge;
mod client;
mod discovery;
pub(crate) mod lenient;
mod metadata;
mod registration;
mod revocation;
mod scope;
mod token;

pub(crate) use callback::Expected;
pub use callback::Stray;
pub(crate) use challenge::Challenge;
pub(crate) use client::{Caller, Client};
pub(crate) use discovery::{Discovered, Discovery, MOST_ISSUERS, Resource, canonical};
pub(crate) use metadata::{Authority, Metadata, same_but_for_slashes};
pub(crate) use registration::{DEVICE_GRANT, Needs, register};
pub(crate) use revocation::Revocable;
pub(crate) use scope::Scopes;
pub(crate) use token::{Issued, RefreshToken, TOKEN_PATIENCE, TokenReply};
