//! Errors as Step Functions reports them.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, ErrorKind};
use serde_json::json;

use super::Answer;
use crate::error::ApiError;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StatesError {
    status: StatusCode,
    pub(super) kind: &'static str,
    message: String,
}

impl StatesError {
    pub(super) const NO_MACHINE: &str = "StateMachineDoesNotExist";
    pub(super) const NO_ACTIVITY: &str = "ActivityDoesNotExist";

    pub(super) fn new(kind: &'static str, message: impl Display) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            kind,
            message: format!("{message:#}"),
        }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new("ValidationException", message)
    }

    /// Some operations report a missing state machine or activity as `ResourceNotFound`.
    pub(super) fn of_resource(self) -> Self {
        match self.kind {
            Self::NO_MACHINE | Self::NO_ACTIVITY => Self::new("ResourceNotFound", self),
            _ => self,
        }
    }

    pub(super) fn lacking(operation: &str) -> Self {
        let message = format!("fcfaas does not support {operation}");
        Self::new("UnsupportedOperationException", message)
    }
}

/// Translates a Lambda API error into Step Functions' status codes and error names.
impl From<ApiError> for StatesError {
    fn from(error: ApiError) -> Self {
        let (status, kind, message) = error.into_parts();
        let (status, kind) = match status {
            StatusCode::FORBIDDEN => (status, kind),
            StatusCode::INTERNAL_SERVER_ERROR => (status, "InternalFailure"),
            StatusCode::SERVICE_UNAVAILABLE => (status, "ServiceUnavailable"),
            StatusCode::NOT_FOUND => (StatusCode::BAD_REQUEST, Self::NO_MACHINE),
            StatusCode::CONFLICT => (StatusCode::BAD_REQUEST, "ConflictException"),
            StatusCode::TOO_MANY_REQUESTS => (StatusCode::BAD_REQUEST, "ThrottlingException"),
            _ => (StatusCode::BAD_REQUEST, "ValidationException"),
        };
        Self {
            status,
            kind,
            message,
        }
    }
}

impl From<Error> for StatesError {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::Definition(code) => Self::new(
                "InvalidDefinition",
                format!("Invalid State Machine Definition: '{code}: {error}'"),
            ),
            ErrorKind::StorageFull => Self::new("ServiceQuotaExceededException", error),
            ErrorKind::NameInUse => Self::new("ExecutionAlreadyExists", error),
            ErrorKind::Throttled(Throttled::TooManyExecutions) => {
                Self::new("ExecutionLimitExceeded", error)
            }
            _ => ApiError::from(error).into(),
        }
    }
}

impl IntoResponse for StatesError {
    fn into_response(self) -> Response {
        let body = Answer(json!({"__type": self.kind, "message": self.message}));
        (self.status, [("x-amzn-errortype", self.kind)], body).into_response()
    }
}
