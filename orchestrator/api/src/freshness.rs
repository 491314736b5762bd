//! Keeps answers true to the changes that other hosts have made in the bucket.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use fcfaas_model::{Error, ErrorKind};
use tokio::time::Instant;

use super::error::ApiError;
use super::{Context, HEALTH, states};

/// The errors that say that something does not exist.
const ABSENCES: [&str; 5] = [
    "ActivityDoesNotExist",
    "ExecutionDoesNotExist",
    "ResourceNotFound",
    "ResourceNotFoundException",
    "StateMachineDoesNotExist",
];
const UNSURE: &str = "this host does not have it, and cannot reach the S3 bucket to look there";

/// A host that could not catch up never says that something does not exist, as a client might then
/// create it again or give it up.
pub(super) async fn respond(daemon: Context, request: Request, next: Next) -> Response {
    if daemon.config.s3.is_none() {
        return next.run(request).await;
    }
    let (arrived, is_for_states) = (Instant::now(), states::is_call(&request));
    if needs_the_latest(&request) {
        daemon.cluster.catch_up().await;
    }
    let response = next.run(request).await;
    let error = response.headers().get("x-amzn-errortype");
    let is_absence = error.is_some_and(|error| ABSENCES.iter().any(|it| error == it));
    if !is_absence || daemon.cluster.is_in_step_since(arrived) {
        return response;
    }
    let unsure = ApiError::from(Error::new(ErrorKind::Outage, UNSURE));
    match is_for_states {
        true => states::StatesError::from(unsure).into_response(),
        false => unsure.into_response(),
    }
}

/// Whether a request must first fetch other hosts' changes from the bucket. A request that runs
/// code fetches them later, and only if its function or workflow is not found.
fn needs_the_latest(request: &Request) -> bool {
    let path = request.uri().path();
    let operation = states::operation(request.headers());
    let runs_code = path.ends_with("invocations")
        || path.ends_with("/run")
        || operation.is_some_and(|it| it.starts_with("Start") || it.starts_with("SendTask"));
    !runs_code && path != "/metrics" && path != HEALTH
}
