//! Errors as Lambda reports them.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::wire::ErrorBody;
use crate::budget::NoRoom;
use crate::guest::InitFailed;
use crate::launcher::Rejected;
use crate::scheduler::Throttled;
use crate::service::{NoSuchInstance, NotFound};

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    kind: &'static str,
    body: ErrorBody,
}

impl ApiError {
    pub fn new(status: StatusCode, kind: &'static str, message: impl Display) -> Self {
        let fault = if status.is_server_error() {
            "Service"
        } else {
            "User"
        };
        let body = ErrorBody {
            fault: fault.to_owned(),
            message: format!("{message:#}"),
            function_error: None,
            log_tail: None,
        };
        Self { status, kind, body }
    }

    pub fn invalid_parameter(message: impl Display) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "InvalidParameterValueException",
            message,
        )
    }

    pub fn invalid_content(message: impl Display) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "InvalidRequestContentException",
            message,
        )
    }
}

impl From<NotFound> for ApiError {
    fn from(error: NotFound) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        if let Some(failed) = error.downcast_ref::<InitFailed>() {
            let text = |bytes| Some(String::from_utf8_lossy(bytes).into_owned());
            let mut refusal = Self::invalid_parameter(failed);
            refusal.body.function_error = text(&failed.error);
            refusal.body.log_tail = text(&failed.log_tail);
            refusal
        } else if error.is::<Rejected>()
            || matches!(error.downcast_ref(), Some(NoRoom::Ever { .. }))
        {
            Self::invalid_parameter(error)
        } else if error.is::<NotFound>() || error.is::<NoSuchInstance>() {
            Self::new(StatusCode::NOT_FOUND, "ResourceNotFoundException", error)
        } else if error.is::<Throttled>() || error.is::<NoRoom>() {
            Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "TooManyRequestsException",
                error,
            )
        } else {
            tracing::error!("{error:#}");
            Self::new(StatusCode::INTERNAL_SERVER_ERROR, "ServiceException", error)
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (
            self.status,
            [("x-amzn-errortype", self.kind)],
            Json(self.body),
        )
            .into_response()
    }
}
