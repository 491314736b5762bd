//! Errors as Lambda reports them.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fcfaas_store::Error as StoreError;
use fcfaas_workflow::DefinitionError;

use super::extract::UPLOAD;
use super::wire::ErrorBody;
use crate::bucket::is_outage;
use crate::guest::InitFailed;
use crate::instance::{Lost, Unbegun};
use crate::refusal::{Conflict, NotFound, Outdated, Rejected, Throttled, TooDeep};
use fcfaas_memory::budget::NoRoom;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    kind: &'static str,
    body: Box<ErrorBody>,
}

impl ApiError {
    pub fn new(status: StatusCode, kind: &'static str, message: impl Display) -> Self {
        let fault = if status.is_server_error() {
            "Service"
        } else {
            "User"
        };
        let body = Box::new(ErrorBody {
            fault: fault.to_owned(),
            // The model spells the field so for these.
            capitalised: ["ResourceNotFoundException", "ServiceException"]
                .contains(&kind)
                .then(|| format!("{message:#}")),
            message: format!("{message:#}"),
            function_error: None,
            log_tail: None,
            reason: None,
        });
        Self { status, kind, body }
    }

    pub fn invalid_parameter(message: impl Display) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "InvalidParameterValueException",
            message,
        )
    }

    /// Its status, kind and message.
    pub fn into_parts(self) -> (StatusCode, &'static str, String) {
        (self.status, self.kind, self.body.message)
    }

    /// Whether it tells nothing of a function or of the host.
    pub fn is_fit_for_anyone(&self) -> bool {
        [403, 413, 429].contains(&self.status.as_u16())
    }

    pub fn too_large(limit: usize) -> Self {
        let advice = match limit {
            UPLOAD => ", enough for a zip of 50 MiB; `fcfaas deploy` takes larger ones",
            _ => "",
        };
        let message = format!("this request can have at most {limit} bytes{advice}");
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "RequestTooLargeException",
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
        Self::new(StatusCode::NOT_FOUND, "ResourceNotFoundException", error)
    }
}

impl From<Rejected> for ApiError {
    fn from(error: Rejected) -> Self {
        Self::invalid_parameter(error)
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        if let Some(failed) = error.downcast_ref::<InitFailed>() {
            let text = |bytes| Some(String::from_utf8_lossy(bytes).into_owned());
            let mut refusal = Self::invalid_parameter(failed.summary());
            refusal.body.function_error = text(&failed.error);
            refusal.body.log_tail = text(&failed.log_tail);
            refusal
        } else if error.is::<Rejected>()
            || error.is::<DefinitionError>()
            || matches!(error.downcast_ref(), Some(NoRoom::Ever { .. }))
        {
            Self::invalid_parameter(error)
        } else if error.is::<NotFound>() {
            NotFound(format!("{error:#}")).into()
        } else if error.is::<TooDeep>() {
            Self::new(
                StatusCode::BAD_REQUEST,
                "RecursiveInvocationException",
                error,
            )
        } else if is_outage(&error) {
            Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceException", error)
        } else if error.is::<Conflict>()
            || matches!(error.downcast_ref(), Some(StoreError::Overtaken))
        {
            Self::new(StatusCode::CONFLICT, "ResourceConflictException", error)
        } else if error.is::<Outdated>() {
            Self::new(
                StatusCode::PRECONDITION_FAILED,
                "PreconditionFailedException",
                error,
            )
        } else if error.is::<Throttled>() || error.is::<NoRoom>() {
            let reason = match error.downcast_ref() {
                Some(Throttled::AtReservedConcurrency) => {
                    "ReservedFunctionConcurrentInvocationLimitExceeded"
                }
                _ => "ConcurrentInvocationLimitExceeded",
            };
            let mut refusal = Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "TooManyRequestsException",
                error,
            );
            refusal.body.reason = Some(reason.to_owned());
            refusal
        } else {
            // Its pool has logged the loss of an instance.
            if !error.is::<Lost>() && !error.is::<Unbegun>() {
                tracing::error!(request_id = super::request_id::current(), "{error:#}");
            }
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
