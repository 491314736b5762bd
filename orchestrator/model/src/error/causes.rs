//! Errors with a single cause, for functions that can fail in only one way.

use std::fmt::Display;

use serde::Deserialize;

use crate::text::brief;

/// The caller's package, settings or input are wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(pub String);

impl Rejected {
    pub fn because(reason: impl Display) -> Self {
        Self(reason.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

impl NotFound {
    /// The message starts with Lambda's wording, which scripts look for.
    pub fn function(arn: &str) -> Self {
        Self(format!(
            "Function not found: {arn}; `fcfaas list` shows what is deployed"
        ))
    }
}

/// The resource exists already, or its state does not allow the operation.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(pub String);

#[derive(Debug, thiserror::Error)]
#[error("the RevisionId is not the latest; get the latest, and try again")]
pub struct Outdated;

impl Outdated {
    pub fn check(expected: Option<&str>, current: &str) -> Result<(), Self> {
        let is_current = expected.is_none_or(|it| it == current);
        if is_current { Ok(()) } else { Err(Self) }
    }
}

/// The limit that caused a request to be refused for now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Throttled {
    #[error("every instance of the function is busy and its queue is full; retry later")]
    QueueFull,
    #[error("Rate Exceeded: the function is at its reserved concurrency; retry later")]
    AtReservedConcurrency,
    #[error(
        "the function's backlog of events is full; retry later, or see `fcfaas events` for failed ones"
    )]
    TooManyEvents,
    #[error("the workflow's backlog of executions is full; retry later")]
    TooManyExecutions,
    #[error("the execution has yet to take in earlier results; retry later")]
    TooManyResults,
    #[error("the host's memory budget is spent on running functions; retry later")]
    NoMemory,
    #[error("Rate Exceeded: the tenant is at its quota of concurrent requests; retry later")]
    AtConcurrencyQuota,
    #[error("Rate Exceeded: the tenant's requests are at its quota of memory; retry later")]
    AtMemoryQuota,
    #[error("Rate Exceeded: the tenant is at its quota of deploys; retry later")]
    AtDeployQuota,
    #[error(
        "the tenant is at its quota of stored bytes; retry later, or see `fcfaas events` for failed ones"
    )]
    AtStorageQuota,
    #[error("the host's disk is nearly full, so it takes no more events; retry later")]
    NoDiskSpace,
    #[error("too many large bodies are on their way to or from this function; retry later")]
    TooManyBodies,
}

/// A function's init or warm-up failed. That is the function's fault, not the host's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the function's init or warm-up failed")]
pub struct InitFailed {
    /// Lambda's error JSON.
    pub error: Vec<u8>,
    /// The end of the function's output.
    pub log_tail: Vec<u8>,
}

impl InitFailed {
    /// One line that includes the function's own error.
    pub fn summary(&self) -> String {
        let (kind, message) = summarise_error(&self.error);
        brief(&format!("{self}: {kind}: {message}"))
    }
}

/// Extracts the type and message from Lambda's error JSON. Text that is not JSON is the message.
pub fn summarise_error(json: &[u8]) -> (String, String) {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Fields {
        error_type: Option<String>,
        error_message: Option<String>,
    }
    let fields: Fields = serde_json::from_slice(json).unwrap_or_default();
    let whole_text = || String::from_utf8_lossy(json).into_owned();
    (
        fields.error_type.unwrap_or_else(|| "Unhandled".to_owned()),
        fields.error_message.unwrap_or_else(whole_text),
    )
}
