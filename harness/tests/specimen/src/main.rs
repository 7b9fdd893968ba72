//! The client that tests the harness: correct in several different ways, and wrong in any way that is asked for.
//!
//! It is an adapter, so it speaks JSON lines on stdin and stdout. It shares no code with the harness or with
//! `mcp-grant`. Each flaw is a small deviation in the module where the real bug would be.

mod adapter;
mod callback;
mod challenge;
mod client;
mod database;
mod design;
mod device;
mod discovery;
mod failure;
mod flaws;
mod http;
mod journal;
mod lock;
mod login;
mod pin;
mod refresh;
mod registration;
mod scope;
mod secrets;
mod store;
mod token;
mod transport;

use clap::Parser;
use serde_json::json;

use crate::design::Design;

/// An MCP OAuth client with switchable flaws, which speaks grantlab's adapter protocol.
#[derive(Parser)]
#[command(name = "specimen")]
struct Arguments {
    /// How to be correct.
    #[arg(long, value_enum, default_value_t)]
    design: Design,
    /// How to be wrong. May be repeated.
    #[arg(long = "flaw", value_name = "NAME", value_parser = flaws::find)]
    flaws: Vec<usize>,
    /// Listen for the login's redirect instead of being handed it.
    #[arg(long)]
    loopback: bool,
    /// Print the designs and the flaws as JSON.
    #[arg(long)]
    list: bool,
}

fn main() -> std::io::Result<()> {
    let arguments = Arguments::parse();
    if arguments.list {
        println!("{:#}", json!({"designs": design::list(), "flaws": flaws::list()}));
        return Ok(());
    }
    arguments.design.choose();
    flaws::switch_on(arguments.flaws);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, adapter::serve(arguments.loopback))
}
