//! An execution's main record. `docs/internals/journal.md` has the format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fcfaas_engine::workflow::{Ending, History};
use fcfaas_model::catalog::{Qualifiers, WorkflowRecord};
use fcfaas_store::{Digest, Record, Table};
use fcfaas_workflow::durable::Redrive;
use fcfaas_workflow::history::{Limits, MARK, Mark};
use fcfaas_workflow::{Event, Failure, MachineType};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::standing::{Change, Entry, Standing, after, between, bytes_of, json_bytes};

/// The size that a record is counted as, besides its texts.
const OVERHEAD_BYTES: usize = 1024;
/// The version of the journals that this release writes, and the latest that it reads.
pub const JOURNAL_VERSION: u32 = 1;
/// As on AWS.
const REDRIVE_PERIOD: Duration = Duration::from_secs(14 * 86_400);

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
    /// The workflow as it was when the execution was accepted.
    #[serde(with = "with_name")]
    pub workflow: Arc<WorkflowRecord>,
    #[serde(default)]
    pub qualifiers: Qualifiers,
    /// Set if a task of another execution waits for this one.
    pub parent: Option<Parent>,
    /// The caller's JSON text, unchanged.
    pub input: String,
    pub trace_id: Option<String>,
    pub accepted: Timestamp,
    /// Raised before each attempt at an Express execution, so that none is retried for ever.
    pub attempts: u32,
    pub end: Option<End>,
    /// The events after the journal's pages, without the execution's first and last. They are in
    /// AWS's form, which unlike the interpreter's never changes.
    pub history: Vec<Box<RawValue>>,
    /// Set if the execution runs as Standard.
    pub journal: Option<Journal>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    pub token: String,
    /// Whether the task gets the input and output as JSON, rather than as strings.
    pub wants_json: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    pub version: u32,
    /// The interpreter's saved state.
    pub parts: BTreeMap<String, String>,
    pub standing: Standing,
    /// The number of the first entry that this record lacks.
    pub next_entry: u32,
    /// How many events each page of earlier history has.
    pub pages: Vec<usize>,
    pub page_bytes: u64,
    /// The `clientToken` of the latest redrive.
    pub redrive_token: Option<String>,
}

impl Journal {
    pub fn new(accepted: Timestamp) -> Self {
        let standing = Standing {
            last_event: 1,
            changed: accepted,
            ..Standing::default()
        };
        Self {
            version: JOURNAL_VERSION,
            standing,
            ..Self::default()
        }
    }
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
    /// A failure that the host itself has found.
    pub fn of_host(cause: &str) -> Self {
        Self::without_output(
            Status::Failed,
            Failure::new(Some("States.Runtime"), Some(cause)),
        )
    }

    /// The end in a timeline that began at `start`.
    pub fn mark(&self, start: Timestamp) -> Mark {
        Mark::of_end(
            between(start, self.time)
                .as_micros()
                .try_into()
                .unwrap_or(u64::MAX),
        )
    }

    /// The history's last event.
    pub fn event(&self, previous_id: u64) -> Value {
        let how = match self.status {
            Status::Succeeded => "Succeeded",
            Status::TimedOut => "TimedOut",
            Status::Aborted => "Aborted",
            Status::Failed | Status::Running => "Failed",
        };
        let details = json!({
            "output": self.output,
            "outputDetails": self.output.as_ref().map(|_| json!({"truncated": false})),
            "error": self.error,
            "cause": self.cause,
        });
        host_event(how, previous_id, self.time, details)
    }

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

/// An event of the execution as a whole, in AWS's form. Null details are left out.
pub fn host_event(what: &str, previous_id: u64, time: Timestamp, mut details: Value) -> Value {
    details
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.retain(|_, value| !value.is_null()));
    json!({
        "id": previous_id.saturating_add(1),
        "previousEventId": previous_id,
        "timestamp": time.as_millisecond() as f64 / 1000.0,
        "type": format!("Execution{what}"),
        format!("execution{what}EventDetails"): details,
    })
}

pub fn in_aws_form(events: &[Event], began: Timestamp) -> Vec<Box<RawValue>> {
    let began = began.try_into().unwrap_or(UNIX_EPOCH);
    let convert = |event: &Event| to_raw_value(&event.to_aws(began)).ok();
    events.iter().filter_map(convert).collect()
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

    /// The record's approximate size on disk, without its pages.
    pub fn bytes(&self) -> u64 {
        let ended = (self.end.iter()).flat_map(|end| [&end.output, &end.error, &end.cause]);
        let texts = ended
            .flatten()
            .chain([&self.input, &self.workflow.definition])
            .map(String::len);
        let journal = self.journal.as_ref().map_or(0, |it| {
            let parts = it.parts.iter().map(|(name, text)| name.len() + text.len());
            parts.sum::<usize>() as u64 + json_bytes(&it.standing)
        });
        (texts.sum::<usize>() + OVERHEAD_BYTES) as u64 + bytes_of(&self.history) + journal
    }

    /// Replaces an Express execution's history by that of its latest attempt.
    pub fn set_history(&mut self, history: &History) {
        let began = history.began().and_then(|it| it.try_into().ok());
        self.history = in_aws_form(&history.events(), began.unwrap_or(self.accepted));
    }

    /// How many events the history has, without the first and the last.
    pub fn event_count(&self) -> usize {
        let pages = self.journal.iter().flat_map(|it| &it.pages);
        pages.sum::<usize>() + self.history.len()
    }

    pub fn apply(&mut self, entry: Entry) {
        let Some(journal) = &mut self.journal else {
            return;
        };
        journal.standing.apply(&entry);
        journal.next_entry += 1;
        if let Change::Step {
            mut step, events, ..
        } = entry.change
        {
            step.apply_to(&mut journal.parts);
            self.history.extend(events);
        }
    }

    /// Ends the execution, and drops what only a redrive could need if there can be none.
    pub fn finish(&mut self, end: End) {
        if let Some(Journal {
            parts, standing, ..
        }) = &mut self.journal
        {
            standing.close();
            parts.retain(|_, _| end.status != Status::Succeeded);
        }
        self.end = Some(end);
    }

    /// How often it has been redriven, and when last.
    pub fn redriven(&self) -> Option<(u32, Timestamp)> {
        let redrive = self.journal.as_ref()?.standing.redrive?;
        Some((redrive.count, after(self.accepted, redrive.at)))
    }

    /// Fails with the reason unless it can be redriven. The wording is AWS's.
    pub fn check_redrive(&self) -> Result<(), &'static str> {
        let (Some(journal), end) = (&self.journal, &self.end) else {
            return Err("Execution is of type EXPRESS and cannot be redriven");
        };
        match end {
            None => Err("Execution is RUNNING and cannot be redriven"),
            Some(end) if end.status == Status::Succeeded => {
                Err("Execution is SUCCEEDED and cannot be redriven")
            }
            Some(end) if after(end.time, REDRIVE_PERIOD) < Timestamp::now() => {
                Err("Execution redrivable period exceeded")
            }
            _ if journal.standing.is_unsaved => Err("Execution data limit exceeded"),
            _ if journal.standing.last_event >= Limits::of(MachineType::Standard).events as u64 => {
                Err("Execution history event limit exceeded")
            }
            _ => Ok(()),
        }
    }

    /// Lets it go on from where it failed. [`Self::check_redrive`] must have passed.
    pub fn redrive(&mut self, client_token: String) {
        let Some((journal, end)) = self.journal.as_mut().zip(self.end.take()) else {
            return;
        };
        let (standing, now) = (&mut journal.standing, Timestamp::now());
        let count = standing.redrive.map_or(1, |it| it.count + 1);
        let mut ended = end.event(standing.last_event);
        ended[MARK] = json!(end.mark(self.accepted));
        let events = [
            ended,
            host_event(
                "Redriven",
                standing.last_event + 1,
                now,
                json!({"redriveCount": count}),
            ),
        ];
        self.history.extend(events.iter().flat_map(to_raw_value));
        let (at, is_new) = (between(self.accepted, now), true);
        standing.redrive = Some(Redrive { count, at, is_new });
        standing.last_event += 2;
        (standing.wake, standing.changed) = (Duration::ZERO, now);
        journal.redrive_token = Some(client_token);
    }
}

/// Serialises a workflow's record with its name, which is otherwise only in the record's key.
mod with_name {
    use std::sync::Arc;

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

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Arc<WorkflowRecord>, D::Error> {
        let Named { name, record } = Named::deserialize(from)?;
        Ok(WorkflowRecord { name, ..record }.into())
    }
}
