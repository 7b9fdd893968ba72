//! The commands that use a login: `test`, `doctor`, `token` and `call`.

use std::collections::HashMap;
use std::io::{self, Read};

use anyhow::{Context, ensure};
use mcp_grant::{Connection, Home, Server, printable};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Exit, print, print_json, print_json_text};

pub(super) async fn test(home: &Home, name: &str, json: bool) -> anyhow::Result<Exit> {
    match async { home.server(name)?.check().await }.await {
        Ok(health) if json => print_json(&json!({
            "name": name, "ok": true, "server": health.server, "revision": health.revision, "tools": health.tools,
        })),
        Ok(health) => {
            let tools = count_tools(health.tools.len());
            print(printable(&format!("{name} works: {}, MCP {}, {tools}.", health.server, health.revision)))?;
            health.tools.iter().try_fold(Exit::Done, |_, tool| print(format!("  {tool}")))
        }
        Err(error) if json => {
            let report =
                json!({ "name": name, "ok": false, "needs_login": error.needs_login(), "error": error.to_string() });
            print_json(&report).map(|_| Exit::of(&error))
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) async fn doctor(server: &Server, json: bool) -> anyhow::Result<Exit> {
    let diagnosis = server.diagnose().await;
    if json {
        print_json(&diagnosis)?;
    } else {
        for step in &diagnosis.steps {
            print(format!("{:6} {:12}  {}", if step.ok { "ok" } else { "FAILED" }, step.name, step.detail))?;
        }
        print(format!("\nVerdict: {}\nNext:    {}", diagnosis.verdict, printable(&diagnosis.next)))?;
    }
    Ok(match diagnosis.verdict {
        verdict if verdict.is_healthy() => Exit::Done,
        verdict if verdict.needs_login() => Exit::LoginNeeded,
        _ => Exit::Failed,
    })
}

pub(super) async fn token(server: &Server) -> anyhow::Result<Exit> {
    print(server.access_token().await?.expose())
}

pub(super) async fn call(server: Server, tool: &str, arguments: Option<&str>) -> anyhow::Result<Exit> {
    let text = match arguments {
        // Off this thread, so that Ctrl-C still works while nothing comes.
        Some("-") => tokio::task::spawn_blocking(|| io::read_to_string(io::stdin().take(LONGEST_ARGUMENTS))).await??,
        given => given.unwrap_or("{}").to_owned(),
    };
    let limit = LONGEST_ARGUMENTS >> 20;
    ensure!((text.len() as u64) < LONGEST_ARGUMENTS, "the arguments are larger than the limit of {limit} MiB");
    let arguments: &RawValue =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context("the arguments are not JSON")?;
    ensure!(arguments.get().starts_with('{'), "the arguments must be a JSON object, such as {{\"name\": \"value\"}}");

    let connection = Connection::new(server.clone());
    let result = connection.call_tool_raw(tool, arguments).await;
    connection.close().await;
    let result = result?;
    let members: HashMap<String, &RawValue> = serde_json::from_str(result.get()).unwrap_or_default();
    if members.get("isError").is_none_or(|flag| flag.get() != "true") {
        return print_json_text(result.get(), |text| text);
    }
    // Some servers report a bad token as a tool's failure, and quote it.
    let clean = |text: String| text.lines().map(|line| server.redact(&printable(line))).collect::<Vec<_>>().join("\n");
    print_json_text(result.get(), clean).map(|_| Exit::Failed)
}

pub(super) fn count_tools(count: usize) -> String {
    format!("{count} tool{}", if count == 1 { "" } else { "s" })
}

const LONGEST_ARGUMENTS: u64 = 128 << 20;
