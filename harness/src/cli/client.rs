//! The options that say which client to drive.

use clap::Args;
use grantlab::target::{Target, TargetError};

#[derive(Args)]
#[group(multiple = false)]
pub struct Client {
    /// A built-in target, or a target file. Add `@VERSION` or `@PATH` for another release or a checkout.
    #[arg(long, value_name = "NAME|FILE", default_value = "mcp-grant")]
    target: String,
    /// A command that speaks the adapter protocol.
    #[arg(long, value_name = "COMMAND")]
    adapter: Option<String>,
    /// A client command written for the official conformance suite.
    #[arg(long, value_name = "COMMAND")]
    command: Option<String>,
}

impl Client {
    pub async fn start(&self) -> Result<Target, TargetError> {
        match (&self.adapter, &self.command) {
            (Some(command), _) => Target::adapter(command).await,
            (_, Some(command)) => Target::official(command).await,
            _ => Target::named(&self.target).await,
        }
    }

    /// The arguments that name it again.
    pub fn arguments(&self) -> [String; 2] {
        match (&self.adapter, &self.command) {
            (Some(command), _) => ["--adapter".to_owned(), command.clone()],
            (_, Some(command)) => ["--command".to_owned(), command.clone()],
            _ => ["--target".to_owned(), self.target.clone()],
        }
    }
}
