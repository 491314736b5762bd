//! Moves requests from a pool's queue to its slots, as the memory budget admits them.
//!
//! A request that waits for memory stays in the queue. So it takes the first instance that comes
//! free, if that is sooner than room for a new one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fcfaas_memory::budget::{Claim, NoRoom, RETRY_PERIOD, Reservation, Ticket};
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, Result};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::admission::{self, Class, Placed, Readiness, SlotId};
use super::{Pool, SlotCommand, Slots};
use crate::answer::Answer;
use crate::request::Request;

pub(super) struct Job {
    pub request: Request,
    pub arrived: Instant,
    pub reply: oneshot::Sender<Result<Answer>>,
    claim: Claim,
    ticket: Ticket,
    /// Whether the budget was asked for the job in the present round.
    was_offered: bool,
    /// Whether the request's gate was shut when it was last tried.
    is_shut_out: bool,
}

/// The memory in which a request has been admitted to run.
pub(super) enum Grant {
    /// The reservation of the slot's instance.
    InPlace(Arc<Reservation>),
    /// A reservation that no guest has used.
    Fresh(Arc<Reservation>),
}

impl admission::Job for Job {
    fn class(&self) -> Class {
        match &self.request {
            Request { call: Some(_), .. } => Class::Call,
            Request { is_event: true, .. } => Class::Event,
            _ => Class::Client,
        }
    }

    fn caller(&self) -> Option<&str> {
        self.request.caller_id.as_deref()
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    fn depth(&self) -> u32 {
        self.request.depth
    }

    fn is_optional(&self) -> bool {
        self.request.is_spill
    }
}

impl Grant {
    /// Moves the request to `reservation`, which belongs to the instance that will run it.
    pub fn move_to(&mut self, reservation: &Arc<Reservation>) {
        let (Self::InPlace(granted) | Self::Fresh(granted)) = self;
        if !Arc::ptr_eq(granted, reservation) {
            reservation.take_over(granted);
        }
        *self = Self::InPlace(reservation.clone());
    }

    /// The reservation for a new guest. An earlier guest keeps its own until it has ended.
    pub fn for_new_guest(&mut self) -> Arc<Reservation> {
        let reservation = match self {
            Self::Fresh(unused) => unused.clone(),
            Self::InPlace(used) => used.budget().open(),
        };
        self.move_to(&reservation);
        reservation
    }
}

impl Pool {
    pub(super) fn submit(
        self: &Arc<Self>,
        request: Request,
        reply: oneshot::Sender<Result<Answer>>,
    ) -> Result<()> {
        let footprint = &self.deployment.footprint;
        footprint.check_fits()?;
        let is_spill = request.is_spill;
        let job = Job {
            claim: footprint.claim(request.is_event, request.call.as_ref()),
            ticket: self.budget().ticket(self.memory_freed.clone()),
            was_offered: false,
            is_shut_out: false,
            arrived: Instant::now(),
            request,
            reply,
        };
        self.note_change();
        let mut slots = self.slots.lock();
        let (now, in_flight) = (self.shared.clock(), slots.admission.in_flight());
        slots.history.demand.arrive(now, in_flight + 1);
        let submitted = slots.admission.submit(job);
        self.place_requests(&mut slots);
        // A spill that finds no room runs in its workflow's VM.
        let is_declined = is_spill && !slots.admission.dequeue(|it| it.request.is_spill).is_empty();
        drop(slots);
        if let Err(refused) = submitted.as_ref().map_err(|it| &it.request)
            && !refused.is_spill
        {
            self.tally_throttled(&refused.id);
        }
        match submitted.is_ok() && !is_declined {
            true => Ok(()),
            false => Err(Throttled::QueueFull.into()),
        }
    }

    /// Call after any change that may let a queued request run.
    pub(super) fn place_requests(self: &Arc<Self>, slots: &mut Slots) {
        while let Some((
            Placed {
                slot,
                is_new_slot,
                mut job,
            },
            grant,
        )) = self.place_next(slots)
        {
            job.request.queue_place = None;
            let is_start = matches!(grant, Ok(Grant::Fresh(_)));
            if is_start {
                slots.starts.loading.insert(slot);
            }
            slots.short_since = slots.short_since.filter(|_| job.request.call.is_some());
            let order = SlotCommand::Run(job.into(), grant);
            match is_new_slot {
                true => self.start_worker(slots, slot, order),
                false => slots.send(slot, order),
            }
        }
        if !slots
            .admission
            .candidates()
            .any(|job| job.ticket.is_waiting() || job.is_shut_out)
        {
            slots.short_since = None;
            return;
        }
        slots.short_since.get_or_insert_with(Instant::now);
        if !std::mem::replace(&mut slots.awaits_memory, true) {
            self.workers.spawn(self.clone().await_memory());
        }
    }

    fn place_next(&self, slots: &mut Slots) -> Option<(Placed<Job>, Result<Grant, NoRoom>)> {
        let (entries, starts, mut grant) = (&slots.entries, &slots.starts, None);
        let is_cloned = self.deployment.is_cloned();
        let placed = slots
            .admission
            .place_next(|job, slot: Option<(SlotId, Readiness)>| {
                let running = slot.filter(|&(_, readiness)| readiness > Readiness::Deduplicated);
                let in_place = running.and_then(|(id, _)| entries.get(&id)?.reservation.upgrade());
                job.is_shut_out = job.request.gate.as_ref().is_some_and(|is_open| !is_open());
                let may_start = || starts.has_room(is_cloned, job.request.is_spill);
                // The instances that are starting may be waiting, in their init, for this very call.
                let has_turn = in_place.is_some() || may_start() || job.request.call.is_some();
                if has_turn && !job.is_shut_out {
                    grant = self.admit(job, in_place).transpose();
                    job.was_offered = true;
                }
                grant.is_some()
            });
        if placed.is_none() {
            // A request that waits for something else must not hold up other waiters for memory.
            for job in slots.admission.candidates() {
                if !std::mem::take(&mut job.was_offered) {
                    job.ticket.withdraw();
                }
            }
        }
        placed.zip(grant)
    }

    fn admit(
        &self,
        job: &mut Job,
        in_place: Option<Arc<Reservation>>,
    ) -> Result<Option<Grant>, NoRoom> {
        let (grant, bytes) = match in_place {
            Some(reservation) => (Grant::InPlace(reservation), 0),
            None => (
                Grant::Fresh(self.budget().open()),
                self.deployment.starting_bytes(),
            ),
        };
        let (Grant::InPlace(reservation) | Grant::Fresh(reservation)) = &grant;
        job.claim.pinned_bytes = self.cached_bytes.load(Relaxed);
        let has_begun = reservation.try_begin(&job.claim, bytes, &mut job.ticket)?;
        if has_begun {
            self.set_cached_bytes(0);
        }
        Ok(has_begun.then_some(grant))
    }

    /// Runs while any of the pool's requests waits for memory.
    async fn await_memory(self: Arc<Self>) {
        loop {
            let _ = timeout(RETRY_PERIOD, self.memory_freed.notified()).await;
            let mut slots = self.slots.lock();
            self.place_requests(&mut slots);
            let overdue = self.take_overdue(&mut slots);
            self.place_requests(&mut slots);
            slots.awaits_memory = slots.short_since.is_some();
            let is_done = !slots.awaits_memory;
            drop(slots);
            for job in overdue.into_iter().filter(|job| !job.reply.is_closed()) {
                self.tally_throttled(&job.request.id);
                let _ = job.reply.send(Err(Error::from(Throttled::NoMemory)));
            }
            if is_done {
                return;
            }
        }
    }

    /// A request's time to wait for memory starts again whenever one before it gets an instance. A
    /// call waits for as long as there is hope, as its caller has begun.
    fn take_overdue(&self, slots: &mut Slots) -> Vec<Job> {
        let (patience, short_since) = (self.budget().patience, slots.short_since);
        slots.admission.dequeue(|job| {
            let has_waited =
                short_since.is_some_and(|it| it.max(job.arrived).elapsed() >= patience);
            job.reply.is_closed() || has_waited && job.request.call.is_none()
        })
    }
}
