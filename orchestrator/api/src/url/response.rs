//! Converts a function's result, which is untrusted, into an HTTP response.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_TYPE, SET_COOKIE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_engine::logs::FunctionLog;
use fcfaas_model::text::brief;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::Deserialize;
use serde::de::{Deserializer, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::event::Format;
use crate::lambda::origin_headers;
use crate::stream::{Part, Started};

/// A stream of this type starts with a [`Head`] in JSON, and then [`HEAD_END`].
const WITH_HEAD: &str = "application/vnd.awslambda.http-integration-response";
const HEAD_END: [u8; 8] = [0; 8];
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Headers that a function may not set, because the server frames the response itself.
const FRAMING: [&str; 6] = [
    "connection",
    "content-length",
    "keep-alive",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    status_code: Option<Value>,
    headers: Option<BTreeMap<String, Value>>,
    multi_value_headers: Option<BTreeMap<String, Vec<Value>>>,
    cookies: Option<Vec<String>>,
    is_base64_encoded: Option<bool>,
}

/// The reason for a 502 goes to the function's log, and never to the caller.
pub(super) async fn make(
    format: Format,
    request_id: &str,
    started: Started,
    log: &FunctionLog,
) -> Response {
    let (origin, made) = match started {
        Started::Whole(answer) if answer.failed => (answer.origin, Ok(bad_gateway())),
        Started::Whole(answer) => (answer.origin, whole(format, answer.payload.into())),
        Started::Streaming {
            origin,
            content_type,
            parts,
        } => (origin, streamed(content_type, parts).await),
    };
    let response = made.unwrap_or_else(|error| {
        let reason = brief(&format!("{error:#}"));
        log.writer(&origin.instance)
            .note(&format!("MALFORMED RequestId: {request_id} {reason}"));
        bad_gateway()
    });
    (origin_headers(request_id, &origin), response).into_response()
}

pub(super) fn bad_gateway() -> Response {
    (StatusCode::BAD_GATEWAY, "Internal Server Error").into_response()
}

fn whole(format: Format, result: Bytes) -> Result<Response> {
    #[derive(Deserialize)]
    struct Outline<'a> {
        #[serde(borrow)]
        body: Option<&'a RawValue>,
        #[serde(rename = "statusCode")]
        _code: serde::de::IgnoredAny,
    }
    // The function streamed a head and a body, and the stream was buffered into one result.
    if let Some(end) = head_end(&result) {
        let head: Head = serde_json::from_slice(&result[..end])?;
        return head.respond(result.slice(end + HEAD_END.len()..).into());
    }
    let is_object = result.trim_ascii_start().starts_with(b"{");
    let Some(Outline { body, .. }) = serde_json::from_slice(&result).ok().filter(|_| is_object)
    else {
        ensure!(
            format == Format::V2,
            "payload format 1.0 needs a result with a statusCode"
        );
        let body = text_of(&result).map_or(result, Bytes::from);
        return Ok(([(CONTENT_TYPE, "application/json")], body).into_response());
    };
    let json = body.map_or("\"\"", RawValue::get);
    ensure!(
        result.len().saturating_sub(json.len()) <= MAX_HEAD_BYTES,
        "the headers are too long"
    );
    let head: Head = serde_json::from_slice(&result)?;
    let text = text_of(json.as_bytes()).unwrap_or_else(|| json.to_owned());
    let body = match head.is_base64_encoded {
        Some(true) => BASE64
            .decode(text.replace(['\r', '\n'], ""))
            .context("the body is not in base64")?,
        _ => text.into_bytes(),
    };
    head.respond(body.into())
}

/// Decodes a JSON string, replacing any unpaired surrogate, which JavaScript strings can hold.
fn text_of(json: &[u8]) -> Option<String> {
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }
    let mut parser = serde_json::Deserializer::from_slice(json);
    parser
        .deserialize_bytes(Lossy)
        .ok()
        .filter(|_| parser.end().is_ok())
}

async fn streamed(
    content_type: Option<String>,
    parts: BoxStream<'static, Part>,
) -> Result<Response> {
    // An error aborts the body, so that the client does not mistake it for a complete response.
    let mut data = parts.map(|part| match part {
        Part::Data(data) => Ok(data),
        Part::End(Ok(answer)) if !answer.failed => Ok(Bytes::new()),
        Part::End(_) => Err(anyhow!("the function failed in mid-stream")),
    });
    let content_type = content_type.unwrap_or_else(|| "application/octet-stream".to_owned());
    if content_type != WITH_HEAD {
        let headers = [(CONTENT_TYPE, HeaderValue::try_from(content_type)?)];
        return Ok((headers, body_of(data)).into_response());
    }
    let mut start = Vec::new();
    let end = loop {
        let searched = start.len().saturating_sub(HEAD_END.len());
        let Some(piece) = data.next().await.filter(|_| start.len() <= MAX_HEAD_BYTES) else {
            bail!("the stream does not start with its status and headers");
        };
        start.extend(piece?);
        if let Some(end) = head_end(&start[searched..]) {
            break searched + end;
        }
    };
    let first = Bytes::from(start.split_off(end + HEAD_END.len()));
    let head: Head = serde_json::from_slice(&start[..end])?;
    head.respond(body_of(stream::iter([Ok(first)]).chain(data)))
}

fn body_of(data: impl stream::Stream<Item = Result<Bytes>> + Send + 'static) -> Body {
    Body::from_stream(data.then(async |piece| {
        if piece.is_err() {
            // Yield before the error: the server flushes buffered data only when the body waits.
            tokio::task::yield_now().await;
        }
        piece
    }))
}

fn head_end(bytes: &[u8]) -> Option<usize> {
    let start = &bytes[..bytes.len().min(MAX_HEAD_BYTES)];
    start.windows(HEAD_END.len()).position(|it| it == HEAD_END)
}

impl Head {
    fn respond(self, body: Body) -> Result<Response> {
        let text = |value: Value| match value {
            Value::String(text) => text,
            other => other.to_string(),
        };
        let status = self.status_code.map_or(Ok(200), |code| text(code).parse());
        let status = status.ok().filter(|code| (200..600).contains(code));
        let mut response = Response::new(body);
        *response.status_mut() =
            StatusCode::from_u16(status.context("statusCode is not from 200 to 599")?)?;

        let single = self.headers.into_iter().flatten();
        let single = single.map(|(name, value)| match value {
            Value::Array(values) => (name, values),
            value => (name, vec![value]),
        });
        let cookies = Vec::from_iter(self.cookies.into_iter().flatten().map(Value::from));
        let headers = response.headers_mut();
        for (name, values) in single
            .chain(self.multi_value_headers.into_iter().flatten())
            .chain([(SET_COOKIE.to_string(), cookies)])
        {
            let name = HeaderName::try_from(&name)
                .with_context(|| format!("{name:?} cannot name a header"))?;
            // A value that is in both `headers` and `multiValueHeaders` is sent only once.
            let earlier = headers.get(&name).cloned();
            for value in values
                .into_iter()
                .filter(|it| !it.is_null() && !FRAMING.contains(&name.as_str()))
            {
                let value = HeaderValue::try_from(text(value))
                    .with_context(|| format!("the header {name} is malformed"))?;
                if earlier.as_ref() != Some(&value) {
                    ensure!(headers.len() < 1000, "there are too many headers");
                    headers.append(&name, value);
                }
            }
        }
        headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shown(format: Format, result: &'static str) -> Result<String> {
        let (parts, body) = whole(format, result.into())?.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await?;
        let headers = parts
            .headers
            .iter()
            .filter(|(name, _)| *name != CONTENT_TYPE);
        let headers: String = headers
            .map(|(name, value)| format!(" {name}={value:?}"))
            .collect();
        Ok(format!(
            "{}{headers} {}",
            parts.status.as_u16(),
            String::from_utf8_lossy(&body)
        ))
    }

    #[tokio::test]
    async fn results_become_responses_as_on_lambda() {
        for (result, expected) in [
            (r#""hello""#, "200 hello"),
            (
                r#"{"b": 1, "a": 12345678901234567890123}"#,
                r#"200 {"b": 1, "a": 12345678901234567890123}"#,
            ),
            ("[404]", "200 [404]"),
            (
                r#"{"statusCode": 200, "body": "a\n\ud83d"}"#,
                "200 a\n\u{fffd}\u{fffd}\u{fffd}",
            ),
            (
                r#"{"statusCode": "201", "body": null, "headers": null}"#,
                "201 ",
            ),
            (
                r#"{"statusCode": 200, "body": {"a": 1}}"#,
                r#"200 {"a": 1}"#,
            ),
            (
                r#"{"statusCode": 200, "body": "aGk=\n", "isBase64Encoded": true}"#,
                "200 hi",
            ),
            (
                r#"{"statusCode": 302, "headers": {"X-N": 1, "Content-Length": 9},
                    "multiValueHeaders": {"x-n": [1, 2]}, "cookies": ["a=1", "b=2"]}"#,
                r#"302 x-n="1" x-n="2" set-cookie="a=1" set-cookie="b=2" "#,
            ),
            ("{\"statusCode\": 418}\0\0\0\0\0\0\0\0tea", "418 tea"),
        ] {
            assert_eq!(shown(Format::V2, result).await.unwrap(), expected);
        }
    }

    #[tokio::test]
    async fn a_malformed_result_is_refused() {
        for (format, result) in [
            (Format::V1, r#""hello""#),
            (Format::V2, r#"{"statusCode": 101}"#),
            (
                Format::V2,
                r#"{"statusCode": 200, "headers": {"a": "1\r\nb: 2"}}"#,
            ),
            (
                Format::V2,
                r#"{"statusCode": 200, "body": "?", "isBase64Encoded": true}"#,
            ),
        ] {
            assert!(shown(format, result).await.is_err(), "{result}");
        }
    }
}
