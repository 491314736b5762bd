//! An execution on disk. It is one file, so each step in its life is one atomic write.

use std::time::UNIX_EPOCH;

use fcfaas_engine::workflow::{Ending, History};
use fcfaas_model::catalog::WorkflowRecord;
use fcfaas_store::{Digest, Record, Table};
use fcfaas_workflow::{Event, Failure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// The size that a record is counted as, besides its texts.
const OVERHEAD_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    /// Running, or waiting for its turn.
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Aborted,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExecutionRecord {
    pub id: ExecutionId,
    /// The workflow as it was when the latest attempt began.
    #[serde(with = "with_name")]
    pub workflow: WorkflowRecord,
    /// The caller's JSON text, unchanged.
    pub input: String,
    pub trace_id: Option<String>,
    pub accepted: Timestamp,
    /// Raised before each attempt, so an execution that kills the daemon is not retried for ever.
    pub attempts: u32,
    pub end: Option<End>,
    /// The latest attempt's events, without the first and the last. They are in AWS's form,
    /// which unlike the interpreter's never changes.
    pub history: Vec<Box<RawValue>>,
}

/// The end of an execution's ARN: its name, and then `:UUID` if the name was in use.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ExecutionId(pub String);

impl ExecutionId {
    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(name, _)| name)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct End {
    pub status: Status,
    pub time: Timestamp,
    /// JSON text.
    pub output: Option<String>,
    pub error: Option<String>,
    pub cause: Option<String>,
}

impl End {
    pub fn without_output(status: Status, Failure { error, cause }: Failure) -> Self {
        Self {
            status,
            time: Timestamp::now(),
            output: None,
            error,
            cause,
        }
    }
}

impl From<Ending> for End {
    fn from(ending: Ending) -> Self {
        let (status, output, error, cause) = match ending {
            Ending::Succeeded(json) => {
                (Status::Succeeded, String::from_utf8(json).ok(), None, None)
            }
            Ending::Failed(Failure { error, cause }) => (Status::Failed, None, error, cause),
            Ending::TimedOut => (
                Status::TimedOut,
                None,
                Some("States.Timeout".to_owned()),
                Some("the execution passed its time-out".to_owned()),
            ),
            Ending::Aborted => (Status::Aborted, None, None, None),
        };
        Self {
            output,
            ..Self::without_output(status, Failure { error, cause })
        }
    }
}

impl Record for ExecutionRecord {
    const TABLE: Table = Table::Executions;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

impl ExecutionRecord {
    pub fn status(&self) -> Status {
        self.end.as_ref().map_or(Status::Running, |end| end.status)
    }

    /// The record's approximate size on disk.
    pub fn bytes(&self) -> u64 {
        let ended = (self.end.iter()).flat_map(|end| [&end.output, &end.error, &end.cause]);
        let texts = ended
            .flatten()
            .chain([&self.input, &self.workflow.definition])
            .map(String::len);
        let events = self.history.iter().map(|event| event.get().len());
        (texts.chain(events).sum::<usize>() + OVERHEAD_BYTES) as u64
    }

    pub fn set_history(&mut self, history: &History) {
        let began = history
            .began()
            .or(self.accepted.try_into().ok())
            .unwrap_or(UNIX_EPOCH);
        let in_aws_form = |event: &Event| to_raw_value(&event.to_aws(began, true)).ok();
        self.history = history.events().iter().filter_map(in_aws_form).collect();
    }
}

/// Serialises a workflow's record with its name, which is otherwise only in the record's key.
mod with_name {
    use fcfaas_model::catalog::{Name, WorkflowRecord};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Named<T> {
        name: Name,
        record: T,
    }

    pub fn serialize<S: Serializer>(record: &WorkflowRecord, to: S) -> Result<S::Ok, S::Error> {
        let name = record.name.clone();
        Named { name, record }.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<WorkflowRecord, D::Error> {
        let Named { name, record } = Named::deserialize(from)?;
        Ok(WorkflowRecord { name, ..record })
    }
}
