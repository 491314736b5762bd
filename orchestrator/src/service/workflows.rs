//! Deploying workflows, and keeping each in step with its functions.

use std::sync::Arc;

use anyhow::{Result, ensure};
use fcfaas_store::Table;

use super::{Service, WorkflowEntry};
use crate::access::Principal;
use crate::background::blocking;
use crate::catalog::{Name, WorkflowRecord, check_name_of};
use crate::checks::in_range;
use crate::deployment::{Deployment, EARLY_RENEWAL, warnings};
use crate::host::cpu;
use crate::launcher::Timings;
use crate::log_files::Owner;
use crate::logs::FunctionLog;
use crate::refusal::{NotFound, Rejected};
use crate::scheduler::Pool;
use crate::workflow::{Outline, Workflow};
use crate::workload::Workload;

pub struct DeployedWorkflow {
    pub entry: Arc<WorkflowEntry>,
    pub timings: Timings,
    pub warnings: Vec<String>,
}

impl Service {
    pub fn workflow(&self, name: &Name) -> Result<Arc<WorkflowEntry>, NotFound> {
        let entry = self.index.read().workflows.get(name).cloned();
        entry.ok_or_else(|| not_found(name))
    }

    /// Those that `principal` sees, in order of name.
    pub fn workflows(&self, principal: &Principal) -> Vec<Arc<WorkflowEntry>> {
        let index = self.index.read();
        let seen = index
            .workflows
            .iter()
            .filter(|(name, _)| principal.sees(&name.tenant));
        seen.map(|(_, entry)| entry.clone()).collect()
    }

    /// Takes up those in the store. It blocks.
    pub(super) fn open_workflows(&self) -> Result<()> {
        for key in self.workshop.store.keys(Table::Workflows)? {
            match self.read_workflow(&key) {
                Ok(read) => {
                    drop(read.map(|(record, outline)| self.install_workflow(record, outline, None)))
                }
                Err(error) => {
                    tracing::error!(workflow = key, "deploy it again, or delete it: {error:#}")
                }
            }
        }
        Ok(())
    }

    /// It blocks.
    pub(super) fn read_workflow(
        &self,
        key: &str,
    ) -> Result<Option<(WorkflowRecord, Arc<Outline>)>> {
        let Some(mut record) = self.workshop.store.get::<WorkflowRecord>(key)? else {
            return Ok(None);
        };
        record.name = key.to_owned().into();
        let outline = Outline::of(&record.definition)?;
        Ok(Some((record, outline)))
    }

    /// Runs every function's init, and then records the workflow. Not to be cancelled.
    pub async fn deploy_workflow(
        self: &Arc<Self>,
        mut record: WorkflowRecord,
    ) -> Result<DeployedWorkflow> {
        let workflow = self.plan_strictly(record.clone()).await?;
        let workload = Workload::Workflow(workflow.clone());
        let deployment =
            Deployment::new(self.workshop.clone(), workload, self.log_of(&record.name));
        let charge = self
            .workshop
            .ledger
            .reserve(deployment.running_bytes())
            .await?;
        let (loaded, timings) = deployment.prove(&charge).await?;
        drop(charge);

        deployment.offer().await;
        let changing = self.begin_change().await?;
        if let Ok(old) = self.workflow(&record.name) {
            record.created = old.record.created;
        }
        let entry = self
            .commit_workflow(record, workflow.outline.clone(), Some(deployment))
            .await?;
        drop(changing);
        if let Some(snapshot) = entry.pool.deployment.snapshot() {
            entry.pool.deployment.persist(snapshot).await;
        }
        tracing::info!(workflow = %entry.record.name, "deployed");
        let outside = workflow.outside.iter();
        let outside = outside.map(|(name, why)| format!("{name} runs in VMs of its own, as {why}"));
        let (asked, given) = (workflow.record.memory_mb, workflow.settings.memory_mb);
        let raised = asked.filter(|asked| *asked < given).map(|asked| {
            format!("the VM has {given} MB, as {asked} MB would not hold its functions and the interpreter")
        });
        Ok(DeployedWorkflow {
            warnings: outside.chain(raised).chain(warnings(&loaded)).collect(),
            entry,
            timings,
        })
    }

    /// Records what `make` gives, and builds its snapshot in the background. As on AWS, its
    /// functions need not exist yet. Not to be cancelled.
    pub async fn change_workflow(
        self: &Arc<Self>,
        name: &Name,
        make: impl FnOnce(Option<WorkflowRecord>) -> Result<WorkflowRecord>,
    ) -> Result<Arc<WorkflowEntry>> {
        let _changing = self.begin_change().await?;
        let old = self.workflow(name).ok();
        let mut record = make(old.as_ref().map(|old| old.record.clone()))?;
        if let Some(old) = old {
            record.succeed(&old.record);
        }
        let outline = check(&record).await?;
        self.commit_workflow(record, outline, None).await
    }

    /// Executions in flight still finish. Not to be cancelled.
    pub async fn delete_workflow(self: &Arc<Self>, name: &Name) -> Result<()> {
        let _changing = self.begin_change().await?;
        let (workshop, owned) = (self.workshop.clone(), name.clone());
        blocking(move || {
            // The store decides, so that a workflow with a damaged record can go too.
            let (store, key) = (&workshop.store, owned.to_string());
            ensure!(store.has(Table::Workflows, &key), not_found(&owned));
            Ok(store.remove(Table::Workflows, &key)?)
        })
        .await?;
        self.wind_up_workflow(self.unlist_workflow(name)).await;
        Ok(())
    }

    /// The caller is `changing`.
    pub(super) fn unlist_workflow(&self, name: &Name) -> Option<Arc<WorkflowEntry>> {
        self.log_files.remove(Owner::Workflow(name));
        self.index.write().workflows.remove(name)
    }

    pub(super) async fn wind_up_workflow(&self, removed: Option<Arc<WorkflowEntry>>) {
        if let Some(entry) = removed {
            self.drop_snapshot(&entry.pool).await;
            self.retire(entry.pool.clone());
            tracing::info!(workflow = %entry.record.name, "deleted");
        }
    }

    /// One that is never recorded or listed. Its instances end with it.
    pub async fn transient_workflow(
        self: &Arc<Self>,
        record: WorkflowRecord,
    ) -> Result<Arc<WorkflowEntry>> {
        let workflow = self.plan_strictly(record.clone()).await?;
        let workload = Workload::Workflow(workflow.clone());
        let deployment = Deployment::new(self.workshop.clone(), workload, FunctionLog::default());
        Ok(Arc::new(WorkflowEntry {
            pool: Pool::new(deployment, self.roster.clone(), &self.config),
            is_transient: true,
            record,
            workflow,
        }))
    }

    /// Brings the workflows that name a changed function up to date. The caller is `changing`.
    /// Only the host whose change it is makes their snapshots ahead of need.
    pub(super) fn refresh_workflows(self: &Arc<Self>, function: &Name, is_ours: bool) {
        let all = self.workflows(&Principal::Operator).into_iter();
        let own = all.filter(|it| it.record.name.tenant == function.tenant);
        for entry in own.filter(|it| it.workflow.outline.names(function)) {
            self.replace_workflow(
                entry.record.clone(),
                entry.workflow.outline.clone(),
                None,
                is_ours,
            );
        }
    }

    /// The entry that takes the place of one whose snapshot is past a function's maximum age.
    /// One that is nearly so is replaced in the background.
    pub(super) async fn renew_if_stale(
        self: &Arc<Self>,
        entry: &WorkflowEntry,
    ) -> Option<Arc<WorkflowEntry>> {
        let (pool, ledger) = (&entry.pool, &self.workshop.ledger);
        let staleness = pool.deployment.staleness();
        if entry.is_transient || staleness < EARLY_RENEWAL {
            return None;
        }
        if staleness >= 1.0 {
            return self.renew_workflow(&entry.record.name, None).await;
        }
        let turn = pool.renewing.clone().try_lock_owned().ok()?;
        let charge = ledger.reserve_spare(pool.deployment.running_bytes())?;
        let (this, old) = (self.clone(), pool.deployment.clone());
        tokio::spawn(async move {
            let (name, _turn) = (old.workload.name(), turn);
            match old.renewed(&charge).await {
                Ok(renewed) => drop(this.renew_workflow(name, Some(renewed)).await),
                Err(error) => tracing::warn!(workflow = %name, "cannot run init again: {error:#}"),
            }
        });
        None
    }

    async fn renew_workflow(
        self: &Arc<Self>,
        name: &Name,
        renewed: Option<Deployment>,
    ) -> Option<Arc<WorkflowEntry>> {
        let _changing = self.changing.lock().await;
        let current = self.workflow(name).ok()?;
        let (record, outline) = (current.record.clone(), current.workflow.outline.clone());
        Some(self.replace_workflow(record, outline, renewed, true))
    }

    async fn plan_strictly(&self, record: WorkflowRecord) -> Result<Arc<Workflow>> {
        let outline = check(&record).await?;
        let workflow = self.plan(record, outline);
        let faults: Vec<_> = workflow
            .unresolved
            .iter()
            .map(|(_, fault)| &**fault)
            .collect();
        ensure!(faults.is_empty(), Rejected::because(faults.join("\n")));
        Ok(workflow)
    }

    fn plan(&self, record: WorkflowRecord, outline: Arc<Outline>) -> Arc<Workflow> {
        // Under emulation, a further vCPU costs more than it gives.
        let is_emulated = self.workshop.launcher.backend.is_emulated();
        let spare_cpus = if is_emulated { 0 } else { cpu::count() };
        Arc::new(Workflow::plan(
            record,
            outline,
            |name| self.function(name),
            spare_cpus,
        ))
    }

    /// It outlives a redeploy.
    fn log_of(&self, name: &Name) -> FunctionLog {
        let entry = self.workflow(name);
        entry
            .map(|it| it.pool.deployment.log.clone())
            .unwrap_or_default()
    }

    async fn commit_workflow(
        self: &Arc<Self>,
        record: WorkflowRecord,
        outline: Arc<Outline>,
        proved: Option<Deployment>,
    ) -> Result<Arc<WorkflowEntry>> {
        let workshop = self.workshop.clone();
        let record = blocking(move || {
            workshop.store.put(&record.name.to_string(), &record)?;
            Ok(record)
        });
        Ok(self.replace_workflow(record.await?, outline, proved, true))
    }

    pub(super) fn replace_workflow(
        self: &Arc<Self>,
        record: WorkflowRecord,
        outline: Arc<Outline>,
        proved: Option<Deployment>,
        prepares: bool,
    ) -> Arc<WorkflowEntry> {
        let old = self.workflow(&record.name).ok().map(|old| old.pool.clone());
        let entry = self.install_workflow(record, outline, proved);
        if old
            .as_ref()
            .is_none_or(|old| !Arc::ptr_eq(old, &entry.pool))
        {
            old.map(|old| self.retire(old));
            prepares.then(|| self.prepare(&entry.pool));
        }
        entry
    }

    /// Makes `record` the one that serves, with the pool that it has if that is still right.
    /// `proved` serves unless a function has changed meanwhile.
    fn install_workflow(
        &self,
        record: WorkflowRecord,
        outline: Arc<Outline>,
        proved: Option<Deployment>,
    ) -> Arc<WorkflowEntry> {
        let workflow = self.plan(record.clone(), outline);
        let is_right = |it: &Deployment| it.workload.revision() == workflow.revision;
        let old = self.workflow(&record.name).ok().map(|old| old.pool.clone());
        let is_new = old.is_none();
        let too_stale = if proved.is_some() { EARLY_RENEWAL } else { 1.0 };
        let kept =
            old.filter(|it| is_right(&it.deployment) && it.deployment.staleness() < too_stale);
        let pool = kept.unwrap_or_else(|| {
            let deployment = proved.filter(is_right).unwrap_or_else(|| {
                let workload = Workload::Workflow(workflow.clone());
                Deployment::reopen(self.workshop.clone(), workload, self.log_of(&record.name))
            });
            Pool::new(deployment, self.roster.clone(), &self.config)
        });
        let name = record.name.clone();
        if is_new {
            self.log_files
                .follow(Owner::Workflow(&name), &pool.deployment.log);
        }
        let entry = Arc::new(WorkflowEntry {
            is_transient: false,
            record,
            pool,
            workflow,
        });
        self.index.write().workflows.insert(name, entry.clone());
        entry
    }
}

async fn check(record: &WorkflowRecord) -> Result<Arc<Outline>> {
    let check_settings = || {
        check_name_of("region", &record.region)?;
        in_range(
            "the memory in MB",
            record.memory_mb.unwrap_or(128),
            128..=65_536,
        )?;
        in_range("the number of vCPUs", record.vcpus.unwrap_or(1), 1..=32)
    };
    check_settings().map_err(Rejected)?;
    let definition = record.definition.clone();
    blocking(move || Outline::of(&definition)).await
}

fn not_found(name: &Name) -> NotFound {
    NotFound(format!(
        "there is no workflow {}; `fcfaas workflow list` shows what is deployed",
        name.short
    ))
}
