//! A response that the runtime posts piece by piece.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_protocol::{GuestMessage, MAX_STREAM_BYTES};
use serde_json::{Map, Value, json};

use crate::channel::Channel;
use crate::error::Result;
use crate::failure::Failure;

const TYPE_TRAILER: &str = "lambda-runtime-function-error-type";
const BODY_TRAILER: &str = "lambda-runtime-function-error-body";

/// AWS's Rust client writes its trailers as a chunk of the body, which starts like this.
pub(super) const TRAILERS_AS_CHUNK: &[u8] =
    b"Lambda-Runtime-Function-Error-Type: Runtime.StreamError\r\nLambda-Runtime-Function-Error-Body: ";

/// Whether a post with these headers is a stream.
pub(super) fn is_announced<'a>(header: impl Fn(&str) -> Option<&'a [u8]>) -> bool {
    if let Some(mode) = header("lambda-runtime-function-response-mode") {
        return mode.eq_ignore_ascii_case(b"streaming");
    }
    // AWS's Go client names no mode, and announces trailers on every post. It calls
    // a body JSON when it has encoded a value, rather than been handed a reader.
    let announces_errors = header("trailer").is_some_and(|names| {
        let mut names = names.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        names.any(|name| name.eq_ignore_ascii_case(TYPE_TRAILER.as_bytes()))
    });
    announces_errors && header("content-type") != Some(b"application/json")
}

/// The trailers by which a runtime reports an error in mid-stream.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ErrorTrailers {
    error_type: Option<String>,
    base64_body: Option<String>,
}

impl ErrorTrailers {
    /// Records a trailer line, if it gives the error's type or body.
    pub fn read(&mut self, line: &[u8]) {
        let line = String::from_utf8_lossy(line);
        let (name, value) = line.split_once(':').unwrap_or_default();
        let value = Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        if name.eq_ignore_ascii_case(TYPE_TRAILER) {
            self.error_type = value;
        } else if name.eq_ignore_ascii_case(BODY_TRAILER) {
            self.base64_body = value;
        }
    }

    /// Lambda's error JSON, if either trailer came. The body may be such JSON already, or any text.
    pub fn into_json(self) -> Option<Vec<u8>> {
        if self == Self::default() {
            return None;
        }
        let sent = self.base64_body.unwrap_or_default();
        let body = BASE64.decode(&sent).unwrap_or_else(|_| sent.into_bytes());
        let mut error = serde_json::from_slice(&body).unwrap_or_else(|_| {
            let message = json!(String::from_utf8_lossy(&body));
            Map::from_iter([("errorMessage".to_owned(), message)])
        });
        let error_type = self.error_type.as_deref().unwrap_or("Runtime.Unknown");
        error.entry("errorType").or_insert(json!(error_type));
        Some(Value::Object(error).to_string().into_bytes())
    }
}

/// The part of a stream that has yet to be sent to the host: at most one read's worth.
#[derive(Default)]
pub(super) struct Relay {
    opening: Option<GuestMessage>,
    piece: Vec<u8>,
    total_bytes: u64,
}

impl Relay {
    pub fn open(&mut self, content_type: Option<String>) {
        self.opening = Some(GuestMessage::Streaming(content_type));
        self.total_bytes = 0;
    }

    /// Moves `bytes` here, as far as the limit allows.
    pub fn take_from(&mut self, bytes: &mut Vec<u8>) -> Result<(), Failure> {
        let room = MAX_STREAM_BYTES.saturating_sub(self.total_bytes);
        self.total_bytes += bytes.len() as u64;
        bytes.truncate(usize::try_from(room).unwrap_or(usize::MAX));
        self.piece.append(bytes);
        if self.total_bytes > MAX_STREAM_BYTES {
            return Err(Failure::StreamTooLarge);
        }
        Ok(())
    }

    /// Sends the pending part. It blocks while the host does not read, which slows the runtime too.
    pub fn forward(&mut self, channel: &mut Channel) -> Result<()> {
        if self.opening.is_none() && self.piece.is_empty() {
            return Ok(());
        }
        if let Some(opening) = self.opening.take() {
            channel.send(&opening, &[])?;
        }
        if !self.piece.is_empty() {
            channel.send(&GuestMessage::Piece, &self.piece)?;
            self.piece.clear();
        }
        channel.flush()
    }
}
