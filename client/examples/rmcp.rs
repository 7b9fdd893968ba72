//! Lists the tools of the server NAME with rmcp: `cargo run --example rmcp --features rmcp NAME`.

use anyhow::Context;
use rmcp::ServiceExt;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let name = std::env::args().nth(1).context("name a server")?;
    let server = mcp_grant::Home::locate(None)?.server(&name)?;
    let client = ().serve(server.rmcp_transport()).await?;
    let tools = client.list_all_tools().await;
    client.cancel().await?;
    mcp_grant::settle().await;
    tools?.iter().for_each(|tool| println!("{}", tool.name));
    Ok(())
}
