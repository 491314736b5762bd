//! Fires each tick of one schedule once, whichever hosts run or crash.
//!
//! A host *claims* a tick in the schedule's record, by a write that fails if another host was
//! first. It stores the event or the execution, and then clears the claim. A claim whose host is
//! lost is taken over. The tick is then not stored twice: an execution has the claim's id as its
//! name, and an event does not run, and so can be found, until its claim is cleared.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_control::Control;
use fcfaas_control::catalog::Following;
use fcfaas_control::executions::StartRequest;
use fcfaas_control::membership::Seat;
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Firing, Name, ScheduleRecord, new_id, new_trace_id};
use fcfaas_model::error::{NotFound, Outdated, Rejected, Retry};
use fcfaas_model::{Error, ErrorKind, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{payload, progress};

/// The wall clock may jump, so no sleep is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// A host waits a second for each host that is before it in line, up to this many.
const MAX_RANK: usize = 10;
/// How often a dead letter is tried before it is only logged, since later ticks wait for it.
const DEAD_LETTER_ATTEMPTS: u32 = 8;

#[derive(Debug, Clone, Default)]
pub struct Status {
    pub fired: u64,
    /// A run of ticks that were all too old counts as one.
    pub missed: u64,
    /// Why the last tick that this host tried did not reach its target.
    problem: Option<String>,
    /// Why this host could not take its last step, such as a claim.
    stoppage: Option<String>,
}

impl Status {
    pub fn problem(&self) -> Option<&String> {
        self.stoppage.as_ref().or(self.problem.as_ref())
    }
}

pub type Statuses = Arc<Mutex<BTreeMap<Name, Status>>>;

/// This host's attempts at the present claim.
#[derive(Default)]
struct Attempts {
    claim: String,
    /// Set while no host can have tried to store the tick.
    is_untried: bool,
    failures: u32,
    /// Set once the tick has been given up, with the attempts at its dead letter.
    given_up: Option<(Error, u32)>,
    is_settled: bool,
}

enum Step {
    Claim(Firing),
    /// The claim, with this host's session in place of a lost one's.
    TakeOver(Firing),
    Finish(Firing),
    /// Removes a schedule that has no further tick, and was to delete itself.
    Delete,
}

pub struct Ticker {
    control: Arc<Control>,
    statuses: Statuses,
    key: Name,
    attempts: Attempts,
    /// Shared by the tenant's schedules.
    turns: Arc<Semaphore>,
    /// Held from a tick's claim until it is cleared, or has to wait.
    turn: Option<OwnedSemaphorePermit>,
}

fn back_off(failures: u32) -> Duration {
    (RECHECK * (1 << failures.min(16)) / 2).min(LONGEST_BACK_OFF)
}

impl Ticker {
    pub fn new(
        control: Arc<Control>,
        statuses: Statuses,
        turns: Arc<Semaphore>,
        key: Name,
    ) -> Self {
        Self {
            turn: None,
            turns,
            control,
            statuses,
            key,
            attempts: Attempts::default(),
        }
    }

    pub async fn run(
        mut self,
        mut following: Following<ScheduleRecord>,
        stopping: CancellationToken,
    ) {
        let mut failures = 0;
        while !stopping.is_cancelled() && following.has_changed().is_ok() {
            let record = following.borrow_and_update().clone();
            let step = self.next_step(&record);
            if step.is_ok() && self.turn.is_none() {
                let turn = stopping.run_until_cancelled(self.turns.clone().acquire_owned());
                self.turn = turn.await.and_then(Result::ok);
                // The record may have changed meanwhile.
                continue;
            }
            let outcome = match step {
                Ok(step) => self.take(step, &record).await,
                Err(wait) => Ok(wait),
            };
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            let stoppage = outcome.as_ref().err().map(Error::to_string);
            if stoppage.is_some() || self.statuses.lock().contains_key(&self.key) {
                self.update(|it| it.stoppage = stoppage);
            }
            let pause = outcome.unwrap_or_else(|_| back_off(failures).min(LONGEST_SLEEP));
            if !pause.is_zero() || following.borrow().firing.is_none() {
                self.turn = None;
            }
            let change = tokio::time::timeout(pause, following.changed());
            stopping.run_until_cancelled(change).await;
        }
        self.statuses.lock().remove(&self.key);
    }

    /// What this host should do about the schedule now, or else how long it should wait.
    fn next_step(&self, record: &ScheduleRecord) -> Result<Step, Duration> {
        let (membership, now) = (&self.control.membership, Timestamp::now());
        let seat = || membership.seat(&self.key).ok_or(RECHECK);
        if let Some(firing) = record.firing.clone() {
            let Seat { session, .. } = seat()?;
            return match &firing.session {
                own if *own == session => Ok(Step::Finish(firing)),
                Some(other) if membership.is_member(other) => Err(RECHECK),
                _ => Ok(Step::TakeOver(Firing { session, ..firing })),
            };
        }
        let tick = match progress::next_tick(record, now) {
            _ if !record.is_enabled => return Err(Duration::MAX),
            None if record.deletes_itself => return seat().map(|_| Step::Delete),
            None => return Err(LONGEST_SLEEP * 360),
            Some(tick) => tick,
        };
        let early = tick.duration_since(now) + progress::delay(record);
        if early.is_positive() {
            return Err(early.unsigned_abs().min(LONGEST_SLEEP));
        }
        let Seat { session, rank, .. } = seat()?;
        let in_line = Duration::from_secs(rank.min(MAX_RANK) as u64);
        match in_line.checked_sub(early.unsigned_abs()) {
            Some(wait) => Err(wait),
            None => Ok(Step::Claim(Firing {
                id: new_id(),
                target: record.target.clone(),
                tick,
                session,
            })),
        }
    }

    /// Returns how long to wait before the next step.
    async fn take(&mut self, step: Step, record: &Arc<ScheduleRecord>) -> Result<Duration> {
        let mut next = ScheduleRecord::clone(record);
        match step {
            Step::Finish(firing) => return self.finish(record, &firing).await,
            Step::Delete => return self.replace(record, None).await,
            Step::TakeOver(firing) => {
                (self.attempts, next.firing) = (Attempts::default(), Some(firing))
            }
            Step::Claim(firing) => {
                self.attempts = Attempts {
                    claim: firing.id.clone(),
                    is_untried: true,
                    ..Attempts::default()
                };
                progress::pass(&mut next, firing.tick, Timestamp::now());
                next.firing = Some(firing);
            }
        }
        self.replace(record, Some(next)).await
    }

    /// Hands over a tick that this host has claimed, and clears the claim.
    async fn finish(&mut self, record: &Arc<ScheduleRecord>, firing: &Firing) -> Result<Duration> {
        if self.attempts.claim != firing.id {
            self.attempts = Attempts {
                claim: firing.id.clone(),
                ..Attempts::default()
            };
        }
        if !self.attempts.is_settled {
            if let Some(pause) = self.attempt(record, firing).await? {
                return Ok(pause);
            }
            self.attempts.is_settled = true;
        }
        let cleared = ScheduleRecord {
            firing: None,
            ..ScheduleRecord::clone(record)
        };
        self.replace(record, Some(cleared)).await
    }

    /// Tries the target, or else the dead-letter queue. Returns the wait before the next attempt.
    async fn attempt(
        &mut self,
        record: &ScheduleRecord,
        firing: &Firing,
    ) -> Result<Option<Duration>> {
        if self.attempts.given_up.is_none() {
            let is_untried = std::mem::take(&mut self.attempts.is_untried);
            let is_too_old =
                firing.tick.max(record.timed) < progress::oldest_allowed(record, Timestamp::now());
            let outcome = match is_untried || !self.is_stored(firing).await? {
                true if is_too_old => Err(Rejected::because("it passed its maximum age").into()),
                true => self.hand_over(record, firing).await,
                false => Ok(()),
            };
            let Err(error) = outcome else {
                self.update(|it| (it.fired, it.problem) = (it.fired + 1, None));
                return Ok(None);
            };
            self.update(|it| it.problem = Some(error.to_string()));
            // After an outage the tick may have been stored after all, so the next attempt looks.
            let has_retries = self.attempts.failures < firing.target.retries || error.is_outage();
            if has_retries && error.kind.retry() != Retry::Never {
                self.attempts.failures += 1;
                return Ok(Some(back_off(self.attempts.failures)));
            }
            self.update(|it| it.missed += 1);
            tracing::warn!(
                schedule = record.arn(),
                "the tick of {:.0} is missed: {error}",
                firing.tick
            );
            self.attempts.given_up = Some((error, 0));
        }
        // A queue that hangs must not hold up the tenant's other schedules.
        self.turn = None;
        Ok(self.send_dead_letter(record, firing).await)
    }

    async fn is_stored(&self, firing: &Firing) -> Result<bool> {
        // A workflow refuses a second execution of the same name by itself.
        Ok(!firing.target.is_workflow && self.control.events.has_tick(firing).await?)
    }

    async fn hand_over(&self, record: &ScheduleRecord, firing: &Firing) -> Result<()> {
        let input = payload::input(record, firing, self.attempts.failures + 1);
        let target = &firing.target.resolved;
        if !firing.target.is_workflow {
            let request = Request::new(firing.id.clone(), input);
            return self
                .control
                .events
                .accept_tick(&self.key, firing, request)
                .await;
        }
        let workflow = self.control.registry.workflow(&target.name)?;
        let found = (workflow.record).qualified(target.qualifier.as_deref(), fastrand::u32(..100));
        let (machine, qualifiers) =
            found.ok_or_else(|| NotFound(format!("there is no {}", firing.target.arn)))?;
        let order = StartRequest {
            name: firing.id.clone(),
            input,
            trace_id: Some(new_trace_id()),
            qualifiers,
            ..StartRequest::default()
        };
        match self.control.executions.accept(machine, order).await {
            Err(error) if error.kind != ErrorKind::NameInUse => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns the wait before the next attempt, if there is to be one.
    async fn send_dead_letter(
        &mut self,
        record: &ScheduleRecord,
        firing: &Firing,
    ) -> Option<Duration> {
        let (services, target) = (&self.control.services, &firing.target);
        let (queue, (cause, attempts)) = (
            target.dead_letters.as_ref()?,
            self.attempts.given_up.as_mut()?,
        );
        let letter = payload::dead_letter(record, firing, self.attempts.failures, cause);
        let send = async {
            let keys = services.keys_of(&self.key.tenant, Some(&target.role))?;
            services.aws.send(queue, &keys, letter).await
        };
        let error = send.await.err()?;
        *attempts += 1;
        if error.is_outage() && *attempts < DEAD_LETTER_ATTEMPTS {
            return Some(back_off(*attempts));
        }
        tracing::error!(
            schedule = record.arn(),
            "cannot send a missed tick to {queue}: {error}"
        );
        None
    }

    /// Stores `next` or removes the schedule, unless its record is no longer `seen`.
    async fn replace(
        &self,
        seen: &Arc<ScheduleRecord>,
        next: Option<ScheduleRecord>,
    ) -> Result<Duration> {
        let catalog = &self.control.catalogs.schedules;
        let stored = self.control.installer.revise(catalog, &self.key, |_| {
            let is_unchanged = catalog
                .get(&self.key)
                .is_some_and(|it| Arc::ptr_eq(&it, seen));
            Ok(is_unchanged.then(|| next.clone()).ok_or(Outdated)?)
        });
        match stored.await {
            Err(error) if error.kind != ErrorKind::Outdated => Err(error),
            _ => Ok(Duration::ZERO),
        }
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        change(self.statuses.lock().entry(self.key.clone()).or_default());
    }
}
