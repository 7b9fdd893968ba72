//! The control API and its page.

use std::net::IpAddr;

use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::StatusCode;
use http::uri::Authority;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;

use super::Control;
use super::control::word;
use crate::document::{self, DocumentError, did_you_mean};
use crate::net::{Point, Spoil, Subject};
use crate::preset::{BuiltIn, Preset};
use crate::world::{Migration, Revocation, TokenFlaw};

const MAX_BODY: usize = 64 << 10;
const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";

pub(super) async fn serve(listener: TcpListener, control: Control) {
    let file = |media_type, text: &'static str| get(move || async move { ([("content-type", media_type)], text) });
    let router = Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("../../templates/control.html")))
        .route("/control.css", file("text/css", include_str!("../../templates/control.css")))
        .route("/control.js", file("text/javascript", include_str!("../../templates/control.js")))
        .route("/state", get(state))
        .route("/presets", get(presets))
        .route("/history", get(history))
        .route("/set", post(set))
        .route("/{action}", post(act))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(from_fn(guard))
        .with_state(control);
    // It retries a failed accept for ever, so it has no error to give.
    let _ = axum::serve(listener, router).await;
}

/// A foreign page can send requests here, or point a name of its own at this address. It cannot forge these headers.
async fn guard(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    let is_address = |name: &str| name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if !host.parse::<Authority>().is_ok_and(|authority| is_address(authority.host())) {
        return Refusal(StatusCode::FORBIDDEN, "Host must be localhost or an IP address".to_owned()).into_response();
    }
    if header("origin").is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
        return Refusal(StatusCode::FORBIDDEN, "only this server's own page may call it".to_owned()).into_response();
    }
    ([("content-security-policy", POLICY), ("cache-control", "no-store")], next.run(request).await).into_response()
}

async fn state(State(control): State<Control>) -> Json<Value> {
    Json(control.state())
}

async fn presets() -> Result<Json<Value>, Refusal> {
    let entry = |built_in: BuiltIn| {
        let Preset { description, measured, .. } = built_in.preset()?;
        Ok(json!({"name": built_in.name, "area": built_in.area, "measured": measured, "description": description}))
    };
    BuiltIn::all().map(entry).collect::<Result<_, _>>().map(Json)
}

async fn history(State(control): State<Control>, Parameters(parameters): Parameters) -> Result<Json<Value>, Refusal> {
    let after = parameters.get("after").map(|after| after.as_str().and_then(|after| after.parse().ok()));
    let after = after.unwrap_or(Some(0)).ok_or_else(|| DocumentError("`after` is the number of a line".to_owned()))?;
    Ok(Json(json!({"lines": control.lines_after(after), "findings": control.findings()})))
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
enum Action {
    Expire {},
    Revoke { what: Option<Revocation> },
    Migrate { to: Option<Migration> },
    Hold { what: Option<Subject>, at: Option<Point> },
    Release { what: Option<Subject> },
    Drop { what: Option<Subject>, at: Option<Point> },
    Mint { scope: Option<String>, flaw: Option<TokenFlaw> },
    Unset { name: String },
    Reset {},
}

async fn act(
    State(control): State<Control>,
    uri: http::Uri,
    Parameters(mut given): Parameters,
) -> Result<Json<Value>, Refusal> {
    given.insert("action".to_owned(), uri.path()[1..].into());
    let table = toml::Table::try_from(given).map_err(|error| DocumentError(error.to_string()))?;
    let action = document::from_table(table)?;
    let ends_tokens = matches!(
        action,
        Action::Expire {} | Action::Revoke { what: None | Some(Revocation::Grant | Revocation::Client) }
    );
    match action {
        Action::Expire {} => control.expire(),
        Action::Revoke { what } => control.revoke(what.unwrap_or(Revocation::Grant)),
        Action::Migrate { to } => control.migrate(to.unwrap_or(Migration::OtherOrigin)),
        Action::Hold { what, at } => control.hold(what.unwrap_or(Subject::Refresh), at.unwrap_or_default()),
        Action::Release { what } => control.release(what.unwrap_or(Subject::Any)),
        Action::Drop { what, at } => {
            control.spoil(what.unwrap_or(Subject::Refresh), at.unwrap_or_default(), Spoil::Drop)
        }
        Action::Mint { scope, flaw } => {
            let scope = scope.as_deref();
            let tokens = flaw.map_or_else(|| control.mint(scope), |flaw| control.mint_flawed(scope, flaw))?;
            control
                .note(flaw.map_or("a grant is minted".to_owned(), |flaw| format!("a token is minted: {}", word(flaw))));
            return Ok(Json(tokens));
        }
        Action::Unset { name } => control.change(|behaviour| behaviour.unset(&name))?,
        Action::Reset {} => control.reset()?,
    }
    let note = control.jwt_caveat().filter(|_| ends_tokens);
    Ok(Json(note.map_or(json!({"ok": true}), |note| json!({"ok": true, "note": note}))))
}

async fn set(State(control): State<Control>, Parameters(mut given): Parameters) -> Result<Json<Value>, Refusal> {
    if given.is_empty() {
        return Err(DocumentError("give KEY=VALUE, such as token.rotation=none, or vendor=NAME".to_owned()).into());
    }
    control.change(|behaviour| {
        // First, so that keys in the same request beat it.
        match given.shift_remove("vendor").as_ref().map(|name| name.as_str().unwrap_or("?")) {
            None => {}
            Some("") => behaviour.presets.clear(),
            Some(name) => behaviour.choose(built_in(name)?)?,
        }
        for (key, value) in given {
            match value {
                Value::String(text) => behaviour.set(&key, &text)?,
                other => {
                    let value =
                        toml::Value::try_from(other).map_err(|error| DocumentError(format!("{key}: {error}")))?;
                    behaviour.set_value(&key, value)?;
                }
            }
        }
        Ok(())
    })?;
    Ok(Json(json!({"ok": true})))
}

/// Only built-in names, so that a caller cannot make the server read files.
fn built_in(name: &str) -> Result<BuiltIn, DocumentError> {
    BuiltIn::find(name).ok_or_else(|| {
        let hint = match name.split_once(' ') {
            Some((key, value)) if key.contains('.') => format!("; to set a key, write `{key}={}`", value.trim()),
            _ => did_you_mean(name, BuiltIn::all().map(|preset| preset.name)),
        };
        DocumentError(format!("there is no vendor or quirk `{name}`{hint}"))
    })
}

/// The query, and a body that is a form or a JSON object.
struct Parameters(Map<String, Value>);

impl<S: Send + Sync> FromRequest<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let pairs = |bytes: &[u8]| -> Map<_, _> {
            url::form_urlencoded::parse(bytes).into_owned().map(|(name, value)| (name, value.into())).collect()
        };
        let mut parameters = pairs(request.uri().query().unwrap_or_default().as_bytes());
        let body =
            Bytes::from_request(request, state).await.map_err(|error| Refusal(error.status(), error.body_text()))?;
        parameters.extend(match body.trim_ascii_start().starts_with(b"{") {
            true => serde_json::from_slice(&body)
                .map_err(|error| DocumentError(format!("the body is not JSON: {error}")))?,
            false => pairs(&body),
        });
        Ok(Self(parameters))
    }
}

struct Refusal(StatusCode, String);

impl From<DocumentError> for Refusal {
    fn from(error: DocumentError) -> Self {
        Self(StatusCode::BAD_REQUEST, error.0)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}
