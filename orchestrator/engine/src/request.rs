//! A request on its way to an instance.

use std::sync::Arc;

use bytes::Bytes;
use fcfaas_memory::budget::Call;
use fcfaas_model::catalog::new_trace_id;
use fcfaas_protocol::{Afterwards, Invocation};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::answer::Piece;
use crate::hooks::{Gate, Guard, Permit};
use crate::nesting::Nesting;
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
    /// Set if another request waits for this one.
    pub call: Option<Call>,
    /// Set if no client waits for the result.
    pub is_event: bool,
    /// Dropped when the request leaves its queue, so that its sender can send the next.
    pub queue_place: Option<Guard>,
    /// Set if the caller takes a response in pieces.
    pub stream: Option<mpsc::Sender<Piece>>,
    pub permit: Option<Box<dyn Permit>>,
    pub gate: Option<Gate>,
    /// Set if a workflow's task made the request. Cancelling the token aborts the request.
    pub task: Option<CancellationToken>,
    /// Whether the task could run in its workflow's VM instead.
    pub is_spill: bool,
    /// Set if the request runs a workflow.
    pub execution: Option<Arc<Execution>>,
}

impl Request {
    /// As on Lambda, it has a trace id even if its sender gives none.
    pub fn new(id: String, event: impl Into<Bytes>) -> Self {
        Self {
            id,
            trace_id: Some(new_trace_id()),
            event: event.into(),
            ..Self::default()
        }
    }

    pub fn nested(self, nesting: &Nesting) -> Self {
        Self {
            depth: nesting.depth,
            call: nesting.caller.as_ref().map(|it| it.call()),
            ..self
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
