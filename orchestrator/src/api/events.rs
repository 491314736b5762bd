//! Our routes for the events that have yet to succeed.

use anyhow::Result;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::error::ApiError;
use super::wire::{Counted, EventInfo, EventState, JSON_LINES};
use super::{Context, despite_hang_up};
use crate::catalog::Target;
use crate::events::EventRecord;

/// One JSON object on each line, read from the disk as the client takes them.
pub(super) async fn list(
    State(Context { service, .. }): State<Context>,
    Target { name, .. }: Target,
) -> Result<Response, ApiError> {
    service.function(&name)?;
    let lines = stream::iter(service.event_keys(&name)).then(move |(key, is_running)| {
        let service = service.clone();
        async move {
            let record = service.read_event(&key).await?;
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
    State(Context { service, .. }): State<Context>,
    Target { name, .. }: Target,
) -> Result<Json<Counted>, ApiError> {
    service.function(&name)?;
    let count = despite_hang_up(async move { service.retry_failed_events(&name).await }).await?;
    Ok(Json(Counted { count }))
}

pub(super) async fn discard(
    State(Context { service, .. }): State<Context>,
    Target { name, .. }: Target,
) -> Result<Json<Counted>, ApiError> {
    service.function(&name)?;
    let count = service.discard_failed_events(&name).await?;
    Ok(Json(Counted { count }))
}
