//! rmcp's HTTP client trait over [`Server::send`]. rmcp keeps the session, and the token never reaches it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use reqwest::Response;
use rmcp::model::{ClientJsonRpcMessage, ErrorData, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
    StreamableHttpError, StreamableHttpPostResponse,
};
use rmcp_sse::Sse;

use crate::error::error;
use crate::mcp::{LARGEST_MESSAGE, Message, RefusalKind, SESSION_HEADER, events};
use crate::net::{self, Reply};
use crate::text::origin;
use crate::{Error, Server};

type Result<T> = std::result::Result<T, StreamableHttpError<Error>>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, std::result::Result<Sse, SseError>>;

impl Server {
    /// A transport for an rmcp client, whose requests carry this server's token and refresh it through the fence.
    ///
    /// For other options, give the server to [`StreamableHttpClientTransport::with_client`]. The URL and the token
    /// in those options are not used.
    pub fn rmcp_transport(&self) -> StreamableHttpClientTransport<Self> {
        let config = StreamableHttpClientTransportConfig::with_uri(origin(&self.settings().url));
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    async fn send_in(&self, session: Option<&str>, method: Method, headers: Headers, body: Bytes) -> Result<Response> {
        let mut headers = HeaderMap::from_iter(headers);
        if let Some(session) = session {
            headers.insert(SESSION_HEADER, header(session)?);
        }
        let response = self.send(method, headers, body.clone()).await?;
        if response.status() != StatusCode::NOT_FOUND || session.is_none() {
            return Ok(response);
        }
        // Told that the session has expired, rmcp sends the request again in a new one.
        let reply = Reply::read(response).await?;
        match Message::all_in(&body).all(|message| message.may_repeat_after(&reply, RefusalKind::Session)) {
            true => Err(StreamableHttpError::SessionExpired),
            false => Err(reply.failure("the request").into()),
        }
    }
}

impl StreamableHttpClient for Server {
    type Error = Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Result<StreamableHttpPostResponse> {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let body = serde_json::to_vec(&message)?.into();
        let response = self.send_in(session.as_deref(), Method::POST, headers, body).await?;
        let session = response.headers().get(SESSION_HEADER).and_then(|id| id.to_str().ok()).map(str::to_owned);

        let ClientJsonRpcMessage::Request(request) = message else {
            return match response.status().is_success() {
                true => Ok(StreamableHttpPostResponse::Accepted),
                false => Err(Reply::read(response).await?.failure("the message").into()),
            };
        };
        if !response.status().is_success() {
            let refusal = refusal(&Reply::read(response).await?)?;
            return Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::error(refusal, Some(request.id)), None));
        }
        Ok(match net::has_media_type(response.headers(), EVENT_STREAM) {
            true => StreamableHttpPostResponse::Sse(rmcp_events(response), session),
            false => {
                let answer = serde_json::from_slice(&net::read_body(response, LARGEST_MESSAGE).await?)?;
                StreamableHttpPostResponse::Json(answer, session)
            }
        })
    }

    async fn delete_session(&self, _: Arc<str>, session: Arc<str>, _: Option<String>, headers: Headers) -> Result<()> {
        // Whatever the server says, the client has left.
        self.send_in(Some(&session), Method::DELETE, headers, Bytes::new()).await.map(drop)
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Result<Events> {
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        if let Some(id) = last_event {
            headers.insert(HeaderName::from_static("last-event-id"), header(&id)?);
        }
        let response = self.send_in(session.as_deref(), Method::GET, headers, Bytes::new()).await?;
        match response.status() {
            StatusCode::METHOD_NOT_ALLOWED => Err(StreamableHttpError::ServerDoesNotSupportSse),
            status if status.is_success() && net::has_media_type(response.headers(), EVENT_STREAM) => {
                Ok(rmcp_events(response))
            }
            _ => Err(Reply::read(response).await?.failure("the event stream").into()),
        }
    }
}

impl From<Error> for StreamableHttpError<Error> {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}

/// rmcp moves to another revision on a JSON-RPC error, so a server's no has to reach it as one.
fn refusal(reply: &Reply) -> crate::Result<ErrorData> {
    let stated = reply.members.as_ref().and_then(|members| serde_json::from_value(members.get("error")?.clone()).ok());
    match stated.filter(|_| !reply.is_transient()) {
        Some(error) => Ok(error),
        None if reply.status == StatusCode::BAD_REQUEST => Ok(ErrorData::invalid_request(reply.complaint(), None)),
        None => Err(reply.failure("the request")),
    }
}

fn rmcp_events(response: Response) -> Events {
    let convert = |sse_stream::Sse { event, data, id, retry }| Sse { event, data, id, retry };
    events(response).map(move |event| event.map(convert).map_err(|error| SseError::Body(error.into()))).boxed()
}

fn header(id: &str) -> crate::Result<HeaderValue> {
    HeaderValue::from_str(id).map_err(|_| error!(Protocol, "the server gave an id that does not fit in a header"))
}

const EVENT_STREAM: &str = "text/event-stream";
