//! One instance of a function through its life: pooled, warm, deduplicated, warm again.
//!
//! A step that can lose the instance takes it by value. So an instance that is
//! tainted, broken or used up cannot be offered another request.

mod fork;
mod idle;
mod pooled;
mod warm;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use fcfaas_model::catalog::{InitInfo, Isolation, Shared};
use fcfaas_protocol::Loaded;
use fcfaas_snapshots::FunctionSnapshot;
pub use fork::Fork;
pub use idle::Deduplicated;
pub use pooled::Pooled;
pub use warm::{Answered, Warm};

use crate::deployment::Deployment;
use crate::instance_table::{Activity, InstanceInfo, InstanceState, InstanceTable, Row, RowData};
use crate::network::InstanceNetwork;
use crate::workload::Workload;

/// The part of an instance that is kept when it changes state.
pub struct InstanceCore {
    pub id: String,
    deployment: Arc<Deployment>,
    /// The snapshot that the instance came from. The deployment may since have built another.
    snapshot: Option<Arc<FunctionSnapshot>>,
    isolation: Isolation,
    /// How much of init is shared. `None` if instances and requests share nothing anyway.
    shared: Option<Shared>,
    row: Row,
    /// Under `caller` isolation, the caller whose requests have not been rewound.
    holds_state_of: Option<String>,
    /// The modules that the latest request imported.
    imported: Option<String>,
    /// Keeps the instance's open connections while it is deduplicated.
    network: Option<InstanceNetwork>,
}

impl InstanceCore {
    fn of_clone(
        id: String,
        deployment: &Arc<Deployment>,
        snapshot: &Arc<FunctionSnapshot>,
        table: &InstanceTable,
    ) -> Self {
        let loaded = &snapshot.loaded;
        Self::new(id, deployment, Some(snapshot.clone()), loaded, table)
    }

    fn new(
        id: String,
        deployment: &Arc<Deployment>,
        snapshot: Option<Arc<FunctionSnapshot>>,
        loaded: &Loaded,
        table: &InstanceTable,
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
            backend: deployment.backend_kind(),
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
            row: table.add(RowData {
                info,
                gauge: None,
                reservation: Weak::new(),
            }),
            deployment: deployment.clone(),
            holds_state_of: None,
            imported: None,
            network: None,
            id,
            snapshot,
            isolation,
            shared,
        }
    }

    /// Whether the instance keeps state from earlier requests, which a new clone would lack.
    pub fn has_state(&self) -> bool {
        self.isolation == Isolation::None || self.holds_state_of.is_some()
    }

    fn may_hold_connections(&self) -> bool {
        let has_hooks = match &self.deployment.workload {
            Workload::Function(function) => function.version.has_snap_start(),
            Workload::Workflow(workflow) => {
                (workflow.members.iter()).any(|it| it.function.version.has_snap_start())
            }
        };
        self.has_state() || has_hooks || self.shared.is_some_and(Shared::repeats_init)
    }

    /// Deduplication needs a snapshot to make patches against.
    pub fn can_deduplicate(&self) -> bool {
        self.snapshot.is_some()
    }
}
