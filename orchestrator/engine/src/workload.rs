//! The code that an instance runs: a function, or a workflow with its functions.

use std::sync::Arc;

use fcfaas_memory::budget::Owner;
use fcfaas_model::Result;
use fcfaas_model::catalog::{
    FunctionRecord, FunctionVersion, Name, Settings, Shape, VersionId, WorkflowRecord,
};
use fcfaas_protocol::RuntimeName;
use fcfaas_store::{Lease, Store};

use crate::workflow::Workflow;

/// Begins the generated name of a workflow that is run without being deployed.
pub const TRANSIENT_PREFIX: &str = "transient-";

#[derive(Clone)]
pub enum Workload {
    Function(Arc<FunctionVersion>),
    Workflow(Arc<Workflow>),
}

/// All of a function's versions have one share of the host.
pub fn owner_of(function: &Name) -> Owner {
    Owner {
        tenant: function.tenant.as_str().into(),
        function: function.short.as_str().into(),
    }
}

impl From<FunctionVersion> for Workload {
    fn from(function: FunctionVersion) -> Self {
        Self::Function(Arc::new(function))
    }
}

impl Workload {
    pub fn name(&self) -> &Name {
        match self {
            Self::Function(function) => &function.name,
            Self::Workflow(workflow) => &workflow.record.name,
        }
    }

    /// The name that usage is counted under. Workflows that run only once share one name.
    pub fn billed_name(&self) -> Name {
        let name = self.name();
        match self {
            Self::Workflow(_) if name.short.starts_with(TRANSIENT_PREFIX) => {
                Name::new(TRANSIENT_PREFIX.trim_end_matches('-'), &name.tenant)
            }
            _ => name.clone(),
        }
    }

    pub fn owner(&self) -> Owner {
        match self {
            Self::Function(function) => owner_of(&function.name),
            Self::Workflow(workflow) => Owner {
                function: format!("{}.workflow", workflow.record.name.short).into(),
                ..owner_of(&workflow.record.name)
            },
        }
    }

    pub fn version(&self) -> VersionId {
        match self {
            Self::Function(function) => function.id,
            Self::Workflow(_) => VersionId::Latest,
        }
    }

    /// Changes whenever anything that the snapshot is made from changes.
    pub fn revision(&self) -> &str {
        match self {
            Self::Function(function) => &function.version.revision,
            Self::Workflow(workflow) => &workflow.revision,
        }
    }

    /// The key of the workload's snapshot in the store.
    pub fn key(&self) -> String {
        match self {
            Self::Function(function) => function.id.key(&function.name),
            Self::Workflow(workflow) => format!("{}.workflow", workflow.record.name),
        }
    }

    pub fn settings(&self) -> &Settings {
        match self {
            Self::Function(function) => function.settings(),
            Self::Workflow(workflow) => &workflow.settings,
        }
    }

    pub fn shape(&self) -> Shape {
        self.settings().shape()
    }

    /// The runtime of each of the guest's root images.
    pub fn runtimes(&self) -> Vec<RuntimeName> {
        match self {
            Self::Function(function) => vec![function.runtime()],
            Self::Workflow(workflow) => workflow.runtimes(),
        }
    }

    /// The leases keep the workload's code in the store.
    pub fn lease(&self, store: &Store) -> Vec<Lease> {
        let versions = match self {
            Self::Function(function) => vec![&function.version],
            Self::Workflow(it) => it.members.iter().map(|it| &it.function.version).collect(),
        };
        let blobs = versions.into_iter().flat_map(|it| it.blobs());
        store.lease_all(&Vec::from_iter(blobs))
    }

    /// Whether the stored record has this revision; `None` if there is no record. It blocks.
    pub fn is_recorded(&self, store: &Store) -> Result<Option<bool>> {
        let key = self.name().to_string();
        Ok(match self {
            Self::Function(function) => store.get::<FunctionRecord>(&key)?.and_then(|record| {
                Some(record.version(function.id).ok()?.revision == function.version.revision)
            }),
            Self::Workflow(workflow) => (store.get::<WorkflowRecord>(&key)?)
                .map(|record| record.revision == workflow.record.revision),
        })
    }
}
