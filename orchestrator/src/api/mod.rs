//! The HTTP API: Lambda's routes, and ours under `/fcfaas/v1/`.

mod browser_guard;
mod error;
mod invoke;
mod manage;
mod metrics;
pub mod wire;

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post, put};
use tokio_util::sync::CancellationToken;

use crate::service::Service;
use error::ApiError;

#[derive(Clone)]
struct Context {
    service: Arc<Service>,
    /// Ends the responses that would otherwise never end.
    stopping: CancellationToken,
}

pub fn router(service: Arc<Service>, stopping: CancellationToken) -> Router {
    Router::new()
        .route(
            "/2015-03-31/functions/{name}/invocations",
            post(invoke::invoke),
        )
        .route("/fcfaas/v1/host", get(manage::host))
        .route("/fcfaas/v1/functions", get(manage::list))
        .route(
            "/fcfaas/v1/functions/{name}",
            put(manage::deploy).delete(manage::delete),
        )
        .route(
            "/fcfaas/v1/functions/{name}/dedup",
            post(manage::deduplicate),
        )
        .route("/fcfaas/v1/functions/{name}/logs", get(manage::logs))
        .route("/fcfaas/v1/instances", get(manage::instances))
        .route("/fcfaas/v1/instances/{id}/fork", post(manage::fork))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics::metrics))
        .fallback(unknown_operation)
        .method_not_allowed_fallback(unknown_operation)
        .layer(axum::middleware::map_request(
            browser_guard::refuse_web_pages,
        ))
        .with_state(Context { service, stopping })
}

async fn unknown_operation(method: Method, uri: Uri) -> ApiError {
    let message = format!("fcfaas has no operation {method} {}", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "UnknownOperationException", message)
}

async fn read_body(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    axum::body::to_bytes(body, limit).await.map_err(|_| {
        let message = format!("the request must arrive whole and have at most {limit} bytes");
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "RequestTooLargeException",
            message,
        )
    })
}
