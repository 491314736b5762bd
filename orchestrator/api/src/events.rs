//! fcfaas's own routes for asynchronous events that are waiting, running or failed.

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use fcfaas_control::events::{EventRecord, Treatment};
use fcfaas_model::Result;
use fcfaas_model::catalog::Target;
use futures_util::{StreamExt, stream};

use super::wire::{Counted, EventInfo, EventState, JSON_LINES};
use super::{Context, Reply, run_detached};

/// Streams one JSON object per line, reading each event as the client takes it.
pub(super) async fn list(
    Context { daemon, .. }: Context,
    Target { name, .. }: Target,
) -> Reply<Response> {
    daemon.registry.function(&name)?;
    let lines = stream::iter(daemon.events.list(&name).await?).then(move |(key, is_running)| {
        let (daemon, name) = (daemon.clone(), name.clone());
        async move {
            let record = daemon.events.find(&name, key).await?;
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

pub(super) async fn retry(context: Context, target: Target) -> Reply<Json<Counted>> {
    treat(context, target, Treatment::RetryFailed).await
}

pub(super) async fn discard_failed(context: Context, target: Target) -> Reply<Json<Counted>> {
    treat(context, target, Treatment::DiscardFailed).await
}

pub(super) async fn discard_all(context: Context, target: Target) -> Reply<Json<Counted>> {
    treat(context, target, Treatment::DiscardAll).await
}

async fn treat(
    context: Context,
    Target { name, .. }: Target,
    how: Treatment,
) -> Reply<Json<Counted>> {
    context.registry.function(&name)?;
    let count = run_detached(async move { context.events.treat(&name, how).await }).await?;
    Ok(Json(Counted { count }))
}
