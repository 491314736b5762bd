//! Step Functions' ARNs, its rules for an execution's start, and the record of an activity.

use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ACCOUNT;
use super::tags::Tags;
use crate::error::Rejected;
use crate::require;

const MAX_NAME_CHARS: usize = 80;
const MAX_TRACE_BYTES: usize = 256;

/// `arn:PARTITION:states:REGION:ACCOUNT:KIND:NAME`, perhaps followed by `:REST`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StatesArn<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    /// A version, an alias or an execution.
    pub rest: Option<&'a str>,
}

impl<'a> StatesArn<'a> {
    pub fn parse(arn: &'a str) -> Option<Self> {
        match arn.splitn(8, ':').collect::<Vec<_>>()[..] {
            ["arn", _, "states", _, _, kind, name, ref rest @ ..] => Some(Self {
                rest: rest.first().copied(),
                kind,
                name,
            }),
            _ => None,
        }
    }
}

pub fn states_arn(region: &str, kind: &str, name: &str) -> String {
    format!("arn:aws:states:{region}:{ACCOUNT}:{kind}:{name}")
}

pub fn check_execution_name(name: &str) -> Result<(), Rejected> {
    const RESERVED: &str = "<>{}[]?*\"#%\\^|~`$&,;:/\u{fffe}\u{ffff}\u{10ffff}";
    let is_refused = |c: char| c.is_whitespace() || c.is_control() || RESERVED.contains(c);
    require!(
        (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && !name.contains(is_refused),
        "Invalid Name: '{name:.100}'; use at most {MAX_NAME_CHARS} characters, with no white \
         space and none of <>{{}}[]?*\"#%\\^|~`$&,;:/"
    );
    Ok(())
}

/// Functions receive the trace id in an HTTP header, so it must be printable ASCII.
pub fn check_trace_header(trace: &str) -> Result<(), Rejected> {
    require!(
        trace.len() <= MAX_TRACE_BYTES && trace.bytes().all(|it| matches!(it, b' '..=b'~')),
        "traceHeader must be at most {MAX_TRACE_BYTES} printable ASCII characters"
    );
    Ok(())
}

/// A kind of task that workers outside the host ask for. Its key is its name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ActivityRecord {
    pub region: String,
    pub created: Timestamp,
    pub tags: Tags,
}

impl Record for ActivityRecord {
    const TABLE: Table = Table::Activities;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}
