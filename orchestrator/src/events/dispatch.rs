//! Runs events as they fall due.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{EventRecord, remove, write};
use crate::catalog::{Name, Target};
use crate::guest::summarise_error;
use crate::instance::{Lost, Request};
use crate::refusal::NotFound;
use crate::service::{Entry, Service};
use crate::text::brief;

/// The wall clock may jump, so no sleep is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// How long an event waits after the disk has failed it.
const DISK_BACK_OFF: Duration = Duration::from_secs(30);

/// Runs until `stopping`, and then waits for the attempts under way.
pub async fn dispatch(service: Arc<Service>, stopping: CancellationToken) {
    let attempts = TaskTracker::new();
    while !stopping.is_cancelled() {
        let (started, sleep) = start_due(&service);
        for (function, key) in started {
            attempts.spawn(attempt(service.clone(), function, key));
        }
        let attention = tokio::time::timeout(sleep, service.events.attention.notified());
        stopping.run_until_cancelled(attention).await;
    }
    attempts.close();
    attempts.wait().await;
}

/// Gives the events to run now, and the time until the next.
fn start_due(service: &Service) -> (Vec<(Name, String)>, Duration) {
    let (now, mut started, mut sleep) = (Timestamp::now(), Vec::new(), LONGEST_SLEEP);
    service
        .events
        .schedules
        .lock()
        .retain(|function, schedule| {
            // No more than can run at once, so that events never fill the queue of requests.
            let reserved = service
                .function(function)
                .ok()
                .and_then(|it| it.record.reserved_concurrency);
            let limit = reserved.map_or(usize::MAX, |it| it.max(1) as usize);
            let limit = limit.min(service.config.max_instances.get());
            while let Some(key) = schedule.start(now, limit) {
                started.push((function.clone(), key));
            }
            if let Some(due) = schedule.next_start(limit) {
                sleep = sleep.min(due.duration_since(now).unsigned_abs());
            }
            schedule.bytes() > 0
        });
    (started, sleep)
}

async fn attempt(service: Arc<Service>, function: Name, key: String) {
    let next = run_and_record(&service, &function, &key)
        .await
        .unwrap_or_else(|error| {
            tracing::error!(%function, "an event is held up: {error:#}");
            Some(Timestamp::now().checked_add(DISK_BACK_OFF).ok())
        });
    let events = &service.events;
    let is_wanted = events.with(&function, |schedule| schedule.end(&key, next));
    events.attention.notify_one();
    if !is_wanted {
        // Its function was deleted meanwhile, and the attempt may have written it again.
        let _ = remove(&service.workshop, vec![key]).await;
    }
}

/// `None` if the event has gone; else when it is due, which is never if it has failed.
async fn run_and_record(
    service: &Arc<Service>,
    function: &Name,
    key: &str,
) -> Result<Option<Option<Timestamp>>> {
    let Some(mut record) = service.read_event(key).await? else {
        return Ok(None);
    };
    let entry = service.function(function).ok();
    let is_done = match entry.filter(|entry| entry.record.id == record.function_id) {
        Some(entry) => run(service, &entry, &mut record).await,
        // A function whose record is damaged has no entry, but its events are kept.
        None if service.is_recorded(function).await? && service.function(function).is_err() => {
            record.give_up("its function could not be read");
            false
        }
        None => true,
    };
    if is_done {
        remove(&service.workshop, vec![key.to_owned()]).await?;
        return Ok(None);
    }
    let due = record.due;
    if due.is_none() {
        tracing::warn!(%function,
            request_id = record.request_id,
            "an event has failed for good"
        );
    }
    write(&service.workshop, key.to_owned(), record).await?;
    Ok(Some(due))
}

/// Whether it succeeded. If not, `record` says what comes next.
async fn run(service: &Arc<Service>, entry: &Entry, record: &mut EventRecord) -> bool {
    let target = Target {
        name: record.function.clone(),
        qualifier: record.qualifier.clone(),
    };
    let config = entry.record.event_configs.get(target.qualifier_or_latest());
    let config = config.copied().unwrap_or_default();
    if record.is_too_old(&config, Timestamp::now()) {
        record.give_up("it passed its maximum age");
        return false;
    }
    if entry.record.reserved_concurrency == Some(0) {
        record.give_up("the function's reserved concurrency is 0");
        return false;
    }
    let request = Request {
        id: record.request_id.clone(),
        event: record.event.clone().into(),
        tenant: record.tenant_id.clone(),
        trace_id: record.trace_id.clone(),
        depth: record.depth,
        ..Request::default()
    };
    match service.invoke(&target, request).await {
        Ok(answer) if answer.failed => {
            let (kind, message) = summarise_error(&answer.payload);
            let error = brief(&format!("{kind}: {message}"));
            record.count_failure(error, &config, service.config.event_retry, Timestamp::now());
        }
        Ok(_) => return true,
        Err(error) if error.is::<NotFound>() => {
            record.give_up("its version or alias has been deleted")
        }
        Err(error) if error.is::<Lost>() => {
            let error = brief(&format!("{error:#}"));
            record.count_failure(error, &config, service.config.event_retry, Timestamp::now());
        }
        Err(error) => record.postpone(brief(&format!("{error:#}")), Timestamp::now()),
    }
    false
}
