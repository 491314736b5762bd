//! EventBridge Scheduler's API, following botocore's service model.

mod fields;
mod groups;
mod schedules;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
pub(super) use schedules::overview;
use serde_json::json;

use super::Context;
use super::wire::ErrorBody;

/// The limit on the body of an error of our own, which is read again to be reworded.
const MAX_ERROR_BYTES: usize = 4 << 20;

pub(super) fn routes() -> Router<Context> {
    let schedule = get(schedules::get).post(schedules::create);
    Router::new()
        .route("/schedules", get(schedules::list))
        .route(
            "/schedules/{name}",
            schedule.put(schedules::update).delete(schedules::delete),
        )
        .route("/schedule-groups", get(groups::list))
        .route(
            "/schedule-groups/{name}",
            get(groups::get).post(groups::create).delete(groups::delete),
        )
        .route(
            "/tags/{*arn}",
            get(groups::list_tags)
                .post(groups::tag)
                .delete(groups::untag),
        )
        .layer(from_fn(rename_error))
}

/// The handlers and extractors report errors as Lambda does, and Scheduler has other names for them.
async fn rename_error(request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    let lambdas = response.headers().get("x-amzn-errortype");
    let (status, kind) = match response.status() {
        _ if lambdas.is_some_and(|it| it == "CodeStorageExceededException") => (
            StatusCode::PAYMENT_REQUIRED,
            "ServiceQuotaExceededException",
        ),
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
            (StatusCode::BAD_REQUEST, "ValidationException")
        }
        status @ StatusCode::NOT_FOUND => (status, "ResourceNotFoundException"),
        status @ StatusCode::CONFLICT => (status, "ConflictException"),
        status @ StatusCode::TOO_MANY_REQUESTS => (status, "ThrottlingException"),
        status if status.is_server_error() => (status, "InternalServerException"),
        _ => return response,
    };
    let body = axum::body::to_bytes(response.into_body(), MAX_ERROR_BYTES).await;
    let body = serde_json::from_slice::<ErrorBody>(&body.unwrap_or_default());
    let message = body.map_or_else(|_| status.to_string(), |it| it.message);
    // The SDKs read the first, and `fcfaas` reads the second.
    let body = Json(json!({"__type": kind, "Message": message, "message": message}));
    (status, [("x-amzn-errortype", kind)], body).into_response()
}
