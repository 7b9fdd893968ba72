//! Ways to get a grant, and to give it up. Each login saves only once it has succeeded, and under the lock.

mod browser;
mod device;
mod listener;
mod logout;
mod machine;
mod prepare;
mod redeem;

pub use browser::PendingLogin;
pub(crate) use browser::{begin, detach, finish, finish_detached, sweep_detached};
pub use device::DeviceLogin;
pub(crate) use device::{begin_on_device, finish_on_device};
pub use listener::Listener;
pub(crate) use listener::{listen, redirect_uri};
pub use logout::Logout;
pub(crate) use logout::logout;
pub(crate) use machine::as_client;
pub(super) use machine::renew_as_client;
pub(crate) use prepare::discover;
pub(super) use redeem::{Redeemed, Redemption};
