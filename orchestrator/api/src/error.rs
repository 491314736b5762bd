//! Errors as Lambda reports them.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fcfaas_model::error::{NotFound, Rejected, Throttled};
use fcfaas_model::{Error, ErrorKind};

use super::extract::UPLOAD;
use super::wire::ErrorBody;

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
            // Lambda's service model spells the field `Message` for these two errors.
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
        Rejected::because(message).into()
    }

    pub fn access_denied(message: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, "AccessDeniedException", message)
    }

    pub fn bad_request(kind: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, kind, message)
    }

    pub fn into_parts(self) -> (StatusCode, &'static str, String) {
        (self.status, self.kind, self.body.message)
    }

    /// Whether the error reveals nothing about a function or the host, so any client may see it.
    pub fn is_fit_for_anyone(&self) -> bool {
        [403, 413, 429].contains(&self.status.as_u16())
    }

    pub fn too_large(limit: usize) -> Self {
        let advice = match limit {
            UPLOAD => ", enough for a zip of 50 MiB; `fcfaas deploy` takes larger ones",
            _ => "",
        };
        let message = format!("this request can have at most {limit} bytes{advice}");
        Error::new(ErrorKind::TooLarge, message).into()
    }

    pub fn invalid_content(message: impl Display) -> Self {
        Self::bad_request("InvalidRequestContentException", message)
    }
}

impl From<NotFound> for ApiError {
    fn from(error: NotFound) -> Self {
        Error::from(error).into()
    }
}

impl From<Rejected> for ApiError {
    fn from(error: Rejected) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let mut refusal = Self::new(status_of(&error.kind), error.kind.exception(), &error);
        let body = &mut refusal.body;
        match &error.kind {
            ErrorKind::InitFailed(failed) => {
                let text = |bytes| Some(String::from_utf8_lossy(bytes).into_owned());
                body.message = failed.summary();
                (body.function_error, body.log_tail) =
                    (text(&failed.error), text(&failed.log_tail));
            }
            ErrorKind::Throttled(Throttled::AtReservedConcurrency) => {
                body.reason = Some("ReservedFunctionConcurrentInvocationLimitExceeded".to_owned());
            }
            ErrorKind::Throttled(Throttled::AtDeployQuota) => {
                body.reason = Some("CallerRateLimitExceeded".to_owned());
            }
            ErrorKind::Throttled(_) => {
                body.reason = Some("ConcurrentInvocationLimitExceeded".to_owned())
            }
            // `Lost` is not logged here, because the scheduler has logged the lost instance.
            ErrorKind::Host => {
                tracing::error!(request_id = super::request_id::current(), "{error}")
            }
            _ => {}
        }
        refusal
    }
}

fn status_of(kind: &ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Rejected
        | ErrorKind::Definition(_)
        | ErrorKind::InitFailed(_)
        | ErrorKind::StorageFull
        | ErrorKind::TooDeep => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Conflict | ErrorKind::NameInUse => StatusCode::CONFLICT,
        ErrorKind::Outdated => StatusCode::PRECONDITION_FAILED,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Throttled(_) => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Lost | ErrorKind::Unbegun | ErrorKind::Host => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorKind::Outage => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let headers = [("x-amzn-errortype", self.kind)];
        (self.status, headers, Json(self.body)).into_response()
    }
}
