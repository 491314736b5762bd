//! Lambda's Invoke.

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use serde::Deserialize;

use super::error::ApiError;
use super::wire::FUNCTION_ERROR_HEADER;
use super::{Context, read_body};
use crate::function::check_json;
use crate::guest::InitFailed;
use crate::instance::{Answer, Request};
use crate::service::NotFound;
use crate::start::Start;

const LATEST: &str = "$LATEST";
/// Lambda's limit on the client context, which no other header that we pass on needs more than.
const MAX_HEADER_BYTES: usize = 3583;

#[derive(Deserialize)]
pub(super) struct Parameters {
    #[serde(rename = "Qualifier")]
    qualifier: Option<String>,
}

pub(super) async fn invoke(
    State(context): State<Context>,
    Path(target): Path<String>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    // Read before any refusal, so that the client is not cut off in mid-send.
    let event = read_body(body, MAX_REQUEST_BYTES).await?;
    let name = function_name(&target, parameters.qualifier.as_deref())?;

    let request = request(&headers, event)?;
    match header(&headers, "x-amz-invocation-type")? {
        None | Some("RequestResponse") => {}
        Some("DryRun") => {
            context.service.pool(name)?;
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        Some(other) => {
            return Err(ApiError::invalid_parameter(format!(
                "the invocation type {other} is not supported; use RequestResponse"
            )));
        }
    }
    let (request_id, wants_log_tail) = (request.id.clone(), request.wants_log_tail);
    let answer = context
        .service
        .invoke(name, request)
        .await
        .or_else(|error| {
            // As on Lambda, an init that fails for a request is that request's error.
            error.downcast::<InitFailed>().map(|failed| Answer {
                payload: failed.error,
                failed: true,
                log_tail: wants_log_tail.then_some(failed.log_tail),
                start: Start::Boot,
                duration: Default::default(),
                instance: "none".to_owned(),
            })
        })?;
    Ok(respond(request_id, answer))
}

/// Takes a name or an ARN, whole or partial. `$LATEST` is the only version.
fn function_name<'a>(target: &'a str, qualifier: Option<&str>) -> Result<&'a str, NotFound> {
    let qualified = target
        .split_once(":function:")
        .map_or(target, |(_, rest)| rest);
    let (name, suffix) = qualified.split_once(':').unwrap_or((qualified, LATEST));
    match [suffix, qualifier.unwrap_or(LATEST)] {
        [LATEST, LATEST] => Ok(name),
        [LATEST, other] | [other, _] => Err(NotFound(format!("{name}:{other}"))),
    }
}

fn request(headers: &HeaderMap, mut event: Bytes) -> Result<Request, ApiError> {
    if event.is_empty() {
        event = Bytes::from_static(b"{}");
    }
    check_json("the event", &event).map_err(ApiError::invalid_content)?;
    let context = header(headers, "x-amz-client-context")?;
    Ok(Request {
        id: uuid::Uuid::new_v4().to_string(),
        event,
        tenant: header(headers, "x-amz-tenant-id")?.map(str::to_owned),
        trace_id: header(headers, "x-amzn-trace-id")?.map(str::to_owned),
        client_context: context.map(client_context).transpose()?,
        wants_log_tail: header(headers, "x-amz-log-type")? == Some("Tail"),
    })
}

/// An empty header counts as absent.
fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, ApiError> {
    let Some(value) = headers.get(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let text = value
        .to_str()
        .ok()
        .filter(|text| text.len() <= MAX_HEADER_BYTES);
    text.map(Some).ok_or_else(|| {
        ApiError::invalid_parameter(format!(
            "{name} must be at most {MAX_HEADER_BYTES} bytes of ASCII"
        ))
    })
}

/// The agent passes it on in a header, so it must be on one line.
fn client_context(base64: &str) -> Result<String, ApiError> {
    let json = BASE64.decode(base64).ok();
    let object: Option<serde_json::Map<_, _>> =
        json.and_then(|json| serde_json::from_slice(&json).ok());
    object
        .map(|object| serde_json::Value::from(object).to_string())
        .ok_or_else(|| {
            ApiError::invalid_content("the client context must be a JSON object in base64")
        })
}

fn respond(request_id: String, answer: Answer) -> Response {
    let fixed = [
        ("content-type", "application/json"),
        ("x-amz-executed-version", LATEST),
    ];
    let ids = [
        ("x-amzn-requestid", request_id),
        ("x-fcfaas-start", answer.start.kind().to_string()),
        ("x-fcfaas-instance", answer.instance),
    ];
    let error = answer
        .failed
        .then_some([(FUNCTION_ERROR_HEADER, "Unhandled")]);
    let log = answer
        .log_tail
        .map(|tail| [("x-amz-log-result", BASE64.encode(tail))]);
    let pooled = (answer.start == Start::Pooled).then_some([("x-fcfaas-pooled", "true")]);
    (fixed, ids, pooled, error, log, answer.payload).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_arns_reach_the_latest_version_only() {
        for target in [
            "f",
            "f:$LATEST",
            "1:function:f",
            "arn:aws:lambda:r:1:function:f:$LATEST",
        ] {
            assert_eq!(function_name(target, None).unwrap(), "f");
        }
        assert_eq!(function_name("f:2", None).unwrap_err().0, "f:2");
        assert_eq!(function_name("f", Some("live")).unwrap_err().0, "f:live");
    }
}
