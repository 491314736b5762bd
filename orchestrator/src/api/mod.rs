//! The HTTP API: Lambda's routes, function URLs, and ours under `/fcfaas/v1/`.

mod browser_guard;
mod deploy;
mod error;
mod events;
mod extract;
mod lambda;
mod manage;
mod metrics;
mod stream;
mod url;
pub mod wire;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::Entry;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use tokio_util::sync::CancellationToken;

use crate::catalog::new_id;
use crate::service::Service;
use error::ApiError;

#[derive(Clone)]
struct Context {
    service: Arc<Service>,
    /// Ends the responses that would otherwise never end.
    stopping: CancellationToken,
}

pub fn router(service: Arc<Service>, stopping: CancellationToken) -> Router {
    let context = Context { service, stopping };
    let function = Router::new()
        .route("/", put(deploy::deploy).delete(manage::delete))
        .route("/code", get(manage::code))
        .route("/dedup", post(manage::deduplicate))
        .route("/events", get(events::list))
        .route(
            "/events/failed",
            post(events::retry).delete(events::discard),
        )
        .route("/logs", get(manage::logs));
    lambda::routes()
        .route("/fcfaas/v1/echo", post(manage::echo))
        .route("/fcfaas/v1/host", get(manage::host))
        .route("/fcfaas/v1/functions", get(manage::list))
        .nest("/fcfaas/v1/functions/{name}", function)
        .route("/fcfaas/v1/instances", get(manage::instances))
        .route("/fcfaas/v1/instances/{id}/fork", post(manage::fork))
        .route(
            "/fcfaas/v1/layers/{name}/{number}/code",
            get(manage::layer_code),
        )
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics::metrics))
        .fallback(lambda::lacking)
        .method_not_allowed_fallback(lambda::lacking)
        .layer(from_fn_with_state(context.clone(), front_door))
        .with_state(context)
}

/// Function URLs are for browsers, and nothing else is.
async fn front_door(State(context): State<Context>, request: Request, next: Next) -> Response {
    if let Some(address) = url::Address::of(&request) {
        return url::serve(context.service, address, request).await;
    }
    let mut response = match browser_guard::refuse_web_pages(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    if let Entry::Vacant(id) = response.headers_mut().entry(lambda::REQUEST_ID) {
        HeaderValue::try_from(new_id())
            .map(|value| id.insert(value))
            .ok();
    }
    response
}

/// Runs a change in its own task, so that a client who leaves cannot stop it half-way.
async fn despite_hang_up<T: Send + 'static>(
    change: impl Future<Output = anyhow::Result<T>> + Send + 'static,
) -> Result<T, ApiError> {
    Ok(tokio::spawn(change).await.map_err(anyhow::Error::from)??)
}
