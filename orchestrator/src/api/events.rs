//! fcfaas's own routes for asynchronous events that are waiting, running or failed.

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use fcfaas_control::events::EventRecord;
use fcfaas_model::Result;
use fcfaas_model::catalog::Target;
use futures_util::{StreamExt, stream};

use super::wire::{Counted, EventInfo, EventState, JSON_LINES};
use super::{Context, Reply, run_detached};

/// Streams one JSON object per line, reading each event from disk as the client takes it.
pub(super) async fn list(
    Context { daemon, .. }: Context,
    Target { name, .. }: Target,
) -> Reply<Response> {
    daemon.registry.function(&name)?;
    let lines = stream::iter(daemon.events.keys(&name)).then(move |(key, is_running)| {
        let (daemon, name) = (daemon.clone(), name.clone());
        async move {
            let record = daemon.events.read(&name, &key).await?;
            record.map_or(Ok(String::new()), |record| line(record, is_running))
        }
    });
    Ok(([("content-type", JSON_LINES)], Body::from_stream(lines)).into_response())
}

fn line(record: EventRecord, is_running: bool) -> Result<String> {
    let info = EventInfo {
        state: match (is_running, record.due) {
            (_, None) => EventState::Failed,
            (true, _) => EventState::Running,
            (false, _) => EventState::Waiting,
        },
        request_id: record.request_id,
        qualifier: record.qualifier,
        received: record.received,
        attempts: record.attempts,
        next_attempt: record.due.filter(|_| !is_running),
        error: record.last_error,
        event: record.event,
    };
    Ok(serde_json::to_string(&info)? + "\n")
}

pub(super) async fn retry(
    Context { daemon, .. }: Context,
    Target { name, .. }: Target,
) -> Reply<Json<Counted>> {
    daemon.registry.function(&name)?;
    let count = run_detached(async move { daemon.events.retry_failed(&name).await }).await?;
    Ok(Json(Counted { count }))
}

pub(super) async fn discard<const ONLY_FAILED: bool>(
    Context { daemon, .. }: Context,
    Target { name, .. }: Target,
) -> Reply<Json<Counted>> {
    daemon.registry.function(&name)?;
    let count = daemon.events.discard(&name, ONLY_FAILED).await?;
    Ok(Json(Counted { count }))
}
