//! Deploying, changing and deleting workflows.

use std::sync::Arc;

use fcfaas_engine::deployment::warnings;
use fcfaas_engine::launcher::Timings;
use fcfaas_engine::logs::FunctionLog;
use fcfaas_engine::scheduler::Pool;
use fcfaas_engine::workflow::{Outline, Workflow};
use fcfaas_engine::workload::Workload;
use fcfaas_model::catalog::{Name, WorkflowRecord, check_name_of};
use fcfaas_model::checks::in_range;
use fcfaas_model::error::NotFound;
use fcfaas_model::{Error, Result, ensure, require};
use fcfaas_store::Table;
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::StateMachine;

use super::Deployer;
use crate::registry::WorkflowEntry;

pub struct DeployedWorkflow {
    pub entry: Arc<WorkflowEntry>,
    pub timings: Timings,
    pub warnings: Vec<String>,
}

impl Deployer {
    /// Runs every function's init, and then records the workflow. Not to be cancelled.
    pub async fn deploy_workflow(&self, mut record: WorkflowRecord) -> Result<DeployedWorkflow> {
        let name = record.name.clone();
        let workflow = self.plan_strictly(&record).await?;
        let log = self
            .registry
            .workflow(&name)
            .map(|it| it.pool.deployment.log.clone());
        let workload = Workload::Workflow(workflow.clone());
        let deployment = self.factory().create(workload, log.unwrap_or_default());
        let footprint = &deployment.footprint;
        let reservation = footprint.admit(footprint.empty_bytes).await?;
        let (loaded, timings) = deployment.prove(&reservation).await?;
        drop(reservation);
        deployment.offer().await;

        let changing = self.installer.begin_change(&name).await?;
        if let Ok(old) = self.registry.workflow(&name) {
            (record.created, record.published) = (old.record.created, old.record.published.clone());
        }
        let record = self.records.put(&name, record).await?;
        let outline = workflow.outline.clone();
        let changing = changing.lock_registry().await;
        let (entry, changes) = self
            .installer
            .install_workflow(record, outline, Some(deployment));
        drop(changing);
        self.lifecycle.clone().complete(changes).await;
        tracing::info!(workflow = %name, "deployed");

        let outside = workflow.outside.iter();
        let outside = outside.map(|(name, why)| format!("{name} runs in VMs of its own, as {why}"));
        let (asked, given) = (workflow.record.memory_mb, workflow.settings.memory_mb);
        let raised = asked.filter(|asked| *asked < given).map(|asked| {
            format!("the VM has {given} MB, as {asked} MB would not hold its functions and the interpreter")
        });
        Ok(DeployedWorkflow {
            warnings: outside
                .chain(workflow.lane_warnings.clone())
                .chain(raised)
                .chain(workflow.outline.warning.clone())
                .chain(warnings(&loaded))
                .collect(),
            entry,
            timings,
        })
    }

    /// Stores the record that `make` returns, and builds the workflow's snapshot in the background.
    /// As on AWS, the workflow's functions need not exist yet. Not to be cancelled.
    pub async fn change_workflow<E: From<Error>>(
        &self,
        name: &Name,
        make: impl FnOnce(Option<WorkflowRecord>) -> Result<WorkflowRecord, E>,
    ) -> Result<Arc<WorkflowEntry>, E> {
        let changing = self.installer.begin_change(name).await?;
        let old = self.registry.workflow(name).ok();
        let mut record = make(old.as_ref().map(|old| old.record.clone()))?;
        if let Some(old) = &old {
            record.revise_if_changed(&old.record);
        }
        let is_new = old.is_none_or(|it| it.record.definition != record.definition);
        let outline = check(&record, is_new).await?;
        self.installer
            .quotas
            .count_deploy(&name.tenant)
            .map_err(Error::from)?;
        let record = self.records.put(name, record).await?;
        let changing = changing.lock_registry().await;
        let (entry, changes) = self.installer.install_workflow(record, outline, None);
        drop(changing);
        self.lifecycle.clone().complete(changes).await;
        Ok(entry)
    }

    /// Synchronous executions in flight still finish. Not to be cancelled.
    pub(crate) async fn delete_workflow(&self, name: &Name) -> Result<()> {
        let changing = self.installer.begin_change(name).await?;
        // Asks the store, so that a workflow with a damaged record can be deleted too.
        ensure!(
            self.records.has(Table::Workflows, name).await?,
            NotFound::workflow(name)
        );
        self.records.remove(Table::Workflows, name).await?;
        let changing = changing.lock_registry().await;
        let changes = self.installer.remove_workflow(name);
        drop(changing);
        self.lifecycle.clone().complete(changes).await;
        Ok(())
    }

    /// A workflow that is never recorded or listed. Its instances end when it is dropped.
    pub async fn transient_workflow(&self, record: WorkflowRecord) -> Result<Arc<WorkflowEntry>> {
        let workflow = self.plan_strictly(&record).await?;
        let workload = Workload::Workflow(workflow.clone());
        let deployment = self.factory().create(workload, FunctionLog::default());
        Ok(Arc::new(WorkflowEntry {
            pool: Pool::new(deployment, self.lifecycle.scheduler.clone()),
            is_transient: true,
            record,
            workflow,
        }))
    }

    /// Refuses a workflow that names a function which does not exist.
    async fn plan_strictly(&self, record: &WorkflowRecord) -> Result<Arc<Workflow>> {
        let outline = check(record, true).await?;
        let workflow = self.installer.plan(record, outline);
        let faults = Vec::from_iter(workflow.unresolved.iter().map(|(_, fault)| &**fault));
        let (quotas, tenant) = (&self.installer.quotas, &workflow.record.name.tenant);
        quotas.check_memory(tenant, workflow.settings.memory_mb)?;
        quotas.count_deploy(tenant)?;
        require!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(workflow)
    }
}

/// A definition that `is_new` must meet rules from which stored ones are exempt.
async fn check(record: &WorkflowRecord, is_new: bool) -> Result<Arc<Outline>> {
    check_name_of("region", &record.region)?;
    let memory_mb = record.memory_mb.unwrap_or(128);
    in_range("the memory in MB", memory_mb, 128..=65_536)?;
    in_range("the number of vCPUs", record.vcpus.unwrap_or(1), 1..=32)?;
    let (definition, of_type) = (record.definition.clone(), record.machine_type());
    blocking(move || {
        if is_new {
            StateMachine::parse(&definition)?.check_as_new()?;
        }
        Outline::of(&definition, of_type)
    })
    .await
}
