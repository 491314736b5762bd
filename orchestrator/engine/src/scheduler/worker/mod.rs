//! The task that owns one slot, and the instance in it.

mod idle;
mod settling;

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_memory::budget::NoRoom;
use fcfaas_model::start::Start;
use fcfaas_model::{ErrorKind, Result};
use fcfaas_vmm::phases::{self, Phase};
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};

use self::settling::Finished;
use super::admission::{Readiness, SlotId};
use super::placing::{Grant, Job};
use super::survey::InstanceSummary;
use super::{Pool, SlotCommand};
use crate::answer::Answer;
use crate::instance::{Answered, Deduplicated, Warm};
use crate::request::Request;

/// How long an idle instance's memory still counts as running, so that it is measured once a burst.
const REST: Duration = Duration::from_millis(20);
/// How many more instances a request may go to, if each is lost before it has read the request.
const RETRIES: u32 = 2;

pub struct Worker {
    pool: Arc<Pool>,
    slot: SlotId,
    orders: mpsc::UnboundedReceiver<SlotCommand>,
    /// Orders that came during a deduplication.
    backlog: VecDeque<SlotCommand>,
    last_used: Instant,
    deduplicable_from: Instant,
    is_rested: bool,
    /// Reused, since resetting a timer costs far less than creating one.
    rest: Pin<Box<Sleep>>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "a worker has one, and it is usually the largest"
)]
enum SlotInstance {
    None,
    Warm(Warm),
    Deduplicated(Deduplicated),
}

enum Event {
    SlotCommand(SlotCommand),
    Rested,
    Retired,
    Lost(String),
}

impl Worker {
    pub(super) fn new(
        pool: Arc<Pool>,
        slot: SlotId,
        orders: mpsc::UnboundedReceiver<SlotCommand>,
    ) -> Self {
        Self {
            pool,
            slot,
            orders,
            backlog: VecDeque::new(),
            last_used: Instant::now(),
            deduplicable_from: Instant::now(),
            is_rested: false,
            rest: Box::pin(sleep(REST)),
        }
    }

    pub async fn run(mut self) {
        let mut occupant = SlotInstance::None;
        while let Some(event) = self.next_event(&mut occupant).await {
            self.is_rested = matches!(event, Event::Rested);
            occupant = match (event, occupant) {
                (Event::SlotCommand(order), occupant) => self.carry_out(order, occupant).await,
                (Event::Rested, SlotInstance::Warm(warm)) => {
                    self.rest(&warm);
                    SlotInstance::Warm(warm)
                }
                (Event::Rested, occupant) => occupant,
                (Event::Retired, occupant) => end(occupant).await,
                (Event::Lost(reason), _) => self.lose(&reason),
            };
        }
    }

    async fn carry_out(&mut self, order: SlotCommand, occupant: SlotInstance) -> SlotInstance {
        match order {
            SlotCommand::Run(job, grant) => self.serve(*job, grant, occupant).await,
            SlotCommand::Deduplicate(reply) => self.deduplicate(occupant, reply).await,
            SlotCommand::Fork(instance, reply) => self.fork(&instance, occupant, reply).await,
            // A request that has been assigned meanwhile wins.
            SlotCommand::End if !self.pool.mark(self.slot, Readiness::Deduplicated, None) => {
                occupant
            }
            SlotCommand::End => end(occupant).await,
            SlotCommand::Wake(reservation) => {
                let mut occupant = occupant;
                match self
                    .make_runnable(&mut occupant, &mut Grant::Fresh(reservation))
                    .await
                {
                    Ok(Some((warm, _))) => SlotInstance::Warm(warm),
                    Ok(None) | Err(_) => occupant,
                }
            }
            SlotCommand::Adopt(starting, reply) => {
                let started = starting.await;
                self.last_used = Instant::now();
                let reservation = started.as_ref().map(|it| Arc::downgrade(&it.reservation));
                self.pool
                    .release(self.slot, None, reservation.unwrap_or_default());
                let (occupant, outcome) = match started {
                    Ok(warm) => {
                        let id = warm.core.id.clone();
                        (SlotInstance::Warm(warm), Ok(id))
                    }
                    Err(error) => (SlotInstance::None, Err(error)),
                };
                self.publish(&occupant);
                let _ = reply.send(outcome);
                occupant
            }
        }
    }

    /// `None` once the slot is closed.
    async fn next_event(&mut self, occupant: &mut SlotInstance) -> Option<Event> {
        if let Some(order) = self.backlog.pop_front() {
            return Some(Event::SlotCommand(order));
        }
        if let SlotInstance::None = occupant {
            self.pool.note_change();
            return match self.pool.close(self.slot) {
                true => None,
                false => self.orders.recv().await.map(Event::SlotCommand),
            };
        }
        self.publish(occupant);
        let may_rest = !self.is_rested && matches!(occupant, SlotInstance::Warm(_));
        self.rest.as_mut().reset(Instant::now() + REST);
        let lost = async {
            match occupant {
                SlotInstance::Warm(warm) => warm.watch().await,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            // First, so that no request goes to a guest that is known to have died.
            reason = lost => Some(Event::Lost(reason)),
            order = self.orders.recv() => order.map(Event::SlotCommand),
            () = self.pool.retired.cancelled() => Some(Event::Retired),
            () = &mut self.rest, if may_rest => Some(Event::Rested),
        }
    }

    /// Reports the slot's instance to admission and to the memory policy.
    fn publish(&self, occupant: &SlotInstance) {
        let (readiness, summary) = match occupant {
            SlotInstance::None => return,
            SlotInstance::Warm(warm) => (
                Readiness::Warm,
                InstanceSummary::warm(warm, self.last_used, self.deduplicable_from),
            ),
            SlotInstance::Deduplicated(idle) => (
                Readiness::Deduplicated,
                InstanceSummary::deduplicated(idle, self.last_used),
            ),
        };
        self.pool.mark(self.slot, readiness, Some(summary));
        self.pool.note_change();
    }

    fn rest(&self, warm: &Warm) {
        warm.settle_reservation();
        self.pool.rest(self.slot, &warm.reservation);
    }

    async fn serve(
        &mut self,
        job: Job,
        mut grant: Result<Grant, NoRoom>,
        mut occupant: SlotInstance,
    ) -> SlotInstance {
        let Job {
            mut request,
            arrived,
            reply,
            ..
        } = job;
        if request.wants_phases {
            phases::begin(arrived.into_std());
            phases::ended(Phase::Queue);
        }
        let began = Instant::now();
        let mut retries = 0..RETRIES;
        let outcome = loop {
            let instance = match &mut grant {
                Ok(grant) => self.instance_for(&request, grant, &mut occupant).await,
                Err(refusal) => Err((*refusal).into()),
            };
            let outcome = match instance {
                Ok((warm, start)) => {
                    let waited = warm.reservation.take_waited();
                    let loading = began.elapsed().saturating_sub(waited);
                    self.pool.finish_start(self.slot, Some((start, loading)));
                    let outcome = self.run_and_count(warm, &mut request, start).await;
                    outcome.inspect(|(answer, _)| {
                        let not_starting = answer.duration.saturating_add(waited);
                        let took = began.elapsed().saturating_sub(not_starting);
                        self.pool.count_start(start, took);
                    })
                }
                Err(error) => {
                    self.pool.finish_start(self.slot, None);
                    Err(error)
                }
            };
            match outcome {
                Err(error) if error.kind == ErrorKind::Unbegun && retries.next().is_some() => {
                    self.lose(&format!("{error}"));
                }
                outcome => break outcome,
            }
        };
        drop(grant);
        self.pool
            .tally(&request.id, arrived, outcome.as_ref().map(|it| &it.0));
        self.last_used = Instant::now();
        // Before the reply, so that a caller's next request finds this slot free.
        drop((request.event, request.stream, request.call));
        request
            .permit
            .iter_mut()
            .for_each(|it| it.set_counted(false));
        let claim = outcome.as_ref().ok().and_then(|(_, it)| it.claim());
        let reservation = outcome.as_ref().ok().and_then(|(_, it)| it.reservation());
        let reservation = reservation.map(Arc::downgrade).unwrap_or_default();
        self.pool
            .release(self.slot, request.caller_id.clone(), reservation.clone());
        let (answer, answered) = match outcome {
            Ok(answered) => answered,
            Err(error) => {
                phases::finish();
                let _ = reply.send(Err(error));
                return occupant;
            }
        };
        let start = answer.origin.start;
        let _ = reply.send(Ok(answer));
        let finished = Finished {
            caller: request.caller_id,
            permit: request.permit,
            reservation,
            claim,
        };
        let settled = self.settle(answered, finished).await;
        if start != Start::Warm {
            // Only now, so that refilling the pool does not slow the request that drew on it.
            self.pool.budget().attention.notify_one();
        }
        match settled {
            Ok(Some(warm)) if warm.is_bloated() => end(SlotInstance::Warm(warm)).await,
            Ok(Some(warm)) => {
                if self.pool.budget().has_waiters() {
                    self.rest(&warm);
                }
                SlotInstance::Warm(warm)
            }
            Ok(None) => SlotInstance::None,
            Err(error) => self.lose(&format!("{error}")),
        }
    }

    /// Counts a request's time by the guest's report, within the time that the host saw pass.
    async fn run_and_count(
        &mut self,
        warm: Warm,
        request: &mut Request,
        start: Start,
    ) -> Result<(Answer, Answered)> {
        let lineage = warm.reservation.lineage().unwrap_or_default();
        let (began, waited_before) = (Instant::now(), lineage.waited_itself());
        let outcome = warm.invoke(request, start).await;
        let reported = match &outcome {
            Ok((answer, _)) => answer.duration,
            Err(error) if error.kind == ErrorKind::Unbegun => return outcome,
            Err(_) => Duration::MAX,
        };
        let waited = lineage.waited_itself().saturating_sub(waited_before);
        let used = reported.min(began.elapsed()).saturating_sub(waited);
        (self.pool.shared.usage).count(&self.pool.deployment.workload, 1, used);
        outcome
    }

    /// Returns the slot's instance, made ready for `request`, or else a new instance. If there is
    /// no memory to run the slot's instance, it stays in `occupant`.
    async fn instance_for(
        &mut self,
        request: &Request,
        grant: &mut Grant,
        occupant: &mut SlotInstance,
    ) -> Result<(Warm, Start)> {
        if let Some((warm, start)) = self.make_runnable(occupant, grant).await? {
            match warm.clear_for(request).await {
                Ok(warm) => return Ok((warm, start)),
                Err(error) => drop(self.lose(&format!("{error}"))),
            }
        }
        self.pool.new_instance(grant).await
    }

    /// Takes the slot's instance, awake and with memory reserved to run. `None` if the slot is
    /// empty or waking fails.
    async fn make_runnable(
        &mut self,
        occupant: &mut SlotInstance,
        grant: &mut Grant,
    ) -> Result<Option<(Warm, Start)>, NoRoom> {
        let reservation = match occupant {
            SlotInstance::None => return Ok(None),
            SlotInstance::Warm(warm) => {
                grant.move_to(&warm.reservation);
                warm.reservation.unmark_freeing();
                warm.reservation.clone()
            }
            SlotInstance::Deduplicated(idle) => {
                let reservation = grant.for_new_guest();
                reservation.grow_to(idle.waking_bytes()).await?;
                reservation
            }
        };
        Ok(match std::mem::replace(occupant, SlotInstance::None) {
            SlotInstance::None => None,
            SlotInstance::Warm(warm) => Some((warm, Start::Warm)),
            SlotInstance::Deduplicated(idle) => match idle.wake(reservation).await {
                Ok(warm) => Some((warm, Start::Wake)),
                Err(error) => {
                    self.lose(&format!("{error}"));
                    None
                }
            },
        })
    }

    fn lose(&self, reason: &str) -> SlotInstance {
        let function = self.pool.deployment.workload.name();
        tracing::warn!(%function, "dropping an instance: {reason}");
        self.pool.count_need();
        self.pool.budget().attention.notify_one();
        SlotInstance::None
    }
}

async fn end(occupant: SlotInstance) -> SlotInstance {
    if let SlotInstance::Warm(warm) = occupant {
        warm.end().await;
    }
    SlotInstance::None
}
