//! A request, as the runtime receives it.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use fcfaas_protocol::Invocation;

use crate::passing::Body;

/// Longer headers are left out, as Node.js reads no head over 16 KiB. Only a value full of escaped
/// characters gets this long.
const MAX_VALUE_BYTES: usize = 14 * 1024;

pub(crate) struct Event<'a> {
    pub invocation: &'a Invocation,
    pub arn: &'a str,
    pub deadline: SystemTime,
    /// Whether the runtime must reseed, as other requests start from the same memory.
    pub reseed: bool,
    pub payload: Body,
    /// Whether a large result is wanted as a file.
    pub spools: bool,
}

impl Event<'_> {
    /// The event's HTTP headers, each ending in CRLF.
    pub(super) fn headers(&self) -> String {
        let invocation = self.invocation;
        let deadline = self.deadline.duration_since(UNIX_EPOCH).unwrap_or_default();
        let deadline = deadline.as_millis().to_string();
        let qualifier = invocation.qualifier.as_ref();
        let qualified = qualifier.map(|qualifier| format!("{}:{qualifier}", self.arn));
        let arn = qualified.as_deref().unwrap_or(self.arn);
        let values = [
            ("Aws-Request-Id", Some(invocation.request_id.as_str())),
            ("Deadline-Ms", Some(deadline.as_str())),
            ("Invoked-Function-Arn", Some(arn)),
            ("Trace-Id", invocation.trace_id.as_deref()),
            ("Client-Context", invocation.client_context.as_deref()),
            ("Aws-Tenant-Id", invocation.tenant_id.as_deref()),
            ("Fcfaas-Reseed", self.reseed.then_some("1")),
        ];
        let mut headers = String::with_capacity(512);
        for (name, value) in values {
            let Some(value) = value else { continue };
            let start = headers.len();
            headers.extend(["Lambda-Runtime-", name, ": "]);
            push_as_ascii(value, &mut headers);
            headers.push_str("\r\n");
            if headers.len() - start > MAX_VALUE_BYTES {
                headers.truncate(start);
            }
        }
        headers
    }
}

/// Appends `value` as printable ASCII. HTTP clients disagree about other bytes, and a line break
/// would start a new header. JSON keeps its meaning, as it has raw controls only as white space.
fn push_as_ascii(value: &str, out: &mut String) {
    for character in value.chars() {
        match character {
            ..' ' => out.push(' '),
            ' '..='~' => out.push(character),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _infallible = write!(out, "\\u{unit:04x}");
                }
            }
        }
    }
}
