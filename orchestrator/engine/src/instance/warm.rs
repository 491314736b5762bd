//! An instance whose guest runs.

use std::sync::Arc;

use fcfaas_memory::budget::{Claim, Reservation};
use fcfaas_model::catalog::{Isolation, Shared};
use fcfaas_model::start::Start;
use fcfaas_model::{Error, ErrorKind, Result, bail};
use fcfaas_protocol::Afterwards;
use fcfaas_snapshots::SharedForkMemory;
use fcfaas_vmm::backend::Machine;
use fcfaas_vmm::phases::{self, Phase};
use parking_lot::Mutex;

use super::InstanceCore;
use crate::answer::{Answer, Origin};
use crate::deployment::{Deployment, Source};
use crate::guest::{Aftermath, Guest, Settled};
use crate::instance_table::{Activity, InstanceState, InstanceTable, RowData};
use crate::launcher::new_instance_id;
use crate::meters::micros;
use crate::request::Request;
use crate::watcher::with_margin;
use crate::workload::Workload;

pub struct Warm {
    pub core: InstanceCore,
    pub reservation: Arc<Reservation>,
    pub(super) guest: Guest,
    /// The memory shared with the other children of a fork.
    pub(super) fork_memory: Option<Arc<SharedForkMemory>>,
}

/// An instance that has answered, and is not yet fit for another request.
pub struct Answered {
    warm: Warm,
    must_rewind: bool,
    start: Start,
}

impl Warm {
    /// Starts a new instance, and grows `reservation` as needed.
    pub async fn start(
        deployment: &Arc<Deployment>,
        table: &InstanceTable,
        reservation: Arc<Reservation>,
    ) -> Result<(Self, Start)> {
        let id = new_instance_id();
        let (source, recovery) = deployment.source(&reservation).await?;
        let snapshot = match source {
            Source::Snapshot(snapshot) => snapshot,
            Source::Code { program, .. } => {
                let footprint = &deployment.footprint;
                reservation
                    .grow_to(footprint.usual_bytes().max(footprint.empty_bytes))
                    .await?;
                let booted = deployment.initialise(&id, &program, &reservation).await?;
                let core = InstanceCore::new(id, deployment, None, &booted.loaded, table);
                return Ok((Self::new(core, booted.guest, reservation), Start::Boot));
            }
        };
        reservation.grow_to(deployment.starting_bytes()).await?;
        let vm = match snapshot.load(&id, &reservation).await {
            // Starting again rebuilds the snapshot. A snapshot that was just built gets no retry.
            Err(error) if snapshot.is_damaged() && recovery != Some(Start::Boot) => {
                let function = deployment.workload.name();
                tracing::warn!(%function, "rebuilding the snapshot: {error}");
                return Box::pin(Self::start(deployment, table, reservation)).await;
            }
            Err(error) if snapshot.is_damaged() || error.is_outage() => return Err(error),
            outcome => outcome.map_err(|error| unbegun(error, &id))?,
        };
        let start = match vm.is_unpacked {
            true => Start::Unpack,
            false => Start::Clone,
        };
        let core = InstanceCore::of_clone(id.clone(), deployment, &snapshot, table);
        let warm = Self::resume(core, vm.machine, reservation).await;
        let warm = warm.map_err(|error| unbegun(error, &id))?;
        Ok((warm, recovery.unwrap_or(start)))
    }

    pub(super) async fn resume(
        core: InstanceCore,
        machine: Box<dyn Machine>,
        reservation: Arc<Reservation>,
    ) -> Result<Self> {
        let held = machine.pausable().held_bytes().unwrap_or(0);
        reservation.shrink_to(with_margin(held).max(core.deployment.footprint.usual_bytes()));
        let log = core.deployment.log.writer(&core.id);
        let mut guest = Guest::resume(machine, log).await?;
        guest.hold_to(&reservation, core.deployment.watcher());
        Self::connect(core, guest, reservation)
    }

    /// Gives a running guest its network and credentials.
    pub(super) fn connect(
        mut core: InstanceCore,
        mut guest: Guest,
        reservation: Arc<Reservation>,
    ) -> Result<Self> {
        let (kept, network) = (core.network.take(), &core.deployment.network);
        guest.attach_network(kept.unwrap_or_else(|| network.of_instance(&core.id)))?;
        phases::ended(Phase::Connect);
        Ok(Self::new(core, guest, reservation))
    }

    fn new(core: InstanceCore, mut guest: Guest, reservation: Arc<Reservation>) -> Self {
        if let Workload::Function(function) = &core.deployment.workload {
            guest.log.logging = function.version.logging();
        }
        reservation.allow_waiting();
        core.row.update(|row| {
            row.gauge = Some(guest.machine.gauge());
            row.reservation = Arc::downgrade(&reservation);
            row.info.state = InstanceState::Warm;
            row.info.stored_bytes = 0;
        });
        Self {
            core,
            reservation,
            guest,
            fork_memory: None,
        }
    }

    /// Waits for the agent's first answer, when no request will show that the guest is alive.
    pub async fn welcome(mut self) -> Result<Self> {
        self.guest.welcome().await?;
        phases::ended(Phase::Guest);
        self.core.row.set_activity(Activity::Ready);
        Ok(self)
    }

    /// Finishes init in a guest that is started ahead of its first request.
    pub async fn finish_init(mut self) -> Result<Self> {
        self.guest.welcome().await?;
        let settled = self.guest.finish_init().await?;
        self.record(settled, false)?;
        Ok(self)
    }

    /// Sets the reservation by the memory that the guest holds now.
    pub fn settle_reservation(&self) {
        if let Some(held) = self.guest.machine.pausable().held_bytes() {
            self.reservation.shrink_to(with_margin(held));
        }
    }

    /// Whether a new instance should take this one's place, for the memory that it holds.
    pub fn is_bloated(&self) -> bool {
        let is_over = |bytes| self.core.deployment.footprint.is_bloated_at(bytes);
        is_over(self.reservation.bytes())
            && !self.core.has_state()
            && self
                .guest
                .machine
                .pausable()
                .held_bytes()
                .is_some_and(is_over)
    }

    /// Undoes another caller's requests, if any are left, before `request` runs.
    pub async fn clear_for(mut self, request: &Request) -> Result<Self> {
        let holder = &self.core.holds_state_of;
        if holder.is_some() && *holder != request.caller_id {
            self.core.holds_state_of = None;
            self.guest.begin_step(&self.reservation);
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
        self.guest.begin_step(&self.reservation);
        let core = &mut self.core;
        if core.isolation == Isolation::Caller {
            core.holds_state_of.clone_from(&request.caller_id);
        }
        let must_rewind = core.isolation.rewinds() && core.holds_state_of.is_none();
        let afterwards = match core.isolation {
            _ if must_rewind => Afterwards::Rewind,
            Isolation::Vm => Afterwards::Discard,
            _ => Afterwards::Keep,
        };
        core.row.set_activity(Activity::Busy);
        let workload = &core.deployment.workload;

        let origin = Origin {
            instance: core.id.clone(),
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
                let paused = guest.time_paused();
                outcome.inspect(|(it, _)| guest.log.report(it, settings.memory_mb, paused))
            }
        };
        phases::ended(Phase::Guest);
        let (response, payload) = match outcome {
            Ok(answer) => answer,
            Err(error) if guest.end_and_find_unbegun().await => {
                return Err(unbegun(error, &core.id));
            }
            Err(error) => {
                let lost = error.context(format!("lost {}", core.id));
                return Err(lost.with_kind(ErrorKind::Lost));
            }
        };
        core.imported = response.imported;
        core.row.update(|row| {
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
        let answered = Answered {
            warm: self,
            must_rewind,
            start,
        };
        Ok((answer, answered))
    }

    pub async fn watch(&mut self) -> String {
        self.guest.watch().await
    }

    pub async fn end(self) {
        self.guest.end().await;
    }

    fn record(&mut self, settled: Settled, must_rewind: bool) -> Result<()> {
        let report = match settled {
            Settled::Ready(None) if must_rewind => bail!("the agent did not rewind"),
            Settled::Ready(report) => report,
            Settled::Tainted(cause) => {
                self.guest.log.note(&format!("TAINTED {cause}"));
                self.core.deployment.health.lock().count_taint(&cause);
                bail!("tainted: {cause}")
            }
        };
        if let Some(report) = report {
            let (deployment, imported) = (&self.core.deployment, &self.core.imported);
            deployment.meters.lock().count_rewind(&report);
            let mut health = deployment.health.lock();
            // The advice is to add a warm-up, which runs only if the whole init is shared.
            if self.core.shared == Some(Shared::Whole)
                && let Some(advice) = health.note_waste(imported.as_deref(), report.discarded_pages)
            {
                tracing::warn!(function = %deployment.workload.name(), "{advice}");
                self.guest.log.note(&format!("ADVICE {advice}"));
            }
        }
        self.core.row.update(|RowData { info, .. }| {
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
    /// The memory in which the instance's next request can run, unless it takes no further one.
    pub fn reservation(&self) -> Option<&Arc<Reservation>> {
        (self.warm.core.isolation != Isolation::Vm).then_some(&self.warm.reservation)
    }

    pub fn claim(&self) -> Option<Claim> {
        self.warm.reservation.claim()
    }

    /// Waits for the rewind, if any. `None` if the instance was for one request only.
    pub async fn settle(self, aftermath: &Mutex<Aftermath>) -> Result<Option<Warm>> {
        let (mut warm, start) = (self.warm, self.start);
        let settled = warm.guest.settle_showing(aftermath).await?;
        if let Some(peak) = (start != Start::Warm)
            .then(|| warm.guest.peak_bytes())
            .flatten()
        {
            warm.core.deployment.footprint.count_peak(peak);
        }
        if let Some(snapshot) = warm.core.snapshot.as_ref().filter(|_| start != Start::Warm) {
            snapshot.merge_if_worthwhile();
            if let Some(memory) = warm.guest.machine.memory().cloned() {
                snapshot.learn_working_set(memory).await;
            }
        }
        if warm.core.isolation == Isolation::Vm {
            warm.reservation.mark_freeing();
            warm.guest.disconnect().await;
            return Ok(None);
        }
        warm.record(settled, self.must_rewind)?;
        Ok(Some(warm))
    }
}

fn unbegun(error: Error, instance: &str) -> Error {
    let lost = error.context(format!("lost {instance} before the request began"));
    lost.with_kind(ErrorKind::Unbegun)
}
