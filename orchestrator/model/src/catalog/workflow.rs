//! The stored record of a workflow, which Step Functions calls a state machine.

use fcfaas_store::{Digest, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::tags::Tags;
use super::{ACCOUNT, DEFAULT_REGION, Name, new_id};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkflowRecord {
    #[serde(skip)]
    pub name: Name,
    pub definition: String,
    /// A random id that is new for each change, except a change of tags.
    pub revision: String,
    pub region: String,
    pub role: Option<String>,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// If `None`, the VM's `memory_mb` and `vcpus` are derived from the workflow's functions.
    pub memory_mb: Option<u32>,
    pub vcpus: Option<u32>,
    /// Whether execution histories include inputs and outputs.
    pub records_data: bool,
    pub tags: Tags,
    /// Step Functions' type and configurations, by AWS's names, kept to be echoed to clients.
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

    /// AWS clients require a role, so a workflow that was deployed without one gets a placeholder.
    pub fn role_arn(&self) -> String {
        let placeholder = || format!("arn:aws:iam::{ACCOUNT}:role/none");
        self.role.clone().unwrap_or_else(placeholder)
    }

    fn arn_of(&self, kind: &str) -> String {
        let (region, name) = (&self.region, &self.name.short);
        format!("arn:aws:states:{region}:{ACCOUNT}:{kind}:{name}")
    }

    /// Assigns a new revision if this record differs from `old` in more than its tags.
    pub fn revise_if_changed(&mut self, old: &Self) {
        let retagged = Self {
            tags: self.tags.clone(),
            ..old.clone()
        };
        if *self != retagged {
            (self.revision, self.updated) = (new_id(), Timestamp::now());
        }
    }
}
