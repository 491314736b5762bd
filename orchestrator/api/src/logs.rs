//! Streams a function's or a workflow's log: the kept lines and, with `follow`, new lines.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use fcfaas_control::log_files::{LogFilter, LogOwner};
use fcfaas_engine::logs::{LogLine, LogReader};
use fcfaas_model::catalog::Target;
use fcfaas_model::{Context as _, Result};
use fcfaas_vmm::background::blocking;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::time::sleep;

use super::extract::{Caller, Parameters};
use super::wire::JSON_LINES;
use super::{Context, Reply};

/// The pause between a follower's batches, so that following a flood takes little CPU time.
const FOLLOWING_PERIOD: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
pub(super) struct Following {
    #[serde(default)]
    follow: bool,
}

pub(super) type LogQuery = (Parameters<Following>, Parameters<LogFilter>);

pub(super) async fn of_function(
    context: Context,
    caller: Caller,
    Target { name, .. }: Target,
    query: LogQuery,
) -> Reply<Response> {
    context.registry.function(&name)?;
    stream_log(context, caller, LogOwner::Function(&name), query).await
}

/// Writes one JSON object per line.
pub(super) async fn stream_log(
    context: Context,
    caller: Caller,
    owner: LogOwner<'_>,
    (Parameters(Following { follow }), Parameters(filter)): LogQuery,
) -> Reply<Response> {
    let (mut history, reader) = context
        .log_files
        .read(owner)
        .await
        .context("the log has gone")?;
    if filter == LogFilter::default() {
        history.keep_recent();
    }
    let in_files = stream::try_unfold((history, filter.clone()), |(mut history, filter)| {
        blocking(move || {
            let lines = history.next_batch(&filter);
            Ok(lines.map(|it| (LogLine::encode_all(&it), (history, filter))))
        })
    });
    let in_memory = stream::try_unfold((reader, filter, true), move |state| {
        next_lines(state, follow)
    });
    let batches = in_files.chain(in_memory.take_until(context.stopping.cancelled_owned()));
    let batches = batches.take_while(move |_| std::future::ready(caller.is_still_admitted()));
    Ok(([("content-type", JSON_LINES)], Body::from_stream(batches)).into_response())
}

/// A reader, its filter, and whether it has yet to be read.
type Position = (LogReader, LogFilter, bool);

async fn next_lines(
    (mut reader, filter, is_first): Position,
    follow: bool,
) -> Result<Option<(String, Position)>> {
    if !is_first {
        if !(follow && reader.has_more().await) {
            return Ok(None);
        }
        sleep(FOLLOWING_PERIOD).await;
    }
    blocking(move || {
        let mut lines = reader.take();
        lines.retain(|line| filter.admits(line));
        Ok(Some((LogLine::encode_all(&lines), (reader, filter, false))))
    })
    .await
}
