//! The code that an instance runs: a function, or a workflow with its functions.

use std::sync::Arc;

use fcfaas_model::Result;
use fcfaas_model::catalog::{
    FunctionRecord, FunctionVersion, Name, Settings, Shape, VersionId, WorkflowRecord,
};
use fcfaas_protocol::RuntimeName;
use fcfaas_store::{Lease, Store};

use crate::workflow::Workflow;

#[derive(Clone)]
pub enum Workload {
    Function(Arc<FunctionVersion>),
    Workflow(Arc<Workflow>),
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
