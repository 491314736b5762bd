//! Errors as Step Functions reports them.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fcfaas_workflow::DefinitionError;
use serde_json::json;

use super::Answer;
use crate::api::error::ApiError;
use crate::executions::Declined;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    status: StatusCode,
    pub(super) kind: &'static str,
    message: String,
}

impl Fault {
    pub(super) const NO_MACHINE: &str = "StateMachineDoesNotExist";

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

    pub(super) fn lacking(operation: &str) -> Self {
        let message = format!("fcfaas does not support {operation}");
        Self::new("UnsupportedOperationException", message)
    }
}

/// What both APIs refuse, under this one's names.
impl From<ApiError> for Fault {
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

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        if let Some(faulty) = error.downcast_ref::<DefinitionError>() {
            let code = faulty.problems.first().map_or("", |problem| problem.code);
            let message = format!("Invalid State Machine Definition: '{code}: {faulty}'");
            return Self::new("InvalidDefinition", message);
        }
        match error.downcast_ref() {
            Some(Declined::NameInUse(_)) => Self::new("ExecutionAlreadyExists", error),
            Some(Declined::BacklogFull) => Self::new("ExecutionLimitExceeded", error),
            None => (error.downcast()).unwrap_or_else(|error| ApiError::from(error).into()),
        }
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let body = Answer(json!({"__type": self.kind, "message": self.message}));
        (self.status, [("x-amzn-errortype", self.kind)], body).into_response()
    }
}
