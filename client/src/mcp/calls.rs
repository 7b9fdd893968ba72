//! The requests that this program makes for itself.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Connection, Endpoint, Message};
use crate::error::{Result, error};
use crate::grant::{Attempt, Authorizer, Credential};
use crate::oauth::Challenge;

/// What a server said about itself in a successful [`Server::check`](crate::Server::check).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Its name and version.
    pub server: String,
    /// The MCP revision that it speaks.
    pub revision: String,
    /// The names of its tools.
    pub tools: Vec<String>,
}

/// Makes a real call: the handshake, and then `tools/list`.
pub(crate) async fn check(endpoint: &Endpoint, credential: Credential) -> Result<Health> {
    let connection = Connection::with(endpoint.clone(), credential, None);
    let check = async {
        let session = connection.session(None, &mut Attempt::default()).await?;
        let text = |value: &Value| endpoint.redactor().excerpt(value.as_str().unwrap_or_default());
        let info = &session.welcome["serverInfo"];
        Ok(Health {
            server: format!("{} {}", text(&info["name"]), text(&info["version"])).trim().to_owned(),
            revision: session.revision.clone(),
            tools: connection.list_tools().await?.iter().map(|tool| text(&tool["name"])).collect(),
        })
    };
    let health = endpoint.within(endpoint.settings().connect_timeout.min(endpoint.settings().timeout), check).await;
    connection.close().await;
    health
}

/// The server's challenge to a stranger, unless it lets strangers list its tools.
pub(crate) fn probe(authorizer: Authorizer) -> BoxFuture<'static, Result<Option<Challenge>>> {
    Box::pin(async {
        match check(&Endpoint::new(authorizer), Credential::Fixed(None)).await {
            Ok(_) => Ok(None),
            Err(error) => Challenge::behind(&error).map(Some).ok_or(error),
        }
    })
}

impl Connection {
    /// Sends a request and returns its `result`. A JSON-RPC error is [`Refused`](crate::ErrorKind::Refused).
    pub async fn request(&self, method: &str, params: Value) -> Result<Value> {
        self.ask(method, &params).await?.map_err(|error| self.refused(method, &error))
    }

    /// The server's tools, from all pages. A server without that feature has none.
    pub async fn list_tools(&self) -> Result<Vec<Value>> {
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for _ in 0..MOST_PAGES {
            let mut page = match self.ask("tools/list", &params).await? {
                Ok(page) => page,
                Err(error) if error["code"] == -32601 => return Ok(tools),
                Err(error) => return Err(self.refused("tools/list", &error)),
            };
            match page.get_mut("tools").and_then(Value::as_array_mut) {
                Some(listed) => tools.append(listed),
                None => return Err(error!(Protocol, "{} answered tools/list without a list", self.endpoint.name())),
            }
            match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => return Ok(tools),
            }
        }
        Err(error!(Protocol, "{} lists its tools on more than {MOST_PAGES} pages", self.endpoint.name()))
    }

    /// Calls a tool. If the tool itself failed, the result has `isError`.
    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<Value> {
        self.request("tools/call", json!({ "name": name, "arguments": arguments })).await
    }

    /// The result, or the JSON-RPC error.
    async fn ask(&self, method: &str, params: &Value) -> Result<Result<Value, Value>> {
        let answer = self.relay(&Message::request(self.next_id(), method, params)).await?;
        let result = answer.as_ref().and_then(Message::result);
        Ok(result.ok_or_else(|| answer.and_then(|answer| answer.error()).unwrap_or_default()))
    }
}

pub(super) const MOST_PAGES: usize = 200;
