//! One id for each API call, shared by the response, the daemon's log and the function.

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use fcfaas_model::catalog::new_id;

use super::lambda::REQUEST_ID;

tokio::task_local! {
    static CURRENT: String;
}

pub(super) async fn assign(request: Request, next: Next) -> Response {
    let id = new_id();
    let header = HeaderValue::try_from(&id);
    let mut response = CURRENT.scope(id, next.run(request)).await;
    if let Ok(id) = header {
        response.headers_mut().entry(REQUEST_ID).or_insert(id);
    }
    response
}

/// The request id of the call that this task serves, if any.
pub(super) fn current() -> Option<String> {
    CURRENT.try_with(String::clone).ok()
}
