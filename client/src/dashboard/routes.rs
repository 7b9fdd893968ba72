//! The page, which is the same for everyone, and the API behind it, which demands the secret.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::Shared;
use super::monitor::Overview;
use super::sign_in::{self, SignIn};
use crate::Error;
use crate::clock::now;

type Dashboard = State<Arc<Shared>>;
type Outcome = Result<Json<Value>, ApiError>;

pub(super) fn router(shared: Arc<Shared>) -> Router {
    let file = |media_type, text: &'static str| get(move || async move { ([(CONTENT_TYPE, media_type)], text) });
    let page = file("text/html; charset=utf-8", include_str!("page/index.html"));
    let api = Router::new()
        .route("/state", get(state))
        .route("/check", post(check))
        .route("/sign-in", post(sign_in))
        .route("/callback", post(callback))
        .route("/cancel", post(cancel))
        .route("/enable", post(|dashboard, named| set_enabled(dashboard, named, true)))
        .route("/disable", post(|dashboard, named| set_enabled(dashboard, named, false)))
        .route("/dismiss", post(dismiss))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(from_fn_with_state(shared.clone(), demand_secret));
    Router::new()
        .route("/", page.clone())
        // The page hands the callback on with the secret, so that no stranger can finish a login.
        .route("/callback", page)
        .route("/page.css", file("text/css", include_str!("page/page.css")))
        .route("/page.js", file("text/javascript", include_str!("page/page.js")))
        .nest("/api", api)
        .layer(from_fn_with_state(shared.clone(), shut_out_other_sites))
        .with_state(shared)
}

async fn shut_out_other_sites(State(shared): Dashboard, mut request: Request, next: Next) -> Response {
    let response = match shared.access.base_url(request.headers()) {
        Ok(base_url) => {
            request.extensions_mut().insert(base_url);
            next.run(request).await
        }
        Err(why) => ApiError(StatusCode::FORBIDDEN, why.to_owned()).into_response(),
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-store"),
        // With `no-referrer`, some browsers send `Origin: null` even to the page's own origin.
        (REFERRER_POLICY, "strict-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response).into_response()
}

async fn demand_secret(State(shared): Dashboard, request: Request, next: Next) -> Response {
    match shared.access.admits(request.headers()) {
        true => next.run(request).await,
        false => ApiError(StatusCode::UNAUTHORIZED, "that is not the access secret".to_owned()).into_response(),
    }
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Callback {
    url: String,
}

async fn state(State(shared): Dashboard) -> Json<Overview> {
    Json(shared.monitor().review(now()))
}

/// The outcome shows in the state, as that of any check does.
async fn check(State(shared): Dashboard, Json(Named { name }): Json<Named>) -> Outcome {
    let checker = shared.monitor().watch(&name)?.checker.clone();
    Ok(Json(json!({ "healthy": checker.check().await.is_ok() })))
}

async fn sign_in(
    State(shared): Dashboard,
    Extension(base): Extension<Url>,
    Json(Named { name }): Json<Named>,
) -> Outcome {
    let (checker, earlier) =
        shared.monitor().watch(&name).map(|watch| (watch.checker.clone(), watch.sign_in.take()))?;
    if let Some(earlier) = earlier {
        earlier.give_up().await;
    }
    let sign_in = SignIn::begin(checker.clone(), &format!("{base}callback")).await?;
    let progress = sign_in.as_ref().and_then(|sign_in| sign_in.progress(&checker));
    match shared.monitor().watch(&name)? {
        watch if Arc::ptr_eq(&watch.checker, &checker) => watch.sign_in = sign_in,
        _ => {
            return Err(ApiError(
                StatusCode::CONFLICT,
                "the server's settings have just changed; try again".to_owned(),
            ));
        }
    }
    Ok(Json(progress.map_or_else(|| json!({ "stage": "done" }), |progress| json!(progress))))
}

async fn callback(State(shared): Dashboard, Json(Callback { url }): Json<Callback>) -> Outcome {
    let inboxes = shared.monitor().sign_ins().map(|sign_in| sign_in.inbox.clone()).collect();
    Ok(Json(json!({ "name": sign_in::deliver(&url, inboxes).await? })))
}

async fn cancel(State(shared): Dashboard, Json(Named { name }): Json<Named>) -> Outcome {
    shared.monitor().watch(&name)?.sign_in = None;
    Ok(Json(json!({})))
}

async fn set_enabled(State(shared): Dashboard, Json(Named { name }): Json<Named>, enabled: bool) -> Outcome {
    shared.home.set_enabled(&name, enabled)?;
    tracing::info!("{} {name}", if enabled { "enabled" } else { "disabled" });
    Ok(Json(json!({})))
}

async fn dismiss(State(shared): Dashboard, Json(Named { name }): Json<Named>) -> Outcome {
    shared.monitor().dismiss(&name);
    Ok(Json(json!({})))
}

struct ApiError(StatusCode, String);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const LARGEST_BODY: usize = 64 << 10;
