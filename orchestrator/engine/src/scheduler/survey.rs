//! Describes a pool to the memory policy, and carries out the policy's steps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fcfaas_memory::budget::Reservation;
use fcfaas_memory::policy::{Costs, Demand, Function, Goal, Instance, State, Step, Tier};
use fcfaas_model::catalog::Isolation;
use fcfaas_model::start::Start;
use tokio::time::Instant;

use super::admission::{Readiness, SlotId};
use super::{Pool, SlotCommand};
use crate::instance::{Deduplicated, Warm};

/// A new measurement has a weight of 1 in this number in the moving average.
const SMOOTHING: u32 = 4;

/// A slot's instance, as its worker last reported it.
pub(super) struct InstanceSummary {
    pub id: String,
    last_used: Instant,
    pub reservation: Weak<Reservation>,
    stored_bytes: u64,
    has_state: bool,
    /// The earliest time to try deduplicating the instance; `None` if that is impossible.
    deduplicable_from: Option<Instant>,
}

impl InstanceSummary {
    pub fn warm(warm: &Warm, last_used: Instant, deduplicable_from: Instant) -> Self {
        Self {
            id: warm.core.id.clone(),
            reservation: Arc::downgrade(&warm.reservation),
            stored_bytes: 0,
            has_state: warm.core.has_state(),
            deduplicable_from: (warm.core.can_deduplicate()).then_some(deduplicable_from),
            last_used,
        }
    }

    pub fn deduplicated(idle: &Deduplicated, last_used: Instant) -> Self {
        Self {
            id: idle.core.id.clone(),
            reservation: Weak::new(),
            stored_bytes: idle.stored_bytes(),
            has_state: idle.core.has_state(),
            deduplicable_from: None,
            last_used,
        }
    }
}

/// A pool's measured demand and start costs.
pub(super) struct PoolStats {
    pub demand: Demand,
    pub last_used: Instant,
    /// Zero where nothing has been measured yet.
    costs: Costs,
}

impl PoolStats {
    pub fn new() -> Self {
        Self {
            demand: Demand::default(),
            last_used: Instant::now(),
            costs: Costs::default(),
        }
    }

    pub fn count_start(&mut self, start: Start, took: Duration) {
        let costs = &mut self.costs;
        let cost = match start {
            Start::Warm => return,
            Start::Pooled => &mut costs.pooled,
            Start::Clone => &mut costs.clone,
            Start::Wake => &mut costs.wake,
            Start::Unpack => &mut costs.unpack,
            Start::Load | Start::Boot => &mut costs.load,
        };
        *cost = match cost.is_zero() {
            true => took,
            false => (*cost * (SMOOTHING - 1) + took) / SMOOTHING,
        };
    }

    /// The measured costs, with each missing one estimated from the others by typical ratios.
    pub fn costs(&self) -> Costs {
        let known = self.costs;
        let times = [known.clone, known.wake, known.unpack, known.load];
        let first_known = times.into_iter().find(|it| !it.is_zero());
        let clone = first_known.unwrap_or_default();
        let or = |measured: Duration, guess| if measured.is_zero() { guess } else { measured };
        let unpack = or(known.unpack, clone * 3 / 2);
        Costs {
            pooled: or(known.pooled, clone / 3),
            wake: or(known.wake, clone),
            load: or(known.load, unpack * 2),
            clone,
            unpack,
            ..known
        }
    }
}

impl Pool {
    pub fn survey(&self) -> Function {
        let deployment = &self.deployment;
        let (settings, snapshot) = (deployment.workload.settings(), deployment.snapshot());
        let running_bytes = deployment.footprint.usual_bytes();
        // While no request waits for memory, a deduplication that found no room needs no pause.
        let has_waiters = self.budget().has_waiters();
        let mut instances = self.pooled.lock().survey();
        let mut slots = self.slots.lock();
        instances.extend(slots.entries.iter().map(|(&id, slot)| {
            let summary = slot.summary.as_ref();
            let state = match slots.admission.readiness(id).filter(|_| summary.is_some()) {
                None | Some(Readiness::Settling) => State::Busy,
                Some(Readiness::Warm) => State::Warm,
                Some(Readiness::Deduplicating | Readiness::Deduplicated) => State::Deduplicated,
            };
            let charged = |it: &InstanceSummary| Some(it.reservation.upgrade()?.bytes());
            Instance {
                bytes: match state {
                    State::Busy => running_bytes,
                    State::Warm => summary.and_then(charged).unwrap_or(0),
                    _ => summary.map_or(0, |it| it.stored_bytes),
                },
                unused_for: summary.map_or(Duration::ZERO, |it| it.last_used.elapsed()),
                has_state: summary.is_some_and(|it| it.has_state),
                can_deduplicate: (summary.and_then(|it| it.deduplicable_from))
                    .is_some_and(|from| !has_waiters || from <= Instant::now()),
                id,
                state,
            }
        }));
        let history = &mut slots.history;
        for instance in instances.iter().filter(|it| it.bytes > 0) {
            match instance.state {
                State::Warm => history.costs.warm_bytes = instance.bytes,
                State::Pooled => history.costs.pooled_bytes = instance.bytes,
                State::Deduplicated => history.costs.deduplicated_bytes = instance.bytes,
                State::Busy => {}
            }
        }
        // If there was no room for a merge, only the code image is releasable.
        let releasable = snapshot.as_ref().map(|it| it.releasable_bytes());
        let releasable = releasable.filter(|&bytes| bytes > 0);
        if let Some(snapshot) = &snapshot {
            history.costs.merged_bytes = releasable.unwrap_or_else(|| snapshot.busy_bytes());
            history.costs.patches_bytes = snapshot.patch_bytes();
        }
        let staged = deployment.staged_bytes();
        history.costs.patches_bytes = staged.unwrap_or(history.costs.patches_bytes);
        let can_rewind = snapshot.as_ref().is_none_or(|it| it.loaded.can_rewind());
        Function {
            goal: Goal {
                latency_target: settings
                    .latency_target_ms
                    .map(|ms| Duration::from_millis(ms.into())),
                min_warm: self.min_warm.load(Relaxed) as usize,
            },
            demand: history.demand.clone(),
            costs: Costs {
                running_bytes,
                ..history.costs()
            },
            tier: match &snapshot {
                Some(_) if releasable.is_some() => Tier::Merged,
                Some(_) => Tier::Patches,
                None if staged.is_some() => Tier::Patches,
                None => Tier::Disk,
            },
            unused_for: history.last_used.elapsed(),
            single_use: settings.isolation.granted(can_rewind) == Isolation::Vm,
            max_instances: self.shared.limits.max_instances,
            instances,
        }
    }

    /// The memory of the instances that are being deduplicated, or wait for their turn.
    pub fn deduplicating_bytes(&self) -> u64 {
        let slots = self.slots.lock();
        let is_chosen = |id| slots.admission.readiness(id) == Some(Readiness::Deduplicating);
        let chosen = slots.entries.iter().filter(|&(&id, _)| is_chosen(id));
        chosen
            .filter_map(|(_, slot)| Some(slot.reservation.upgrade()?.bytes()))
            .sum()
    }

    /// Begins a step. Waits for it only if a later survey could not see that it is under way.
    pub async fn carry_out(self: &Arc<Self>, step: Step) {
        match step {
            Step::Deduplicate(id) => {
                self.order(id, Readiness::Deduplicating, SlotCommand::Deduplicate(None))
            }
            Step::Drop(id) => {
                self.drop_pooled(|number| number == id);
                self.order(id, Readiness::Deduplicated, SlotCommand::End);
            }
            Step::AddPooled => self.add_pooled(),
            Step::AddWarm => self.add_warm(),
            Step::ReleaseMerged => self.deduplicate_snapshot().await,
            // A request has come since the survey, and kept an instance.
            Step::Unload if self.slots.lock().admission.in_flight() > 0 => {}
            Step::Unload => self.deployment.unload().await,
        }
    }

    /// The slot of the most recently used instance that is deduplicated and has state.
    pub(super) fn deduplicated_slot_with_state(&self) -> Option<SlotId> {
        let slots = self.slots.lock();
        let is_asleep = |id| slots.admission.readiness(id) <= Some(Readiness::Deduplicating);
        let free = slots.admission.free_slots().filter(|&id| is_asleep(id));
        free.filter_map(|id| Some((id, slots.entries.get(&id)?.summary.as_ref()?)))
            .filter(|(_, summary)| summary.has_state)
            .max_by_key(|(_, summary)| summary.last_used)
            .map(|(id, _)| id)
    }

    /// Orders a slot to give up its VM or to get one, if it is still free.
    pub(super) fn order(&self, id: SlotId, meanwhile: Readiness, order: SlotCommand) {
        let mut slots = self.slots.lock();
        if !slots.admission.mark(id, meanwhile) {
            return;
        }
        let summary = slots
            .entries
            .get(&id)
            .and_then(|slot| slot.summary.as_ref());
        if let Some(reservation) = summary.and_then(|summary| summary.reservation.upgrade()) {
            reservation.mark_freeing();
        }
        slots.send(id, order);
    }
}
