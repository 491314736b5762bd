//! A task's call to a service other than Lambda, which the host makes.

use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::task_kind::{Integration, Pattern};

/// The payload of a [`CallKind::Service`](crate::CallKind::Service), as JSON. Its outcome has the
/// task's result, or else a [`Failure`] as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceCall {
    /// The operation to call.
    pub integration: Integration,
    /// What the task waits for afterwards.
    pub pattern: Pattern,
    /// The task's parameters, as JSON.
    pub parameters: String,
    /// The role in the task's `Credentials`, which replaces the state machine's.
    pub role: Option<String>,
    /// The token of the task's callback, if it has one.
    pub token: Option<String>,
}

impl ServiceCall {
    pub(crate) fn failure(json: &[u8]) -> Failure {
        let Failure { error, cause } = serde_json::from_slice(json).unwrap_or_default();
        Failure::new(error.as_deref(), cause.as_deref())
    }
}
