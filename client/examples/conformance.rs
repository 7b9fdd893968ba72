//! The library as the client of the official suite, `@modelcontextprotocol/conformance`. `make interop` runs it.
//!
//! The suite gives the server's URL as the last argument, and in the environment what a user would put in
//! `config.yaml`. Every scenario gets the same treatment: call each tool, and log in whenever the library asks.

use std::env;

use anyhow::Context;
use mcp_grant::{Connection, Flow, Home, Protocol, Secret, Server, Settings};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = env::args().nth(1).context("usage: conformance URL")?;
    let dir = tempfile::tempdir()?;
    let server = Home::at(dir.path(), None)?.server_with("conformance", settings(&url)?);
    let connection = Connection::new(server.clone());

    // No limit here: that a hopeless login is not asked for again is the library's job, and the suite checks it.
    let tools = loop {
        match call_each_tool(&connection).await {
            Err(error) if error.needs_login() => log_in(&server).await?,
            outcome => break outcome?,
        }
    };
    connection.close().await;
    println!("tools called: {tools}");
    Ok(())
}

fn settings(url: &str) -> anyhow::Result<Settings> {
    let mut settings = Settings::new(url)?;
    settings.auth = mcp_grant::Auth::Unstated;
    if let Ok(revision) = env::var("MCP_CONFORMANCE_PROTOCOL_VERSION") {
        settings.protocol = Protocol::Revision(revision);
    }

    let context: Value = env::var("MCP_CONFORMANCE_CONTEXT").map_or(Ok(Value::Null), |it| serde_json::from_str(&it))?;
    let given = |key: &str| context[key].as_str().map(str::to_owned);
    let oauth = &mut settings.oauth;
    oauth.client_metadata_url = Some("https://conformance-test.local/client-metadata.json".to_owned());
    oauth.client_id = given("client_id");
    oauth.client_secret = given("client_secret").map(Secret::new);
    oauth.private_key = given("private_key_pem").map(Secret::new);
    oauth.signing_algorithm = given("signing_algorithm");
    // Only the name says that these credentials are a machine's.
    if given("name").is_some_and(|name| name.contains("client-credentials")) {
        oauth.flow = Flow::ClientCredentials;
    }
    Ok(settings)
}

async fn call_each_tool(connection: &Connection) -> mcp_grant::Result<usize> {
    let tools = connection.list_tools().await?;
    for tool in &tools {
        connection.call_tool(tool["name"].as_str().unwrap_or_default(), json!({})).await?;
    }
    Ok(tools.len())
}

/// The suite's issuers consent at once, so one GET does for a browser.
async fn log_in(server: &Server) -> anyhow::Result<()> {
    let pending = server.begin_login("http://127.0.0.1:3000/callback").await?;
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    let answer = browser.build()?.get(pending.authorization_url()).send().await?;
    let callback = answer.headers().get("location").context("the issuer did not redirect")?.to_str()?;
    Ok(server.finish_login(pending, callback).await?)
}
