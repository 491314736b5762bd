//! Lambda's InvokeWithResponseStream, in AWS's event stream encoding.

use std::convert::Infallible;

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures_util::stream::{self, StreamExt};
use serde_json::json;

use super::invoke::{Kind, dry_run, origin_headers, read_request};
use super::without_nulls;
use crate::api::Context;
use crate::api::error::ApiError;
use crate::api::stream::{Part, Started, start};
use crate::catalog::Target;
use crate::guest::summarise_error;
use crate::instance::Answer;
use crate::uplink::Depth;

const STRING_HEADER: u8 = 7;
/// Two lengths and a checksum before the headers, and a checksum after the payload.
const FRAMING_BYTES: usize = 16;

pub(super) async fn invoke(
    State(context): State<Context>,
    target: Result<Target, ApiError>,
    depth: Depth,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let (kind, request) = read_request(&context, depth, &headers, body).await?;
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
    let (origin, parts) = match start(context.service, target, request).await? {
        Started::Streaming { origin, parts, .. } => (origin, parts),
        Started::Whole(mut answer) => {
            let result =
                (!answer.failed).then(|| Part::Data(std::mem::take(&mut answer.payload).into()));
            let origin = answer.origin.clone();
            (
                origin,
                stream::iter(result.into_iter().chain([Part::End(Ok(answer))])).boxed(),
            )
        }
    };
    let messages = parts.map(|part| {
        Ok::<_, Infallible>(match part {
            Part::Data(data) => message("PayloadChunk", "application/octet-stream", &data),
            Part::End(answer) => message(
                "InvokeComplete",
                "application/json",
                completion(answer).as_bytes(),
            ),
        })
    });
    let content_type = [("content-type", "application/vnd.amazon.eventstream")];
    Ok((
        origin_headers(&id, &origin),
        content_type,
        Body::from_stream(messages),
    )
        .into_response())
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

fn message(event_type: &str, content_type: &str, payload: &[u8]) -> Bytes {
    // Every length here is far below what its field can hold.
    let big_endian =
        |length: usize, width: usize| length.to_be_bytes()[size_of::<usize>() - width..].to_vec();
    let mut headers = Vec::new();
    for (name, value) in [
        (":event-type", event_type),
        (":content-type", content_type),
        (":message-type", "event"),
    ] {
        headers.extend(big_endian(name.len(), 1));
        headers.extend(name.bytes().chain([STRING_HEADER]));
        headers.extend(big_endian(value.len(), 2));
        headers.extend(value.bytes());
    }
    let total = FRAMING_BYTES + headers.len() + payload.len();
    let mut message = Vec::with_capacity(total);
    message.extend(big_endian(total, 4));
    message.extend(big_endian(headers.len(), 4));
    message.extend(crc32fast::hash(&message).to_be_bytes());
    message.extend(headers);
    message.extend(payload);
    message.extend(crc32fast::hash(&message).to_be_bytes());
    message.into()
}
