//! Lambda's InvokeWithResponseStream, in AWS's event stream encoding.

use std::io;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_engine::answer::Answer;
use fcfaas_engine::nesting::Nesting;
use fcfaas_model::Result;
use fcfaas_model::catalog::Target;
use fcfaas_model::error::summarise_error;
use futures_util::stream::{self, StreamExt};
use serde_json::json;

use super::invoke::{Kind, dry_run, origin_headers, read_request};
use super::without_nulls;
use crate::error::ApiError;
use crate::extract::Incoming;
use crate::stream::{Part, Started, start};
use crate::{Context, Reply};

pub(super) async fn invoke(
    context: Context,
    target: Result<Target, ApiError>,
    nesting: Nesting,
    headers: HeaderMap,
    body: Incoming,
) -> Reply<Response> {
    let (kind, request) = read_request(&nesting, &headers, body).await?;
    let (target, id) = (target?, request.id.clone());
    match kind {
        Kind::RequestResponse => {}
        Kind::DryRun => return dry_run(&context, &target, id),
        Kind::Event => {
            return Err(ApiError::invalid_parameter(
                "an Event has no response to stream",
            ));
        }
    }
    let (origin, parts) = match start(context.daemon, target, request).await? {
        Started::Streaming { origin, parts, .. } => (origin, parts),
        Started::Whole(mut answer) => {
            let result =
                (!answer.failed).then(|| Part::Data(std::mem::take(&mut answer.payload).into()));
            let origin = answer.origin.clone();
            let parts = result.into_iter().chain([Part::End(Ok(answer))]);
            (origin, stream::iter(parts).boxed())
        }
    };
    let messages = parts.map(|part| match part {
        Part::Data(data) => message("PayloadChunk", "application/octet-stream", data),
        Part::End(answer) => message(
            "InvokeComplete",
            "application/json",
            completion(answer).into(),
        ),
    });
    let content_type = [("content-type", "application/vnd.amazon.eventstream")];
    let body = Body::from_stream(messages);
    Ok((origin_headers(&id, &origin), content_type, body).into_response())
}

fn completion(answer: Result<Answer>) -> String {
    let (error, log_tail) = match answer {
        Ok(answer) => {
            let details = || String::from_utf8_lossy(&answer.payload).into_owned();
            let error = answer
                .failed
                .then(|| (summarise_error(&answer.payload).0, details()));
            (error, answer.log_tail)
        }
        Err(error) => (
            Some(("ServiceException".to_owned(), format!("{error:#}"))),
            None,
        ),
    };
    let ((code, details), log) = (error.unzip(), log_tail.map(|tail| BASE64.encode(tail)));
    without_nulls(json!({"ErrorCode": code, "ErrorDetails": details, "LogResult": log})).to_string()
}

fn message(
    event_type: &'static str,
    content_type: &'static str,
    payload: Bytes,
) -> io::Result<Vec<u8>> {
    let headers = [
        (":event-type", event_type),
        (":content-type", content_type),
        (":message-type", "event"),
    ];
    let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
    let (message, mut encoded) = (Message::new_from_parts(headers.into(), payload), Vec::new());
    write_message_to(&message, &mut encoded).map_err(io::Error::other)?;
    Ok(encoded)
}
