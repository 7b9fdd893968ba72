//! MCP over Streamable HTTP, with a handshake until 2025-11-25 and without one after.

use std::time::Duration;

use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::sync::Mutex;
use url::Url;

use crate::challenge::Challenge;
use crate::client::Client;
use crate::failure::{Failure, Outcome, fail};
use crate::flaws::Flaw::*;
use crate::http;
use crate::store::Grant;

/// One process's connection to the MCP server.
#[derive(Default)]
pub struct Transport(Mutex<Option<Session>>);

/// Why a call brought no result.
pub enum Rejection {
    Unauthorized(Challenge),
    NeedsScope(Challenge),
    Failed(Failure),
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Transport {
    /// Calls a tool with no arguments, opening a session first if there is none.
    pub async fn call(&self, client: &Client, grant: Option<&Grant>, tool: &str) -> Result<Value, Rejection> {
        let sender = Sender { client, grant };
        let mut reopenings = if SpinsOnSessions.on() { 30 } else { u32::from(!KeepsEndedSession.on()) };
        loop {
            let session = self.session(&sender).await?;
            let call = async || sender.request(&session, "tools/call", json!({"name": tool, "arguments": {}})).await;
            let answer = match call().await {
                Err(Rejection::Failed(_)) if RepeatsFailedCall.on() => call().await?,
                Ok(answer) if RepeatsFailedCall.on() && answer.status.is_server_error() => call().await?,
                answer => answer?,
            };
            // Servers that tie a session to one access token end it with a 403, which proves nothing about the tool.
            let ended = session.id.is_some() && matches!(answer.status.as_u16(), 403 | 404);
            if ended && !KeepsEndedSession.on() {
                self.0.lock().await.take_if(|current| current.id == session.id);
            }
            let never_ran = answer.status == StatusCode::NOT_FOUND && answer.message["id"].is_null();
            if !ended || reopenings == 0 || !(never_ran || RepeatsCallInNewSession.on()) {
                return Ok(answer.result()?);
            }
            reopenings -= 1;
        }
    }

    /// Makes the next call open a new session. Some servers judge a session by the token that opened it.
    pub async fn forget_session(&self) {
        self.0.lock().await.take();
    }

    /// Tells the server that the session is over, if there is one.
    pub async fn end_session(&self, client: &Client, grant: &Grant) {
        let session = self.0.lock().await.take().filter(|session| session.id.is_some() && !NoSessionDelete.on());
        let sender = Sender { client, grant: (!NoBearerOnDelete.on()).then_some(grant) };
        if let Some(Ok(request)) = session.map(|session| sender.prepare(Method::DELETE, &client.url, &session, "")) {
            let _ = request.timeout(Duration::from_secs(1)).send().await;
        }
    }

    async fn session(&self, sender: &Sender<'_>) -> Result<Session, Rejection> {
        let mut current = self.0.lock().await;
        let session = match current.take() {
            Some(session) => session,
            None => sender.open().await?,
        };
        Ok(current.insert(session).clone())
    }
}

#[derive(Clone, Default)]
struct Session {
    /// None until `initialize` is answered.
    version: Option<String>,
    id: Option<String>,
}

impl Session {
    fn is_modern(&self) -> bool {
        self.version.as_deref() == Some(MODERN)
    }
}

struct Sender<'a> {
    client: &'a Client,
    grant: Option<&'a Grant>,
}

impl Sender<'_> {
    /// Finds the server's era by asking in the newest way first.
    async fn open(&self) -> Result<Session, Rejection> {
        let modern = Session { version: Some(MODERN.to_owned()), id: None };
        let answer = self.request(&modern, "server/discover", json!({})).await?;
        let error = &answer.message["error"];
        let offered = match error["code"].as_i64() {
            _ if answer.status.is_server_error() => return Ok(answer.result().map(|_| modern)?),
            Some(-32022) if !IgnoresSupportedVersions.on() => &error["data"]["supported"],
            Some(-32021 | -32020 | -32602) if answer.status == StatusCode::BAD_REQUEST => return Ok(modern),
            _ => &answer.message["result"]["supportedVersions"],
        };
        let shares = |version: &str| offered.as_array().is_none_or(|all| all.iter().any(|one| one == version));
        if offered.is_array() && shares(MODERN) {
            return Ok(modern);
        }
        let mut refusal = Failure::Error(format!("no protocol version is shared: the server supports {offered}"));
        for version in WITH_HANDSHAKE.into_iter().filter(|version| shares(version)) {
            let parameters = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": identity()});
            let answer = self.request(&Session::default(), "initialize", parameters).await?;
            let (status, id) = (answer.status, answer.session.clone());
            match answer.result() {
                // Some servers refuse a version instead of proposing their own.
                Err(failure) if status == StatusCode::BAD_REQUEST => refusal = failure,
                result => return self.confirm(&result?, id).await,
            }
        }
        Err(refusal.into())
    }

    async fn confirm(&self, result: &Value, id: Option<String>) -> Result<Session, Rejection> {
        let version = result["protocolVersion"].as_str().filter(|version| WITH_HANDSHAKE.contains(version));
        let Some(version) = version else {
            return Ok(fail(format!("no protocol version is shared: the server chose {}", result["protocolVersion"]))?);
        };
        let session = Session { version: Some(version.to_owned()), id };
        if !NoInitialized.on() {
            let sender = Sender { grant: self.grant.filter(|_| !NoBearerOnNotification.on()), ..*self };
            sender.post(&session, &json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
        }
        for _ in 0..if SpinsOnStream.on() { 30 } else { 0 } {
            let stream = self.prepare(Method::GET, &self.client.url, &session, "")?.send().await;
            if !stream.is_ok_and(|stream| stream.status() != StatusCode::METHOD_NOT_ALLOWED) {
                break;
            }
        }
        Ok(session)
    }

    async fn request(&self, session: &Session, method: &str, mut parameters: Value) -> Result<Answer, Rejection> {
        if session.is_modern() {
            let meta = &mut parameters["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            meta["io.modelcontextprotocol/clientInfo"] = identity();
            if !NoCapabilitiesInMeta.on() {
                meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
            }
        }
        let id = rand::random::<u32>() >> 1;
        let message = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": parameters});
        Ok(Answer::read(self.post(session, &message).await?, id).await?)
    }

    async fn post(&self, session: &Session, message: &Value) -> Result<Response, Rejection> {
        let method = message["method"].as_str().unwrap_or_default();
        let send = async |url: &Url| {
            let mut request = self.prepare(Method::POST, url, session, method)?.json(message);
            if let Some(name) = message["params"]["name"].as_str().filter(|_| session.is_modern() && !NoNameHeader.on())
            {
                request = request.header("mcp-name", name);
            }
            Ok::<_, Failure>(request.send().await?)
        };
        let mut response = send(&self.client.url).await?;
        for _ in 0..if SpinsOnOutage.on() { 30 } else { 0 } {
            if response.status() == StatusCode::SERVICE_UNAVAILABLE {
                response = send(&self.client.url).await?;
            }
        }
        let stays = |url: &Url| url.origin() == self.client.url.origin() || TokenFollowsRedirect.on();
        let keeps_method = matches!(response.status().as_u16(), 307 | 308);
        if let Some(url) = http::redirection(&response).filter(|url| keeps_method && stays(url)) {
            response = send(&url).await?;
        }
        let challenge = Challenge::read(response.headers());
        match response.status().as_u16() {
            401 => Err(Rejection::Unauthorized(challenge)),
            403 if challenge.error.as_deref() == Some("insufficient_scope") => Err(Rejection::NeedsScope(challenge)),
            403 if RefreshesOn403.on() => Err(Rejection::Unauthorized(challenge)),
            _ => Ok(response),
        }
    }

    fn prepare(&self, verb: Method, url: &Url, session: &Session, method: &str) -> Outcome<RequestBuilder> {
        let mut request = self.client.http.to_server(verb, url)?;
        if let Some(grant) = self.grant {
            self.client.secrets.note(&grant.access_token);
            let scheme = if LowerCaseScheme.on() { "bearer" } else { "Bearer" };
            request = request.header("authorization", format!("{scheme} {}", grant.access_token));
            if TokenInUrl.on() {
                request = request.query(&[("access_token", &grant.access_token)]);
            }
        }
        let accept = if AcceptsOnlyJson.on() { "application/json" } else { "application/json, text/event-stream" };
        let refresh_token = self.grant.and_then(|grant| grant.refresh_token.as_deref());
        let version = session.version.as_deref().filter(|_| method != "tools/call" || !NoVersionHeader.on());
        let headers = [
            ("accept", Some(accept)),
            ("mcp-protocol-version", version),
            ("mcp-session-id", session.id.as_deref().filter(|_| !NoSessionId.on())),
            ("mcp-method", session.is_modern().then_some(method)),
            ("x-refresh-token", refresh_token.filter(|_| RefreshTokenToMcp.on())),
        ];
        let present = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        Ok(present.fold(request, |request, (name, value)| request.header(name, value)))
    }
}

struct Answer {
    status: StatusCode,
    session: Option<String>,
    /// The JSON-RPC response, or null.
    message: Value,
}

impl Answer {
    async fn read(response: Response, id: u32) -> Outcome<Self> {
        let (status, session) = (response.status(), http::header(&response, "mcp-session-id").map(str::to_owned));
        let has_parameters = http::header(&response, "content-type").is_some_and(|kind| kind.contains(';'));
        if ExactMediaType.on() && has_parameters {
            return fail("the answer is neither JSON nor an event stream");
        }
        if !http::is_type(&response, "text/event-stream") || NoEventStreams.on() {
            let message = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
            return Ok(Self { status, session, message });
        }
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(response.bytes_stream()));
        while let Some(event) = events.next().await {
            let event = Some(event?).filter(|event| event.event.is_some() || !NeedsEventName.on());
            let message: Value =
                serde_json::from_str(&event.and_then(|it| it.data).unwrap_or_default()).unwrap_or_default();
            if message["id"] == id && message["method"].is_null() {
                return Ok(Self { status, session, message });
            }
        }
        fail("the event stream ended without an answer")
    }

    fn result(self) -> Outcome<Value> {
        let result = &self.message["result"];
        if self.status.is_success() && result.is_object() && result["isError"] != true {
            return Ok(result.clone());
        }
        let texts = [&self.message["error"]["message"], &result["content"][0]["text"]];
        let reason = texts.into_iter().find_map(Value::as_str).unwrap_or("no result");
        fail(format!("the MCP server answered {}: {reason}", self.status))
    }
}

fn identity() -> Value {
    json!({"name": "grantlab-specimen", "version": env!("CARGO_PKG_VERSION")})
}

/// The revision without a handshake.
pub const MODERN: &str = "2026-07-28";
const WITH_HANDSHAKE: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
