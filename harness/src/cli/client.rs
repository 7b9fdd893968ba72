//! The options that say which client to drive.

use clap::Args;
use grantlab::target::{Target, TargetError};

#[derive(Args)]
pub struct Client {
    /// A built-in target, or a target file. Add `@VERSION` or `@PATH` for another release or a checkout.
    #[arg(long, value_name = "NAME|FILE", default_value = "mcp-grant", group = "kind")]
    target: String,
    /// A command that speaks the adapter protocol.
    #[arg(long, value_name = "COMMAND", group = "kind")]
    adapter: Option<String>,
    /// A client command written for the official conformance suite.
    #[arg(long, value_name = "COMMAND", group = "kind")]
    command: Option<String>,
    /// Do without what only Linux can tell about processes, as on any other system.
    #[arg(long)]
    portable: bool,
}

impl Client {
    pub async fn start(&self) -> Result<Target, TargetError> {
        if self.portable {
            grantlab::platform::use_portable();
        }
        match (&self.adapter, &self.command) {
            (Some(command), _) => Target::adapter(command).await,
            (_, Some(command)) => Target::official(command).await,
            _ => Target::named(&self.target).await,
        }
    }

    /// The arguments that name it again.
    pub fn arguments(&self) -> Vec<String> {
        let (option, value) = match (&self.adapter, &self.command) {
            (Some(command), _) => ("--adapter", command),
            (_, Some(command)) => ("--command", command),
            _ => ("--target", &self.target),
        };
        [option, value].into_iter().chain(self.portable.then_some("--portable")).map(str::to_owned).collect()
    }
}
