//! The errors of the language.

use serde::{Deserialize, Serialize};

use crate::value::{Value, ValueError};
use crate::{MAX_CAUSE_BYTES, MAX_ERROR_BYTES};

pub const ALL: &str = "States.ALL";
pub const DATA_LIMIT_EXCEEDED: &str = "States.DataLimitExceeded";
pub const HEARTBEAT_TIMEOUT: &str = "States.HeartbeatTimeout";
/// Ends an attempt in the history that was cut short, and is made again. No state can catch it.
pub const INTERRUPTED: &str = "fcfaas.Interrupted";
pub const NO_CHOICE_MATCHED: &str = "States.NoChoiceMatched";
pub const QUERY_EVALUATION_ERROR: &str = "States.QueryEvaluationError";
pub const RESULT_PATH_MATCH_FAILURE: &str = "States.ResultPathMatchFailure";
pub const RUNTIME: &str = "States.Runtime";
pub const TASK_FAILED: &str = "States.TaskFailed";
pub const TIMEOUT: &str = "States.Timeout";
pub const TOO_MANY_FAILURES: &str = "States.ExceedToleratedFailureThreshold";

/// An error of the States Language.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The name that retriers and catchers match.
    pub error: Option<String>,
    /// The details.
    pub cause: Option<String>,
}

impl Failure {
    /// A failure whose texts are cut to their limits.
    pub fn new(error: Option<&str>, cause: Option<&str>) -> Self {
        Self {
            error: error.map(|text| cut(text, MAX_ERROR_BYTES).to_owned()),
            cause: cause.map(|text| cut(text, MAX_CAUSE_BYTES).to_owned()),
        }
    }

    pub(crate) fn is(&self, error: &str) -> bool {
        self.error.as_deref() == Some(error)
    }

    /// The error output that a catcher passes to the next state.
    pub(crate) fn to_output(&self) -> Result<Value, ValueError> {
        let text = |text: &Option<String>| text.as_deref().map_or(Value::Null, Value::from);
        let cause = match &self.cause {
            // A time-out has no cause, but AWS gives its catcher an empty one.
            None if self.is(TIMEOUT) => "".into(),
            cause => text(cause),
        };
        Value::record([("Error", text(&self.error)), ("Cause", cause)])
    }
}

/// An error that the interpreter raises itself. The state's name is added to the cause later.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}: {cause}")]
pub struct Fault {
    pub error: &'static str,
    pub cause: String,
    /// The field of the state in which it arose.
    pub field: Option<String>,
}

impl Fault {
    pub fn new(error: &'static str, cause: impl Into<String>) -> Self {
        Self {
            error,
            cause: cause.into(),
            field: None,
        }
    }

    pub fn runtime(cause: impl Into<String>) -> Self {
        Self::new(RUNTIME, cause)
    }

    pub fn query(cause: impl Into<String>) -> Self {
        Self::new(QUERY_EVALUATION_ERROR, cause)
    }

    pub fn in_field(mut self, field: &str) -> Self {
        self.cause = format!("In the field '{field}': {}", self.cause);
        self.field = Some(field.into());
        self
    }
}

impl From<ValueError> for Fault {
    fn from(error: ValueError) -> Self {
        match error {
            ValueError::Malformed { .. } => Self::runtime(format!("the input is {error}")),
            ValueError::MalformedResult { .. } => Self::runtime(error.to_string()),
            _ => Self::new(DATA_LIMIT_EXCEEDED, error.to_string()),
        }
    }
}

/// The longest prefix of `text` that has at most `bytes` bytes.
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
