//! Streams a function's or a workflow's log: the kept lines and, with `follow`, new lines.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use fcfaas_engine::logs::{LogLine, LogReader};
use fcfaas_model::catalog::Target;
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::extract::{Caller, Parameters};
use super::wire::JSON_LINES;
use super::{Context, Reply};

#[derive(Deserialize)]
pub(super) struct LogParameters {
    #[serde(default)]
    follow: bool,
}

pub(super) async fn of_function(
    context: Context,
    caller: Caller,
    Target { name, .. }: Target,
    Parameters(parameters): Parameters<LogParameters>,
) -> Reply<Response> {
    let reader = context.registry.function(&name)?.log.reader();
    Ok(stream_log(context, caller, reader, &parameters))
}

/// Writes one JSON object per line.
pub(super) fn stream_log(
    context: Context,
    caller: Caller,
    mut reader: LogReader,
    parameters: &LogParameters,
) -> Response {
    let kept = stream::iter([reader.take()]);
    let later = stream::unfold(parameters.follow.then_some(reader), async |reader| {
        let mut reader: LogReader = reader?;
        Some((reader.next().await?, Some(reader)))
    });
    let later = later.take_while(move |_| std::future::ready(caller.is_still_admitted()));
    let batches = kept.chain(later.take_until(context.stopping.cancelled_owned()));
    let body =
        Body::from_stream(batches.map(|lines| Ok::<_, Infallible>(LogLine::encode_all(&lines))));
    ([("content-type", JSON_LINES)], body).into_response()
}
