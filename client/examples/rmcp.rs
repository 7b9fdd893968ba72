//! Lists the tools of the server NAME with rmcp, or calls one: `cargo run --example rmcp --features rmcp NAME [TOOL]`.

use anyhow::Context;
use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let name = std::env::args().nth(1).context("name a server")?;
    let server = mcp_grant::Home::locate(None)?.server(&name)?;
    let client = ().serve(server.rmcp_transport()).await?;
    let lines = match std::env::args().nth(2) {
        Some(tool) => client.call_tool(CallToolRequestParams::new(tool)).await.map(|it| vec![format!("{it:?}")]),
        None => client.list_all_tools().await.map(|tools| tools.iter().map(|tool| tool.name.to_string()).collect()),
    };
    client.cancel().await?;
    mcp_grant::settle().await;
    lines?.iter().for_each(|line| println!("{line}"));
    Ok(())
}
