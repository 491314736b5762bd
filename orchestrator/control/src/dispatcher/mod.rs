//! Runs events as they fall due.

mod delivery;

use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::answer::Answer;
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Name, Target};
use fcfaas_model::error::{Retry, Throttled, summarise_error};
use fcfaas_model::text::brief;
use fcfaas_model::{ErrorKind, Result};
use fcfaas_store::Table;
use jiff::Timestamp;
use tokio::sync::{AcquireError, OwnedRwLockReadGuard, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::Catalogs;
use crate::events::{Condition, EventRecord, Events};
use crate::invoker::Invoker;
use crate::peers::RETRY_PAUSE;
use crate::quotas::Demand;
use crate::records::Records;
use crate::registry::{FunctionEntry, Registry};
use crate::services::Services;

/// The wall clock may jump, so no sleep is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// How long an event waits after its record could not be read or removed.
const DISK_BACK_OFF: Duration = Duration::from_secs(30);
/// How long a function's events wait when it or its tenant is at a limit on concurrency.
const QUOTA_BACK_OFF: Duration = Duration::from_millis(100);

/// The fraction of the memory budget that events may take while they wait for instances.
const QUEUED_DIVISOR: u64 = 16;
/// Events up to this size are not counted, so that large ones do not hold them up.
const SMALL_KIB: u32 = 16;

/// How an attempt at an event ended.
enum Outcome {
    /// Nothing is left to do for the event.
    Finished,
    /// The function is done with the event. Holds its last answer, if it gave one.
    Ended(Condition, Option<Answer>),
    /// The record says when the next attempt is, if there is one.
    Unsuccessful,
    /// The event did not run, and its record is unchanged.
    HeldBack,
}

/// Counts one of a function's events as waiting for an instance, until it is dropped.
struct QueuePlace {
    events: Arc<Events>,
    function: Name,
    _memory: OwnedSemaphorePermit,
}

impl Drop for QueuePlace {
    fn drop(&mut self) {
        self.events
            .with(&self.function, |schedule| schedule.queued -= 1);
    }
}

pub struct Dispatcher {
    pub records: Records,
    pub registry: Arc<Registry>,
    pub events: Arc<Events>,
    pub invoker: Arc<Invoker>,
    pub catalogs: Arc<Catalogs>,
    pub services: Arc<Services>,
    /// The wait before an event's second attempt.
    pub retry_pause: Duration,
}

impl Dispatcher {
    /// Runs until `stopping`, and then waits for the attempts under way.
    pub async fn run(self: Arc<Self>, stopping: CancellationToken) {
        let attempts = TaskTracker::new();
        let room_kib = (self.invoker.budget.total_bytes / QUEUED_DIVISOR) >> 10;
        let room_kib = u32::try_from(room_kib).unwrap_or(u32::MAX);
        let room = Arc::new(Semaphore::new(room_kib as usize));
        while !stopping.is_cancelled() {
            let tenure = Arc::new(self.events.tenure().await);
            let (now, mut sleep) = (Timestamp::now(), LONGEST_SLEEP);
            while let Some((due, function)) = self.events.next_start() {
                if due > now {
                    sleep = sleep.min(due.duration_since(now).unsigned_abs());
                    break;
                }
                // Without a lease, another host may have taken over the events.
                if !self.events.peers.may_work() {
                    sleep = RETRY_PAUSE;
                    break;
                }
                if let Some(key) = self.start_one(&function, now) {
                    // An attempt holds its event twice: in the record, and in the request.
                    let bytes = 2 * self.events.with(&function, |it| it.size_of(&key));
                    let kib = u32::try_from(bytes >> 10).map_or(room_kib, |it| it.min(room_kib));
                    let memory =
                        (room.clone()).acquire_many_owned(kib * u32::from(kib > SMALL_KIB));
                    attempts.spawn(self.clone().attempt(function, key, memory, tenure.clone()));
                }
            }
            drop(tenure);
            let attention = tokio::time::timeout(sleep, self.events.attention.notified());
            stopping.run_until_cancelled(attention).await;
        }
        // The events that have not been read stay on disk for the next daemon.
        room.close();
        attempts.close();
        attempts.wait().await;
    }

    /// Marks the function's next event as running, unless a limit on concurrency would refuse it.
    fn start_one(&self, function: &Name, now: Timestamp) -> Option<String> {
        let entry = self.registry.function(function).ok();
        let reserved = entry.as_ref().and_then(|it| it.record.reserved_concurrency);
        let has_room = entry.filter(|_| reserved.is_none()).is_none_or(|entry| {
            let memory_mib = entry.record.latest.settings.memory_mb;
            let demand = Demand {
                memory_mib,
                reserved,
                is_event: true,
            };
            let quotas = &self.invoker.quotas;
            // An event that could never be admitted must still reach its maximum age.
            quotas.check_memory(&function.tenant, memory_mib).is_err()
                || quotas.has_room_here(function, demand)
        });
        self.events.with(function, |schedule| {
            schedule.limit = reserved.map(|it| it.max(1) as usize);
            schedule.held_until = now.checked_add(QUOTA_BACK_OFF).ok().filter(|_| !has_room);
            schedule.start(now)
        })
    }

    async fn attempt(
        self: Arc<Self>,
        function: Name,
        key: String,
        memory: impl Future<Output = Result<OwnedSemaphorePermit, AcquireError>>,
        tenure: Arc<OwnedRwLockReadGuard<CancellationToken>>,
    ) {
        let Ok(_memory) = memory.await else { return };
        let place = QueuePlace {
            events: self.events.clone(),
            function: function.clone(),
            _memory,
        };
        let outcome = self.run_and_record(&function, &key, place, &tenure).await;
        let next = outcome.unwrap_or_else(|error| {
            tracing::error!(%function, "an event is held up: {error}");
            Some(Timestamp::now().checked_add(DISK_BACK_OFF).ok())
        });
        let events = &self.events;
        let is_wanted = events.with(&function, |schedule| schedule.end(&key, next));
        if !is_wanted {
            // The event was discarded meanwhile, and the attempt may have stored the event again.
            let _ = self.events.remove(vec![key]).await;
        }
    }

    /// Returns `None` if the event is gone, `Some(None)` if it failed for good, or its due time.
    async fn run_and_record(
        &self,
        function: &Name,
        key: &str,
        place: QueuePlace,
        tenure: &CancellationToken,
    ) -> Result<Option<Option<Timestamp>>> {
        let Some(mut record) = self.events.read(function, key).await? else {
            return Ok(None);
        };
        if self.is_still_claimed(&record) {
            return Ok(Some(Timestamp::now().checked_add(RETRY_PAUSE).ok()));
        }
        let entry = self.registry.function(function).ok();
        let outcome = match entry.filter(|entry| entry.record.id == record.function_id) {
            Some(entry) if record.ending.is_some() => {
                self.deliver(&entry, &mut record, Some(place), tenure).await
            }
            Some(entry) => {
                let invoke = tenure.run_until_cancelled(self.invoke(&entry, &mut record, place));
                match invoke.await.unwrap_or(Outcome::HeldBack) {
                    Outcome::Ended(condition, answer) => {
                        (self.conclude(&entry, &mut record, condition, answer, tenure)).await
                    }
                    outcome => outcome,
                }
            }
            // A function whose record is damaged has no entry, but its events are kept.
            None if self.records.has(Table::Functions, function).await?
                && self.registry.function(function).is_err() =>
            {
                record.give_up("its function could not be read");
                Outcome::Unsuccessful
            }
            None => Outcome::Finished,
        };
        let due = record.due;
        match outcome {
            Outcome::Finished => {
                return self.records.remove(Table::Events, key).await.map(|()| None);
            }
            Outcome::HeldBack => {
                let until = Timestamp::now().checked_add(QUOTA_BACK_OFF).ok();
                self.events.with(function, |it| it.held_until = until);
                return Ok(Some(due));
            }
            Outcome::Unsuccessful | Outcome::Ended(..) => {}
        }
        if due.is_none() {
            tracing::warn!(%function,
                request_id = record.request_id,
                "an event has failed for good"
            );
        }
        self.events.record_attempt(key, record).await;
        Ok(Some(due))
    }

    /// Whether the event is of a tick that its schedule has yet to record as handed over.
    fn is_still_claimed(&self, record: &EventRecord) -> bool {
        let schedule = (record.schedule.as_ref()).and_then(|it| self.catalogs.schedules.get(it));
        schedule.is_some_and(|it| it.firing.iter().any(|it| it.id == record.request_id))
    }

    async fn invoke(
        &self,
        entry: &FunctionEntry,
        record: &mut EventRecord,
        place: QueuePlace,
    ) -> Outcome {
        let target = Target {
            name: record.function.clone(),
            qualifier: record.qualifier.clone(),
        };
        let config = entry.record.event_configs.get(target.qualifier_or_latest());
        let config = config.cloned().unwrap_or_default();
        if record.is_too_old(&config, Timestamp::now()) {
            record.give_up("it passed its maximum age");
            return Outcome::Ended(Condition::EventAgeExceeded, None);
        }
        if entry.record.reserved_concurrency == Some(0) {
            record.give_up("the function's reserved concurrency is 0");
            return Outcome::Ended(Condition::ZeroReservedConcurrency, None);
        }
        let request = Request {
            caller_id: record.tenant_id.clone(),
            trace_id: record.trace_id.clone(),
            depth: record.depth,
            is_event: true,
            queue_place: Some(Box::new(place)),
            ..Request::new(record.request_id.clone(), record.event.clone())
        };
        let mut last_answer = None;
        match self.invoker.invoke(&target, request).await {
            Ok(answer) if answer.failed => {
                let (kind, message) = summarise_error(&answer.payload);
                let error = brief(&format!("{kind}: {message}"));
                record.count_failure(error, &config, self.retry_pause, Timestamp::now());
                last_answer = Some(answer);
            }
            Ok(answer) => return Outcome::Ended(Condition::Success, Some(answer)),
            // Other hosts' events may be using the whole reservation, and will be for long.
            Err(error) if error.kind == ErrorKind::Throttled(Throttled::AtReservedConcurrency) => {
                return Outcome::HeldBack;
            }
            Err(error) if error.kind == ErrorKind::NotFound => {
                record.give_up("its version or alias has been deleted")
            }
            Err(error) => {
                let (reason, now) = (brief(&error.to_string()), Timestamp::now());
                match error.kind.retry() {
                    Retry::Never => record.give_up(&reason),
                    Retry::MayHaveRun => {
                        record.count_failure(reason, &config, self.retry_pause, now)
                    }
                    Retry::WhenThereIsRoom | Retry::NotBegun => record.postpone(reason, now),
                }
            }
        }
        match record.due {
            Some(_) => Outcome::Unsuccessful,
            None => Outcome::Ended(Condition::RetriesExhausted, last_answer),
        }
    }
}
