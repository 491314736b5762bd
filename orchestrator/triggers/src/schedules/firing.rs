//! Fires each tick of one schedule once, whichever hosts run or crash.
//!
//! A host *claims* a tick in the schedule's record, by a write that fails if another host was
//! first. It stores the event or the execution, and then clears the claim. A claim whose host is
//! lost is taken over. The tick is then not stored twice: an execution has the claim's id as its
//! name, and an event does not run, and so can be found, until its claim is cleared.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use fcfaas_control::Control;
use fcfaas_control::catalog::Following;
use fcfaas_control::executions::StartRequest;
use fcfaas_control::membership::Seat;
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Firing, Name, ScheduleRecord, new_id, new_trace_id};
use fcfaas_model::error::{NotFound, Rejected, Retry};
use fcfaas_model::{Error, ErrorKind, Result};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::payload;
use super::ticks::Ticks;

/// The wall clock may jump, so no sleep is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// A host waits a second for each host that is before it in line, up to this many.
const MAX_RANK: usize = 10;
/// A tick that was claimed further in the future than this was claimed by a clock that was wrong.
const WRONG_CLOCK: SignedDuration = SignedDuration::from_hours(24);
/// How often a dead letter is tried before it is only logged, since later ticks wait for it.
const DEAD_LETTER_ATTEMPTS: u32 = 8;

#[derive(Debug, Clone, Default)]
pub struct Status {
    pub fired: u64,
    /// A run of ticks that were all too old counts as one.
    pub missed: u64,
    /// Why the last tick has not reached its target.
    pub problem: Option<String>,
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

pub struct Ticker {
    control: Arc<Control>,
    statuses: Statuses,
    key: Name,
    attempts: Attempts,
}

fn back_off(failures: u32) -> Duration {
    (RECHECK * (1 << failures.min(16)) / 2).min(LONGEST_BACK_OFF)
}

impl Ticker {
    pub fn new(control: Arc<Control>, statuses: Statuses, key: Name) -> Self {
        Self {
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
            let outcome = match &record.firing {
                Some(firing) => self.finish(&record, firing).await,
                None => self.claim(&record).await,
            };
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            let pause = outcome.unwrap_or_else(|error| {
                self.update(|it| it.problem = Some(error.to_string()));
                back_off(failures).min(LONGEST_SLEEP)
            });
            let change = tokio::time::timeout(pause, following.changed());
            stopping.run_until_cancelled(change).await;
        }
        self.statuses.lock().remove(&self.key);
    }

    /// Claims the next tick if it is due. Returns how long to wait before looking again.
    async fn claim(&mut self, record: &Arc<ScheduleRecord>) -> Result<Duration> {
        let (ticks, now) = (
            Ticks::parse(&record.timing, record.timed)?,
            Timestamp::now(),
        );
        if !record.is_enabled {
            return Ok(Duration::MAX);
        }
        if !ticks.is_once() && record.done_until.duration_since(now) > WRONG_CLOCK {
            tracing::warn!(
                schedule = record.arn(),
                "the clock has gone back by over a day; going on from now"
            );
            return self
                .edit_if_unchanged(record, |it| {
                    Some(ScheduleRecord {
                        done_until: now,
                        ..it
                    })
                })
                .await;
        }
        let Some(tick) = ticks.after(record.done_until) else {
            return match record.deletes_itself {
                true => self.edit_if_unchanged(record, |_| None).await,
                false => Ok(LONGEST_SLEEP * 360),
            };
        };
        let early = tick.duration_since(now) + self.offset(record);
        if early.is_positive() {
            return Ok(early.unsigned_abs().min(LONGEST_SLEEP));
        }
        let Some(Seat { session, rank, .. }) = self.control.membership.seat(&self.key) else {
            return Ok(RECHECK);
        };
        let own_turn =
            (RECHECK * rank.min(MAX_RANK).try_into()?).saturating_sub(early.unsigned_abs());
        if !own_turn.is_zero() {
            return Ok(own_turn);
        }
        let firing = Firing {
            id: new_id(),
            target: record.target.clone(),
            tick,
            session,
        };
        self.attempts = Attempts {
            claim: firing.id.clone(),
            is_untried: true,
            ..Attempts::default()
        };
        // If this tick is too old to fire, it stands for all that are.
        let done_until = tick.max(self.oldest_allowed(record, now));
        let firing = Some(firing);
        self.edit_if_unchanged(record, |it| {
            Some(ScheduleRecord {
                done_until,
                firing: firing.clone(),
                ..it
            })
        })
        .await
    }

    /// Takes a claim one step further. Returns how long to wait before the next step.
    async fn finish(&mut self, record: &Arc<ScheduleRecord>, firing: &Firing) -> Result<Duration> {
        let membership = &self.control.membership;
        let Some(Seat { session, .. }) = membership.seat(&self.key) else {
            return Ok(RECHECK);
        };
        if firing.session != session {
            if firing.session.iter().any(|it| membership.is_member(it)) {
                return Ok(RECHECK);
            }
            self.attempts = Attempts::default();
            let firing = Some(Firing {
                session,
                ..firing.clone()
            });
            return self
                .edit_if_unchanged(record, |it| {
                    Some(ScheduleRecord {
                        firing: firing.clone(),
                        ..it
                    })
                })
                .await;
        }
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
        self.edit_if_unchanged(record, |it| Some(ScheduleRecord { firing: None, ..it }))
            .await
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
                firing.tick.max(record.timed) < self.oldest_allowed(record, Timestamp::now());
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
        Ok(self.send_dead_letter(record, firing).await)
    }

    async fn is_stored(&self, firing: &Firing) -> Result<bool> {
        // A workflow refuses a second execution of the same name by itself.
        Ok(!firing.target.is_workflow && self.control.events.has_tick(firing).await?)
    }

    async fn hand_over(&self, record: &ScheduleRecord, firing: &Firing) -> Result<()> {
        let input = payload::input(record, firing, self.attempts.failures + 1);
        let (target, trace_id) = (&firing.target.resolved, Some(new_trace_id()));
        if !firing.target.is_workflow {
            let request = Request {
                trace_id,
                ..Request::new(firing.id.clone(), input)
            };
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
            trace_id,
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

    /// The schedule's own part of its flexible window.
    fn offset(&self, record: &ScheduleRecord) -> SignedDuration {
        let mut hasher = DefaultHasher::new();
        self.key.hash(&mut hasher);
        let window = u64::from(record.window_minutes.unwrap_or(0)) * 60;
        SignedDuration::from_secs(
            hasher
                .finish()
                .checked_rem(window)
                .unwrap_or(0)
                .cast_signed(),
        )
    }

    fn oldest_allowed(&self, record: &ScheduleRecord, now: Timestamp) -> Timestamp {
        let age = SignedDuration::from_secs(record.target.max_age_seconds.into());
        now.checked_sub(age + self.offset(record))
            .unwrap_or(Timestamp::MIN)
    }

    /// Stores what `edit` makes of the record, unless that is no longer `seen`.
    async fn edit_if_unchanged(
        &self,
        seen: &Arc<ScheduleRecord>,
        edit: impl Fn(ScheduleRecord) -> Option<ScheduleRecord>,
    ) -> Result<Duration> {
        let catalog = &self.control.catalogs.schedules;
        let stored = self.control.installer.revise(catalog, &self.key, |old| {
            let is_unchanged = catalog
                .get(&self.key)
                .is_some_and(|it| Arc::ptr_eq(&it, seen));
            let old = old.filter(|_| is_unchanged);
            Ok(edit(old.ok_or(fcfaas_model::error::Outdated)?))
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
