//! The methods and tools that every revision has.

use serde_json::{Value, json};

use super::Fault;
use crate::history::Refusal;
use crate::world::World;
use crate::world::secrets::Claims;

pub(super) const NO_SUCH_METHOD: i32 = -32601;

pub(super) fn no_such_method() -> Fault {
    Fault::new(Refusal::NotFound, 200, NO_SUCH_METHOD, "Method not found")
}

impl World {
    pub(super) fn dispatch(&mut self, message: &Value, token: Option<Claims>) -> Result<Value, Fault> {
        match message["method"].as_str() {
            Some("ping") => Ok(json!({})),
            Some("tools/list") => Ok(json!({"tools": self.tools()})),
            Some("tools/call") => self.call(&message["params"], token),
            _ => Err(no_such_method()),
        }
    }

    fn tools(&self) -> Vec<Value> {
        let tool = |name: &str, description: &str, properties: Value| json!({"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}});
        let echoed = json!({"text": {"type": "string"}, "region": {"type": "string", "x-mcp-header": "Region"}});
        let mut tools = vec![
            tool("whoami", "Names the access token that this call arrived under.", json!({})),
            tool("echo", "Returns its text.", echoed),
        ];
        let guarded = self.config.scopes.tools.iter().filter(|(name, _)| !matches!(name.as_str(), "whoami" | "echo"));
        tools.extend(guarded.map(|(name, scopes)| tool(name, &format!("Needs {}.", scopes.join(" and ")), json!({}))));
        tools
    }

    fn call(&mut self, params: &Value, token: Option<Claims>) -> Result<Value, Fault> {
        let text = match params["name"].as_str().unwrap_or_default() {
            "echo" => params["arguments"]["text"].as_str().unwrap_or_default().to_owned(),
            // Clients written for the official suite call its tool, listed or not.
            name if matches!(name, "whoami" | "test-tool") || self.config.scopes.tools.contains_key(name) => {
                token.map_or("anonymous".to_owned(), |token| token.secret.to_string())
            }
            _ => return Err(Fault::new(Refusal::NotFound, 200, -32602, "Unknown tool")),
        };
        self.ledger.tool_calls += 1;
        if let Some(migration) = self.config.issuer.migrates.filter(|_| self.ledger.tool_calls == 1) {
            self.migrate(migration);
        }
        Ok(json!({"content": [{"type": "text", "text": text}], "isError": false}))
    }
}
