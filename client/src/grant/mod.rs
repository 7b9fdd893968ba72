//! Gets a token that is worth sending, and authorizes requests with it.

mod account;
mod authorizer;
mod backoff;
mod job;
mod locate;
pub(crate) mod login;
mod refresh;
mod renew;
mod save;
mod status;

pub(crate) use account::Account;
pub(crate) use authorizer::{Attempt, Authorizer, Credential};
pub(crate) use job::{Delegate, Job};
pub(crate) use locate::pin;
pub use login::{DeviceLogin, Listener, Logout, PendingLogin};
pub use save::settle;
pub use status::{State, Status};
pub(crate) use status::{lacks_refresh_token, status};
