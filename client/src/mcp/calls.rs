//! The requests that this program makes for itself.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::pages::{MOST_PAGES, Pages};
use super::session::Concern;
use super::{Connection, Endpoint, METHOD_NOT_FOUND, Message};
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
    let connection = Connection::with(endpoint.clone(), credential);
    let check = async {
        let session = connection.session(Concern::None, &mut Attempt::default()).await?;
        let text = |value: &Value| endpoint.redactor().excerpt(value.as_str().unwrap_or_default());
        let info = &session.init_result["serverInfo"];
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
        self.result_of(method, self.ask(method, &params).await?)
    }

    /// The server's tools, from all pages. A server without that feature has none.
    pub async fn list_tools(&self) -> Result<Vec<Value>> {
        let (mut tools, mut pages) = (Vec::new(), Pages::default());
        for _ in 0..MOST_PAGES {
            let answer = self.ask("tools/list", &pages.params(json!({}))).await?;
            let code = answer.as_ref().and_then(Message::error_code);
            if code.is_some_and(|code| code == METHOD_NOT_FOUND || pages.may_be_past_end()) {
                return Ok(tools);
            }
            let mut page: Value = self.result_of("tools/list", answer)?;
            let Some(Value::Array(mut listed)) = page.get_mut("tools").map(Value::take) else {
                return Err(error!(Protocol, "{} answered tools/list without a list", self.endpoint.name()));
            };
            let has_more = pages.turn(&mut listed, &page["nextCursor"]);
            tools.append(&mut listed);
            if !has_more {
                return Ok(tools);
            }
        }
        Err(error!(Protocol, "{} lists its tools on more than {MOST_PAGES} pages", self.endpoint.name()))
    }

    /// Calls a tool. If the tool itself failed, the result has `isError`.
    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<Value> {
        self.request("tools/call", json!({ "name": name, "arguments": arguments })).await
    }

    /// Like [`Connection::call_tool`], but the arguments and the result keep their exact text. A [`Value`] rounds
    /// numbers beyond 64 bits, and takes many times the memory.
    pub async fn call_tool_raw(&self, name: &str, arguments: &RawValue) -> Result<Box<RawValue>> {
        #[derive(Serialize)]
        struct Call<'a> {
            name: &'a str,
            arguments: &'a RawValue,
        }
        self.result_of("tools/call", self.ask("tools/call", &Call { name, arguments }).await?)
    }

    async fn ask(&self, method: &str, params: &(impl Serialize + Sync)) -> Result<Option<Message>> {
        self.relay(&Message::request(self.next_id(), method, params)).await
    }

    fn result_of<T: DeserializeOwned>(&self, method: &str, answer: Option<Message>) -> Result<T> {
        let result = answer.as_ref().and_then(Message::result);
        result.ok_or_else(|| self.refused(method, &answer.and_then(|answer| answer.error()).unwrap_or_default()))
    }
}
