//! The stored record of a workflow, which Step Functions calls a state machine.

use std::str::FromStr;
use std::sync::Arc;

use fcfaas_store::{Digest, Record, Table};
use fcfaas_workflow::MachineType;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::published::{Published, Qualifiers, WorkflowVersion};
use super::states::states_arn;
use super::tags::Tags;
use super::{ACCOUNT, DEFAULT_REGION, Name, new_id};
use crate::error::Rejected;

const TYPE: &str = "type";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkflowRecord {
    #[serde(skip)]
    pub name: Name,
    pub definition: String,
    /// A random id that is new for each change, except one of tags, versions or aliases.
    pub revision: String,
    pub region: String,
    pub role: Option<String>,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// If `None`, the VM's `memory_mb` and `vcpus` are derived from the workflow's functions.
    pub memory_mb: Option<u32>,
    pub vcpus: Option<u32>,
    #[serde(default, skip_serializing_if = "Lanes::is_default")]
    pub lanes: Lanes,
    /// Whether Express executions' histories include inputs and outputs.
    pub records_data: bool,
    pub tags: Tags,
    /// Step Functions' type and configurations, by AWS's names, kept to be echoed to clients.
    pub shown: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Published::is_empty")]
    pub published: Published,
}

/// What a workflow's functions run as, within its VM.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lanes {
    #[default]
    Processes,
    /// Threads of one process, with nothing to keep one function from another's memory.
    TrustingThreads,
}

impl Lanes {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl FromStr for Lanes {
    type Err = Rejected;

    fn from_str(name: &str) -> Result<Self, Rejected> {
        match name.trim().to_ascii_lowercase().as_str() {
            "processes" => Ok(Self::Processes),
            "trusting-threads" => Ok(Self::TrustingThreads),
            "threads" => Err(Rejected::because(
                "threads cannot keep one function's memory from another, as protection keys do not \
                 hold in a stock Python; write trusting-threads if the functions trust each other, \
                 or else processes",
            )),
            _ => Err(Rejected::because("write processes or trusting-threads")),
        }
    }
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
            lanes: Lanes::default(),
            records_data: false,
            tags: Tags::new(),
            shown: Map::new(),
            published: Published::default(),
        }
    }

    pub fn machine_type(&self) -> MachineType {
        let stored = self
            .shown
            .get(TYPE)
            .and_then(|it| MachineType::deserialize(it).ok());
        stored.unwrap_or(MachineType::Express)
    }

    pub fn set_machine_type(&mut self, of_type: MachineType) {
        self.shown.insert(TYPE.to_owned(), json!(of_type));
    }

    /// The record without its versions and aliases, as an execution keeps it.
    pub fn latest(&self) -> Self {
        Self {
            published: Published::default(),
            ..self.clone()
        }
    }

    /// The record as a version or an alias has it. `percentile` is a random number from 0 to 99.
    pub fn qualified(
        &self,
        qualifier: Option<&str>,
        percentile: u32,
    ) -> Option<(Arc<Self>, Qualifiers)> {
        let Some(qualifier) = qualifier else {
            return Some((self.latest().into(), Qualifiers::default()));
        };
        let (qualifiers, version) = self.published.route(qualifier, percentile)?;
        let record = Self {
            definition: version.definition.clone(),
            revision: version.revision.clone(),
            role: version.role.clone(),
            records_data: version.records_data,
            shown: version.shown.clone(),
            updated: version.created,
            ..self.latest()
        };
        Some((record.into(), qualifiers))
    }

    /// Makes a version of the present revision, unless there is one.
    pub fn publish(&mut self, description: Option<String>) -> crate::Result<()> {
        self.published.add(WorkflowVersion {
            definition: self.definition.clone(),
            revision: self.revision.clone(),
            role: self.role.clone(),
            records_data: self.records_data,
            shown: self.shown.clone(),
            created: Timestamp::now(),
            description,
        })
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
        states_arn(&self.region, kind, &self.name.short)
    }

    /// Assigns a new revision if this record differs from `old` in more than its tags, versions
    /// and aliases, and has no new revision yet.
    pub fn revise_if_changed(&mut self, old: &Self) {
        let retagged = Self {
            tags: self.tags.clone(),
            published: self.published.clone(),
            ..old.clone()
        };
        if self.revision == old.revision && *self != retagged {
            (self.revision, self.updated) = (new_id(), Timestamp::now());
        }
    }
}
