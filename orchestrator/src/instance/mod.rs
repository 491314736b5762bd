//! One instance of a function through its life: pooled, warm, deduplicated, warm again.
//!
//! A step that can lose the instance takes it by value. So an instance that is
//! tainted, broken or used up cannot be offered another request.

mod fork;
mod idle;
mod pooled;
mod warm;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fcfaas_protocol::{Afterwards, Invocation, Loaded};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::catalog::{InitInfo, Shared, VersionId};
use crate::deployment::Deployment;
use crate::function::Isolation;
use crate::phases::Phases;
use crate::roster::{Activity, InstanceInfo, InstanceState, Roster, Row, RowData};
use crate::service::Permit;
use crate::snapshot::FunctionSnapshot;
use crate::start::Start;
use crate::uplink::Tether;
use crate::workflow::Execution;
use crate::workload::Workload;
pub use fork::Fork;
pub use idle::Deduplicated;
pub use pooled::Pooled;
pub use warm::{Answered, Warm};

/// A request, as a caller gave it.
#[derive(Default)]
pub struct Request {
    pub id: String,
    pub event: Bytes,
    pub tenant: Option<String>,
    pub trace_id: Option<String>,
    pub client_context: Option<String>,
    /// The version or alias that the caller named.
    pub qualifier: Option<String>,
    pub wants_log_tail: bool,
    pub wants_phases: bool,
    /// How many functions stand between it and the client that began it.
    pub depth: u32,
    /// Set if the caller takes a response in pieces.
    pub stream: Option<mpsc::Sender<Piece>>,
    pub permit: Option<Permit>,
    /// Set if a workflow's task made it. It breaks the request off.
    pub task: Option<CancellationToken>,
    /// Whether that task could run in its workflow's VM instead.
    pub is_spill: bool,
    /// Set if it is for a workflow.
    pub execution: Option<Arc<Execution>>,
}

impl Request {
    pub fn invocation(&self, afterwards: Afterwards) -> Invocation {
        Invocation {
            request_id: self.id.clone(),
            trace_id: self.trace_id.clone(),
            client_context: self.client_context.clone(),
            tenant_id: self.tenant.clone(),
            afterwards,
            qualifier: self.qualifier.clone(),
            takes_stream: self.stream.is_some(),
            is_task: self.task.is_some(),
        }
    }
}

/// This instance went in the middle of a request, which may have had its effects.
#[derive(Debug, thiserror::Error)]
#[error("lost {0}")]
pub struct Lost(String);

/// This instance went before it had read a request, which can therefore go to another.
#[derive(Debug, thiserror::Error)]
#[error("lost {0} before the request began")]
pub struct Unbegun(String);

/// What answered a request.
#[derive(Debug, Clone)]
pub struct Origin {
    pub start: Start,
    pub instance: String,
    pub version: VersionId,
}

/// A part of a streamed response.
#[derive(Debug)]
pub enum Piece {
    /// The first, with the content type.
    Head(Origin, Option<String>),
    Data(Bytes),
}

/// A function's error, or else its result, unless that was streamed.
#[derive(Debug)]
pub struct Answer {
    pub payload: Vec<u8>,
    pub failed: bool,
    pub log_tail: Option<Vec<u8>>,
    pub origin: Origin,
    /// The handler's own time, as its guest tells it.
    pub duration: Duration,
    pub phases: Option<Phases>,
}

/// What stays the same from one state to the next.
pub struct Identity {
    pub id: String,
    deployment: Arc<Deployment>,
    /// The one that it came from, which its deployment may since have rebuilt.
    snapshot: Option<Arc<FunctionSnapshot>>,
    isolation: Isolation,
    /// `None` if it shares nothing with another instance or request in any case.
    shared: Option<Shared>,
    row: Row,
    /// Under `caller`, whose requests have not been undone.
    holds_state_of: Option<String>,
    /// What the latest request imported.
    imported: Option<String>,
    /// While it is deduplicated, the connections that its init and its requests left open.
    tether: Option<Tether>,
}

impl Identity {
    fn of_clone(
        id: String,
        deployment: &Arc<Deployment>,
        snapshot: &Arc<FunctionSnapshot>,
        roster: &Roster,
    ) -> Self {
        Self::new(
            id,
            deployment,
            Some(snapshot.clone()),
            &snapshot.loaded,
            roster,
        )
    }

    fn new(
        id: String,
        deployment: &Arc<Deployment>,
        snapshot: Option<Arc<FunctionSnapshot>>,
        loaded: &Loaded,
        roster: &Roster,
    ) -> Self {
        let workload = &deployment.workload;
        let isolation = workload.settings().isolation.granted(loaded.can_rewind());
        let shared = InitInfo::of(loaded).map(|it| it.shared);
        let info = InstanceInfo {
            id: id.clone(),
            function: workload.name().short.clone(),
            is_workflow: matches!(workload, Workload::Workflow(_)),
            tenant: workload.name().tenant.clone(),
            version: workload.version(),
            state: InstanceState::Warm,
            activity: Activity::Busy,
            backend: deployment.workshop.launcher.backend.kind(),
            isolation,
            init_shared: shared,
            tracker: loaded.tracker,
            requests: 0,
            rewinds: 0,
            last_rewind_us: 0,
            last_rewind_pages: 0,
            last_rewind_steps_us: Default::default(),
            private_bytes: 0,
            stored_bytes: 0,
            function_taints: BTreeMap::new(),
        };
        Self {
            row: roster.add(RowData { info, gauge: None }),
            deployment: deployment.clone(),
            holds_state_of: None,
            imported: None,
            tether: None,
            id,
            snapshot,
            isolation,
            shared,
        }
    }

    /// Whether it remembers requests, which a fresh clone would not.
    pub fn has_state(&self) -> bool {
        self.isolation == Isolation::None || self.holds_state_of.is_some()
    }

    /// Whether it may have connections open between requests.
    fn may_hold_connections(&self) -> bool {
        let has_hooks = match &self.deployment.workload {
            Workload::Function(function) => function.version.has_snap_start(),
            Workload::Workflow(workflow) => {
                (workflow.members.iter()).any(|it| it.function.version.has_snap_start())
            }
        };
        self.has_state() || has_hooks || self.shared.is_some_and(Shared::repeats_init)
    }

    /// Whether there is a snapshot to hold it against.
    pub fn can_deduplicate(&self) -> bool {
        self.snapshot.is_some()
    }
}
