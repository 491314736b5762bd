use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_control::events::MAX_EVENT_BYTES;
use fcfaas_engine::answer::{Answer, Origin};
use fcfaas_engine::nesting::Nesting;
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Target, new_trace_id};
use fcfaas_model::checks::check_json;
use fcfaas_model::start::Start;
use fcfaas_protocol::MAX_REQUEST_BYTES;

use crate::error::ApiError;
use crate::extract::Incoming;
use crate::wire::FUNCTION_ERROR_HEADER;
use crate::{Context, Reply, run_detached};

/// Lambda's limit on the client context. It is enough for the other forwarded headers too.
const MAX_HEADER_BYTES: usize = 3583;
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
const VERSION: HeaderName = HeaderName::from_static("x-amz-executed-version");
const START: HeaderName = HeaderName::from_static("x-fcfaas-start");
const INSTANCE: HeaderName = HeaderName::from_static("x-fcfaas-instance");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    RequestResponse,
    Event,
    DryRun,
}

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
        Kind::RequestResponse => Ok(respond(
            &id,
            context.invoker.invoke(&target, request).await?,
        )),
        Kind::Event => {
            run_detached(async move { context.events.accept(target, request).await }).await?;
            Ok((StatusCode::ACCEPTED, [(REQUEST_ID, id)]).into_response())
        }
        Kind::DryRun => dry_run(&context, &target, id),
    }
}

pub(super) fn dry_run(context: &Context, target: &Target, id: String) -> Reply<Response> {
    context.find(target)?;
    Ok((StatusCode::NO_CONTENT, [(REQUEST_ID, id)]).into_response())
}

pub(super) async fn read_request(
    nesting: &Nesting,
    headers: &HeaderMap,
    body: Incoming,
) -> Reply<(Kind, Request)> {
    let kind = header(headers, "x-amz-invocation-type").and_then(|kind| match kind {
        None | Some("RequestResponse") => Ok(Kind::RequestResponse),
        Some("Event") => Ok(Kind::Event),
        Some("DryRun") => Ok(Kind::DryRun),
        Some(other) => Err(ApiError::invalid_parameter(format!(
            "{other:?} is not an invocation type; use RequestResponse, Event or DryRun"
        ))),
    });
    let limit = match kind {
        Ok(Kind::Event) => MAX_EVENT_BYTES,
        _ => MAX_REQUEST_BYTES,
    };
    let event = body.read(limit).await?;
    let event = as_json("the event", event, limit)?;
    let context = header(headers, "x-amz-client-context")?;
    let request = Request {
        event,
        caller_id: header(headers, "x-amz-tenant-id")?.map(str::to_owned),
        client_context: context.map(client_context).transpose()?,
        wants_log_tail: header(headers, "x-amz-log-type")? == Some("Tail"),
        wants_phases: header(headers, "x-fcfaas-timing")? == Some("true"),
        ..new_request(header(headers, "x-amzn-trace-id")?).nested(nesting)
    };
    Ok((kind?, request))
}

/// An empty request with a request id and, as on Lambda, always a trace id.
pub fn new_request(trace_id: Option<&str>) -> Request {
    Request {
        id: crate::request_id::current().unwrap_or_else(fcfaas_model::catalog::new_id),
        trace_id: Some(trace_id.map_or_else(new_trace_id, str::to_owned)),
        gate: crate::bodies::current_gate(),
        ..Request::default()
    }
}

/// Checks that a body is JSON. An empty body becomes `{}`, and a body in UTF-16 or with a byte
/// order mark becomes plain UTF-8.
pub fn as_json(what: &str, body: Bytes, limit: usize) -> Reply<Bytes> {
    let event = match body[..] {
        [] => return Ok(Bytes::from_static(b"{}")),
        [0 | 0xef | 0xfe | 0xff, ..] | [_, 0, ..] => {
            let text = fcfaas_package::decode_text(body.into());
            text.map_err(|error| ApiError::invalid_content(format!("{what} is not text: {error}")))?
                .into()
        }
        _ => body,
    };
    if event.len() > limit {
        return Err(ApiError::too_large(limit));
    }
    check_json(what, &event).map_err(ApiError::invalid_content)?;
    Ok(event)
}

/// An empty header counts as absent.
fn header<'a>(headers: &'a HeaderMap, name: &str) -> Reply<Option<&'a str>> {
    let Some(value) = headers.get(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let fits = value.len() <= MAX_HEADER_BYTES;
    let text = value.to_str().ok().filter(|_| fits);
    text.map(Some).ok_or_else(|| {
        ApiError::invalid_parameter(format!(
            "{name} must be at most {MAX_HEADER_BYTES} bytes of ASCII"
        ))
    })
}

/// Decodes the client context to a single line, because the agent passes it on in a header.
fn client_context(base64: &str) -> Reply<String> {
    let json = BASE64.decode(base64).ok();
    let text = json.and_then(|json| String::from_utf8(json).ok());
    let is_object = |text: &String| {
        text.trim_start().starts_with('{') && check_json("", text.as_bytes()).is_ok()
    };
    // In valid JSON these characters occur only between tokens, so replacing them is safe.
    let on_one_line = text
        .filter(is_object)
        .map(|text| text.trim().replace(['\r', '\n', '\t'], " "));
    on_one_line.ok_or_else(|| {
        ApiError::invalid_content("the client context must be a JSON object in base64")
    })
}

/// The response headers that give the request id, the version, the instance and how it started.
pub fn origin_headers(request_id: &str, origin: &Origin) -> HeaderMap {
    let mut headers = start_headers(origin);
    append(&mut headers, REQUEST_ID, request_id);
    append(&mut headers, VERSION, &origin.version.to_string());
    headers
}

/// The `x-fcfaas-` response headers, which name the instance and how it started.
pub fn start_headers(origin: &Origin) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(8);
    append(&mut headers, START, &origin.start.kind().to_string());
    append(&mut headers, INSTANCE, &origin.instance);
    if origin.start == Start::Pooled {
        headers.insert("x-fcfaas-pooled", HeaderValue::from_static("true"));
    }
    headers
}

fn append(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    headers.extend(HeaderValue::from_str(value).map(|value| (name, value)));
}

fn respond(request_id: &str, answer: Answer) -> Response {
    let error = answer
        .failed
        .then_some([(FUNCTION_ERROR_HEADER, "Unhandled")]);
    let log = answer
        .log_tail
        .map(|tail| [("x-amz-log-result", BASE64.encode(tail))]);
    let timing = answer.phases.map(|it| [("server-timing", it.to_string())]);
    let mut response = Response::new(Body::from(answer.payload));
    *response.headers_mut() = origin_headers(request_id, &answer.origin);
    let json = HeaderValue::from_static("application/json");
    response
        .headers_mut()
        .insert(axum::http::header::CONTENT_TYPE, json);
    (error, log, timing, response).into_response()
}
