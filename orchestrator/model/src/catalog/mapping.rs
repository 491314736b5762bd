//! An event source mapping, which sends a queue's messages to a function.

use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::tags::{EVENT, Tags};
use super::{ResourceArn, Target};

/// Its key is its UUID, with its function's tenant. As on Lambda, it outlives its function.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MappingRecord {
    pub queue: ResourceArn,
    pub function: Target,
    /// The function's region.
    pub region: String,
    pub is_enabled: bool,
    pub batch_size: u32,
    /// How long a batch may wait to fill up.
    pub window_seconds: u32,
    /// The limit on batches that run at once, over all hosts.
    pub max_concurrency: Option<u32>,
    /// Whether each response must be a report of the batch's failed messages.
    pub reports_failures: bool,
    /// Patterns as JSON text. If there are any, a message must match one.
    pub filters: Vec<String>,
    pub tags: Tags,
    /// Fields of Lambda's that are only echoed to clients.
    pub shown: Map<String, Value>,
    pub modified: Timestamp,
}

impl MappingRecord {
    /// Whether each message's body is an event by itself, as a bucket's notification is.
    pub fn unwraps(&self) -> bool {
        self.tags.get(EVENT).is_some_and(|it| it == "body")
    }
}

impl Record for MappingRecord {
    const TABLE: Table = Table::Mappings;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}
