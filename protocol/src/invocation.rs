//! One request to a function, and its response.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{MAX_RESPONSE_BYTES, MAX_TASK_BYTES};

/// One request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    /// Lambda's request id.
    pub request_id: String,
    /// The caller's `X-Amzn-Trace-Id`.
    pub trace_id: Option<String>,
    /// The caller's client context, as JSON text on one line.
    pub client_context: Option<String>,
    /// The caller's `X-Amz-Tenant-Id`.
    pub tenant_id: Option<String>,
    /// The version or alias that the caller named.
    pub qualifier: Option<String>,
    /// Whether the caller accepts a response in pieces. If not, the agent buffers a stream.
    pub takes_stream: bool,
    /// The fate of the function's state once the response is sent.
    pub afterwards: Afterwards,
    /// Whether the request is a workflow's task, whose payloads may be larger.
    pub is_task: bool,
}

/// The fate of the state that a request leaves behind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Afterwards {
    /// The state stays for the next request, unless `Rewind` comes first.
    #[default]
    Keep,
    /// The state is undone, as if `Rewind` followed.
    Rewind,
    /// The state ends with the guest, so background work is finished first.
    Discard,
}

impl Invocation {
    /// The most bytes that the response may have.
    pub fn response_limit(&self) -> usize {
        match self.is_task {
            true => MAX_TASK_BYTES,
            false => MAX_RESPONSE_BYTES,
        }
    }
}

/// The end of a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    /// The id that `Invoke` gave.
    pub request_id: String,
    /// Whether the payload is an error.
    pub failed: bool,
    /// Time from handing over the event to the response.
    pub duration: Duration,
    /// The most memory that the function has held.
    pub max_memory_mib: u32,
    /// The first few modules that the request imported, if the runtime reports them.
    pub imported: Option<String>,
}
