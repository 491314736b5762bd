//! A state machine, as its user gave it.

use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::tags::Tags;
use super::{ACCOUNT, DEFAULT_REGION, Name, new_id};

/// Kept under the workflow's name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkflowRecord {
    #[serde(skip)]
    pub name: Name,
    pub definition: String,
    /// Changes with all but the tags.
    pub revision: String,
    pub region: String,
    pub role: Option<String>,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// Of its VM. This and the next are derived from its functions unless they are set.
    pub memory_mb: Option<u32>,
    pub vcpus: Option<u32>,
    /// Whether its executions' histories have payloads in them.
    pub records_data: bool,
    pub tags: Tags,
    /// Fields of AWS's that are only shown again, under AWS's names.
    pub shown: Map<String, Value>,
}

impl Record for WorkflowRecord {
    const TABLE: Table = Table::Workflows;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

impl WorkflowRecord {
    pub fn new(name: Name, definition: String) -> Self {
        let now = Timestamp::now();
        Self {
            name,
            definition,
            revision: new_id(),
            region: DEFAULT_REGION.to_owned(),
            role: None,
            created: now,
            updated: now,
            memory_mb: None,
            vcpus: None,
            records_data: false,
            tags: Tags::new(),
            shown: Map::new(),
        }
    }

    pub fn arn(&self) -> String {
        self.arn_of("stateMachine")
    }

    pub fn execution_arn(&self, execution: &str) -> String {
        format!("{}:{execution}", self.arn_of("execution"))
    }

    /// AWS's clients require one, which our own deploy does not.
    pub fn role_arn(&self) -> String {
        let placeholder = || format!("arn:aws:iam::{ACCOUNT}:role/none");
        self.role.clone().unwrap_or_else(placeholder)
    }

    fn arn_of(&self, kind: &str) -> String {
        let (region, name) = (&self.region, &self.name.short);
        format!("arn:aws:states:{region}:{ACCOUNT}:{kind}:{name}")
    }

    /// Makes it a new revision if it differs from `old` in more than its tags.
    pub fn succeed(&mut self, old: &Self) {
        let retagged = Self {
            tags: self.tags.clone(),
            ..old.clone()
        };
        if *self != retagged {
            (self.revision, self.updated) = (new_id(), Timestamp::now());
        }
    }
}
