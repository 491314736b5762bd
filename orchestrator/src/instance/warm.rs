//! An instance whose guest runs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use fcfaas_protocol::Afterwards;

use super::{Answer, Identity, Lost, Origin, Request, Unbegun};
use crate::backend::Machine;
use crate::bucket::is_outage;
use crate::catalog::Shared;
use crate::deployment::{Deployment, Source};
use crate::function::Isolation;
use crate::guest::{Guest, Settled};
use crate::launcher::{Program, new_instance_id};
use crate::meters::micros;
use crate::phases::{self, Phase};
use crate::roster::{Activity, InstanceState, Roster, RowData};
use crate::snapshot::Inheritance;
use crate::start::Start;
use crate::workload::Workload;
use fcfaas_memory::budget::Charge;

pub struct Warm {
    pub identity: Identity,
    pub charge: Arc<Charge>,
    pub(super) guest: Guest,
    /// What it shares with the other children of a fork.
    pub(super) inheritance: Option<Arc<Inheritance>>,
}

/// An instance that has answered, and is not yet fit for another request.
pub struct Answered {
    warm: Warm,
    must_rewind: bool,
    start: Start,
}

impl Warm {
    /// Starts a new instance. `charge` grows to what that needs.
    pub async fn start(
        deployment: &Arc<Deployment>,
        roster: &Roster,
        charge: Arc<Charge>,
    ) -> Result<(Self, Start)> {
        let id = new_instance_id();
        let (source, recovery) = deployment.source(&charge).await?;
        let snapshot = match source {
            Source::Snapshot(snapshot) => snapshot,
            Source::Code { program, .. } => {
                charge.grow_to(deployment.running_bytes()).await?;
                let mut program = Program::clone(&program);
                program.blueprint.charge = Some(charge.clone());
                let booted = deployment.initialise(&id, &program).await?;
                let identity = Identity::new(id, deployment, None, &booted.loaded, roster);
                return Ok((Self::new(identity, booted.guest, charge), Start::Boot));
            }
        };
        charge.grow_further_to(snapshot.loading_bytes(0)).await?;
        let vm = match snapshot.load(&id, &charge).await {
            // Asking for the source again rebuilds it. What was just built is not tried twice.
            Err(error) if snapshot.is_damaged() && recovery != Some(Start::Boot) => {
                let function = deployment.workload.name();
                tracing::warn!(%function, "rebuilding the snapshot: {error:#}");
                return Box::pin(Self::start(deployment, roster, charge)).await;
            }
            Err(error) if snapshot.is_damaged() || is_outage(&error) => return Err(error),
            outcome => outcome.with_context(|| Unbegun(id.clone()))?,
        };
        let start = match vm.is_unpacked {
            true => Start::Unpack,
            false => Start::Clone,
        };
        let identity = Identity::of_clone(id.clone(), deployment, &snapshot, roster);
        let warm = Self::resume(identity, vm.machine, charge).await;
        Ok((warm.context(Unbegun(id))?, recovery.unwrap_or(start)))
    }

    pub(super) async fn resume(
        mut identity: Identity,
        machine: Box<dyn Machine>,
        charge: Arc<Charge>,
    ) -> Result<Self> {
        charge.shrink_to(identity.deployment.running_bytes());
        let log = identity.deployment.log.writer(&identity.id);
        let mut guest = Guest::resume(machine, log).await?;
        let (kept, outlet) = (identity.tether.take(), &identity.deployment.outlet);
        guest.tie(kept.unwrap_or_else(|| outlet.tether(&identity.id)))?;
        phases::ended(Phase::Connect);
        Ok(Self::new(identity, guest, charge))
    }

    fn new(identity: Identity, mut guest: Guest, charge: Arc<Charge>) -> Self {
        if let Workload::Function(function) = &identity.deployment.workload {
            guest.log.logging = function.version.logging();
        }
        charge.adopt();
        identity.row.update(|row| {
            row.gauge = Some(guest.machine.gauge());
            row.info.state = InstanceState::Warm;
            row.info.stored_bytes = 0;
        });
        Self {
            identity,
            charge,
            guest,
            inheritance: None,
        }
    }

    /// Waits for a sign of life from a guest that has no request to show it by.
    pub async fn welcome(mut self) -> Result<Self> {
        self.guest.welcome().await?;
        phases::ended(Phase::Guest);
        self.identity.row.set_activity(Activity::Ready);
        Ok(self)
    }

    /// Runs what is left of init, for a guest that is started ahead of its first request.
    pub async fn finish_init(mut self) -> Result<Self> {
        self.guest.welcome().await?;
        let settled = self.guest.finish_init().await?;
        self.record(settled, false)?;
        Ok(self)
    }

    /// Gives back what it reserved and did not use, unless its code may run on and use it.
    pub async fn rest(&mut self) {
        if self.identity.isolation.rewinds() && !self.identity.has_state() {
            let (gauge, charge) = (self.guest.machine.held_gauge(), self.charge.clone());
            // Both read procfs, which may wait for a process's lock on its memory.
            let settle = move || gauge().map(|held| charge.settle_at(held));
            let _ = tokio::task::spawn_blocking(settle).await;
        }
    }

    /// Undoes another caller's requests, if any are left, before `request` runs.
    pub async fn clear_for(mut self, request: &Request) -> Result<Self> {
        let holder = &self.identity.holds_state_of;
        if holder.is_some() && *holder != request.tenant {
            self.identity.holds_state_of = None;
            let settled = self.guest.rewind().await?;
            self.record(settled, true)?;
        }
        Ok(self)
    }

    pub async fn invoke(
        mut self,
        request: &mut Request,
        start: Start,
    ) -> Result<(Answer, Answered)> {
        let identity = &mut self.identity;
        if identity.isolation == Isolation::Caller {
            identity.holds_state_of.clone_from(&request.tenant);
        }
        let must_rewind = identity.isolation.rewinds() && identity.holds_state_of.is_none();
        let afterwards = match identity.isolation {
            _ if must_rewind => Afterwards::Rewind,
            Isolation::Vm => Afterwards::Discard,
            _ => Afterwards::Keep,
        };
        identity.row.set_activity(Activity::Busy);
        let workload = &identity.deployment.workload;

        let origin = Origin {
            instance: identity.id.clone(),
            version: workload.version(),
            start,
        };

        let (guest, settings) = (&mut self.guest, workload.settings());
        let outcome = match &request.execution {
            Some(execution) => guest.execute(request, execution, &origin).await,
            None => {
                let outcome = guest
                    .invoke(request, afterwards, settings.timeout(), &origin)
                    .await;
                outcome.inspect(|(response, _)| guest.log.report(response, settings.memory_mb))
            }
        };
        phases::ended(Phase::Guest);
        let (response, payload) = match outcome {
            Ok(answer) => answer,
            Err(error) if guest.end_and_find_unbegun().await => {
                return Err(error.context(Unbegun(identity.id.clone())));
            }
            Err(error) => return Err(error.context(Lost(identity.id.clone()))),
        };
        identity.imported = response.imported;
        identity.row.update(|row| {
            row.info.requests += 1;
            row.info.activity = Activity::Settling;
        });
        let answer = Answer {
            payload,
            failed: response.failed,
            log_tail: request.wants_log_tail.then(|| self.guest.log.tail()),
            origin,
            duration: response.duration,
            phases: phases::finish().map(|it| it.with_handler(response.duration)),
        };
        Ok((
            answer,
            Answered {
                warm: self,
                must_rewind,
                start,
            },
        ))
    }

    /// Returns, with the reason, only if the idle guest is lost.
    pub async fn watch(&mut self) -> String {
        self.guest.watch().await
    }

    /// Ends the guest, and waits until nothing of it is left.
    pub async fn end(self) {
        self.guest.end().await;
    }

    fn record(&mut self, settled: Settled, must_rewind: bool) -> Result<()> {
        let report = match settled {
            Settled::Ready(None) if must_rewind => bail!("the agent did not rewind"),
            Settled::Ready(report) => report,
            Settled::Tainted(cause) => {
                self.guest.log.note(&format!("TAINTED {cause}"));
                self.identity.deployment.health.lock().count_taint(&cause);
                bail!("tainted: {cause}")
            }
        };
        if let Some(report) = report {
            let Identity {
                deployment,
                imported,
                shared,
                ..
            } = &self.identity;
            deployment.meters.lock().count_rewind(&report);
            let mut health = deployment.health.lock();
            // The advice is to warm up, which a function that shares less does not.
            if *shared == Some(Shared::Whole)
                && let Some(advice) = health.note_waste(imported.as_deref(), report.discarded_pages)
            {
                tracing::warn!(function = %deployment.workload.name(), "{advice}");
                self.guest.log.note(&format!("ADVICE {advice}"));
            }
        }
        self.identity.row.update(|RowData { info, .. }| {
            info.activity = Activity::Ready;
            if let Some(report) = report {
                info.rewinds += 1;
                info.last_rewind_us = micros(report.duration);
                info.last_rewind_pages = report.pages;
                info.last_rewind_steps_us = report.steps.into();
                info.tracker = report.tracker;
            }
        });
        Ok(())
    }
}

impl Answered {
    /// Waits for the rewind, if any. `None` if the instance was for one request only.
    pub async fn settle(self, runs_function: &AtomicBool) -> Result<Option<Warm>> {
        let Self {
            mut warm,
            must_rewind,
            start,
        } = self;
        let settled = warm.guest.settle_showing(runs_function).await?;
        if let Some(snapshot) = warm
            .identity
            .snapshot
            .as_ref()
            .filter(|_| start != Start::Warm)
        {
            snapshot.merge_if_worthwhile();
            if matches!(start, Start::Clone | Start::Pooled)
                && let Some(memory) = warm.guest.machine.memory().cloned()
            {
                snapshot.learn_working_set(memory).await;
            }
        }
        if warm.identity.isolation == Isolation::Vm {
            warm.charge.leave();
            warm.guest.disconnect().await;
            return Ok(None);
        }
        warm.record(settled, must_rewind)?;
        Ok(Some(warm))
    }
}
