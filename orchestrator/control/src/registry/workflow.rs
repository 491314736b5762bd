//! A workflow's entry in the registry, and its summary for the API.

use std::sync::Arc;

use fcfaas_engine::scheduler::Pool;
use fcfaas_engine::workflow::Workflow;
use fcfaas_model::catalog::{Lanes, WorkflowRecord};
use fcfaas_workflow::MachineType;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A workflow in service. An entry is immutable: a change replaces it.
pub struct WorkflowEntry {
    pub record: WorkflowRecord,
    pub pool: Arc<Pool>,
    pub(crate) workflow: Arc<Workflow>,
    /// Set if the workflow is not in the registry, so dropping the entry must retire its pool.
    pub(crate) is_transient: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkflowInfo {
    pub name: String,
    pub tenant: String,
    pub arn: String,
    #[serde(rename = "type")]
    pub of_type: MachineType,
    /// Functions that run in the workflow's VM.
    pub functions: Vec<String>,
    /// Functions that run in VMs of their own.
    pub outside: Vec<String>,
    /// Functions that the definition names, but that do not exist.
    pub missing: Vec<String>,
    pub memory_mb: u32,
    pub vcpus: u32,
    pub lanes: Lanes,
    pub snapshot_bytes: u64,
    pub stored_bytes: u64,
    pub updated: Timestamp,
}

impl WorkflowEntry {
    pub fn info(&self) -> WorkflowInfo {
        let (record, workflow) = (&self.record, &self.workflow);
        let (snapshot_bytes, stored_bytes) = self.pool.deployment.snapshot_bytes();
        let members = workflow.members.iter();
        WorkflowInfo {
            name: record.name.short.clone(),
            tenant: record.name.tenant.clone(),
            arn: record.arn(),
            of_type: record.machine_type(),
            functions: members.map(|it| it.function.name.short.clone()).collect(),
            outside: Vec::from_iter(workflow.outside.iter().map(|(name, _)| name.clone())),
            missing: Vec::from_iter(workflow.unresolved.iter().map(|(name, _)| name.clone())),
            memory_mb: workflow.settings.memory_mb,
            vcpus: workflow.settings.vcpus,
            lanes: record.lanes,
            updated: record.updated,
            snapshot_bytes,
            stored_bytes,
        }
    }
}

impl Drop for WorkflowEntry {
    fn drop(&mut self) {
        if self.is_transient {
            self.pool.retire();
        }
    }
}
