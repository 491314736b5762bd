//! A request on its way to an instance.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use fcfaas_model::error::Throttled;
use fcfaas_protocol::{Afterwards, Invocation};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::answer::Piece;
use crate::workflow::Execution;

#[derive(Default)]
pub struct Request {
    pub id: String,
    pub event: Bytes,
    /// From `X-Amz-Tenant-Id`. Under `caller` isolation, requests with the same id share state.
    pub caller_id: Option<String>,
    pub trace_id: Option<String>,
    pub client_context: Option<String>,
    /// The version or alias that the caller named.
    pub qualifier: Option<String>,
    pub wants_log_tail: bool,
    pub wants_phases: bool,
    /// How many functions stand between this request and the client that began the chain.
    pub depth: u32,
    /// Set if the caller takes a response in pieces.
    pub stream: Option<mpsc::Sender<Piece>>,
    pub permit: Option<Permit>,
    /// Set if a workflow's task made the request. Cancelling the token aborts the request.
    pub task: Option<CancellationToken>,
    /// Whether the task could run in its workflow's VM instead.
    pub is_spill: bool,
    /// Set if the request runs a workflow.
    pub execution: Option<Arc<Execution>>,
}

impl Request {
    pub fn new(id: String, event: impl Into<Bytes>) -> Self {
        Self {
            id,
            event: event.into(),
            ..Self::default()
        }
    }

    pub fn invocation(&self, afterwards: Afterwards) -> Invocation {
        Invocation {
            request_id: self.id.clone(),
            trace_id: self.trace_id.clone(),
            client_context: self.client_context.clone(),
            tenant_id: self.caller_id.clone(),
            afterwards,
            qualifier: self.qualifier.clone(),
            takes_stream: self.stream.is_some(),
            is_task: self.task.is_some(),
        }
    }
}

/// Counts one function's requests in flight, over all of its versions.
#[derive(Debug, Clone, Default)]
pub struct Concurrency(Arc<AtomicU32>);

/// Counts a request as in flight until it is dropped.
#[derive(Debug)]
pub struct Permit(Concurrency);

impl Concurrency {
    pub fn in_flight(&self) -> usize {
        self.0.load(Relaxed) as usize
    }

    /// Requests are counted even with no limit, since one may be set while they run.
    pub fn admit(&self, limit: Option<u32>) -> Result<Permit, Throttled> {
        let within_limit = |count| (count < limit.unwrap_or(u32::MAX)).then(|| count + 1);
        match self.0.fetch_update(Relaxed, Relaxed, within_limit) {
            Ok(_) => Ok(Permit(self.clone())),
            Err(_) => Err(Throttled::AtReservedConcurrency),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}
