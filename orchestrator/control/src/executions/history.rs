//! Reads an execution's history, in pieces or as a timeline.

use std::sync::Arc;

use fcfaas_model::catalog::WorkflowRecord;
use fcfaas_model::{Context, Result};
use fcfaas_store::Store;
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::durable::Source;
use fcfaas_workflow::history::{Mark, Span, timeline};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::queue::{Live, WorkflowId};
use super::record::{End, ExecutionId, ExecutionRecord, host_event};
use super::standing::{OpenCallback, after, between};
use super::{Executions, storage};
use crate::peers::{Answerers, Question};

/// A piece of a history ends once it has this size.
const MAX_PIECE_BYTES: usize = 4 << 20;
const MAX_WAITS_SHOWN: usize = 100;

/// Which events to read. An event's place is its position in the history, from 0.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct HistoryRange {
    /// The place of the last event that the reader has.
    pub after: Option<usize>,
    pub is_reversed: bool,
    pub count: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HistoryPage {
    /// Each with its place.
    pub events: Vec<(usize, Box<RawValue>)>,
    pub has_more: bool,
}

/// An execution as `fcfaas workflow show` draws it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Timeline {
    pub accepted: Timestamp,
    /// The time from its start to its end, or until now.
    pub age_us: u64,
    pub end: Option<End>,
    pub spans: Vec<Span>,
    pub waits: Vec<Wait>,
}

/// Something that a state of a Standard execution waits for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Wait {
    pub state: String,
    pub what: String,
    /// When the timer ends, or the task times out.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize)]
struct ReadHistory(WorkflowId, ExecutionId, HistoryRange);

#[derive(Clone, Serialize, Deserialize)]
struct ReadTimeline(WorkflowId, ExecutionId);

impl Question for ReadHistory {
    const TOPIC: &str = "read history";
    type Answerer = Executions;
    type Answer = Option<HistoryPage>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        executions
            .with_events(&self.0, &self.1, move |events| events.page(self.2))
            .await
    }
}

impl Question for ReadTimeline {
    const TOPIC: &str = "read timeline";
    type Answerer = Executions;
    type Answer = Option<Timeline>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        executions
            .with_events(&self.0, &self.1, |events| events.timeline())
            .await
    }
}

impl Executions {
    pub(super) fn answer_readers_with(self: &Arc<Self>, answerers: &mut Answerers) {
        answerers.add::<ReadHistory>(self);
        answerers.add::<ReadTimeline>(self);
    }

    pub async fn history(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
        range: HistoryRange,
    ) -> Result<Option<HistoryPage>> {
        self.ask_holder(ReadHistory(workflow.into(), id.clone(), range))
            .await
    }

    pub async fn timeline(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<Option<Timeline>> {
        self.ask_holder(ReadTimeline(workflow.into(), id.clone()))
            .await
    }

    async fn with_events<T: Send + 'static>(
        self: &Arc<Self>,
        workflow: &WorkflowId,
        id: &ExecutionId,
        read: impl FnOnce(&mut Events<'_>) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some(live) = self.find(workflow, id) else {
            return Ok(None);
        };
        let Some(record) = self.edit(&live).await?.read().await? else {
            return Ok(None);
        };
        let record = live.with_history(record).await?;
        let read = self.records.with_store(move |store| {
            let (key, page) = (&live.key, None);
            read(&mut Events {
                store,
                key,
                record,
                page,
            })
        });
        read.await.map(Some)
    }
}

impl Live {
    /// Gives a running Express execution's record the events of its attempt so far.
    pub async fn with_history(&self, mut record: ExecutionRecord) -> Result<ExecutionRecord> {
        let history = self
            .running
            .lock()
            .as_ref()
            .and_then(|it| it.history.clone());
        let Some(history) = history.filter(|_| record.end.is_none()) else {
            return Ok(record);
        };
        let filled = blocking(move || {
            record.set_history(&history);
            Ok(record)
        });
        filled.await.context("cannot keep its history")
    }
}

/// One execution's events, wherever they are stored. Its calls block.
struct Events<'e> {
    store: &'e Store,
    key: &'e str,
    record: ExecutionRecord,
    /// The number and the events of the page that was read last.
    page: Option<(usize, Vec<Box<RawValue>>)>,
}

/// The members of a stored event that the host reads.
#[derive(Deserialize)]
struct Marked {
    id: u64,
    fcfaas: Option<Mark>,
}

impl Events<'_> {
    fn page(&mut self, range: HistoryRange) -> Result<HistoryPage> {
        let count = 1 + self.record.event_count() + usize::from(self.record.end.is_some());
        let mut places: Box<dyn Iterator<Item = usize>> = match range.is_reversed {
            false => Box::new(range.after.map_or(0, |it| it.saturating_add(1))..count),
            true => Box::new((0..range.after.unwrap_or(count).min(count)).rev()),
        };
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < range.count
            && bytes < MAX_PIECE_BYTES
            && let Some(place) = places.next()
        {
            let event = self.at(place)?;
            bytes += event.get().len();
            events.push((place, event));
        }
        let has_more = places.next().is_some();
        Ok(HistoryPage { events, has_more })
    }

    fn at(&mut self, place: usize) -> Result<Box<RawValue>> {
        let Some(mut index) = place.checked_sub(1) else {
            return Ok(to_raw_value(&self.opening())?);
        };
        let pages = self.record.journal.iter().flat_map(|it| &it.pages);
        for (number, &count) in pages.enumerate() {
            if index < count {
                if self.page.as_ref().is_none_or(|it| it.0 != number) {
                    self.page = Some((number, storage::read_page(self.store, self.key, number)?));
                }
                let event = self.page.as_ref().and_then(|it| it.1.get(index));
                return event.cloned().context("a page of the history is too short");
            }
            index -= count;
        }
        if let Some(event) = self.record.history.get(index) {
            return Ok(event.clone());
        }
        let previous: Marked = serde_json::from_str(self.at(place - 1)?.get())?;
        let end = self
            .record
            .end
            .as_ref()
            .context("the history has no such event")?;
        Ok(to_raw_value(&end.event(previous.id))?)
    }

    fn opening(&self) -> serde_json::Value {
        let ExecutionRecord {
            workflow,
            qualifiers,
            ..
        } = &self.record;
        let details = json!({
            "input": self.record.input,
            "inputDetails": {"truncated": false},
            "roleArn": workflow.role_arn(),
            "stateMachineVersionArn": qualifiers.version.map(|it| format!("{}:{it}", workflow.arn())),
            "stateMachineAliasArn": qualifiers.alias.as_ref().map(|it| format!("{}:{it}", workflow.arn())),
        });
        host_event("Started", 0, self.record.accepted, details)
    }

    fn timeline(&mut self) -> Result<Timeline> {
        let mut marks = Vec::new();
        for place in 1..=self.record.event_count() {
            marks.extend(serde_json::from_str::<Marked>(self.at(place)?.get())?.fcfaas);
        }
        let ExecutionRecord {
            accepted,
            end,
            journal,
            ..
        } = &self.record;
        marks.extend(end.as_ref().map(|it| it.mark(*accepted)));
        let standing = journal.iter().map(|it| &it.standing);
        let timers = standing
            .clone()
            .flat_map(|it| &it.timers)
            .map(|timer| Wait {
                state: timer.state.clone(),
                what: if timer.is_retry { "a retry" } else { "a timer" }.to_owned(),
                until: Some(after(*accepted, timer.at)),
            });
        let callbacks = standing.flat_map(|it| it.callbacks.values());
        let callbacks = callbacks.filter(|it| !it.is_answered).map(wait_of);
        let age = between(
            *accepted,
            end.as_ref().map_or_else(Timestamp::now, |it| it.time),
        );
        Ok(Timeline {
            accepted: *accepted,
            age_us: age.as_micros().try_into()?,
            end: end.clone(),
            spans: timeline(marks),
            waits: timers.chain(callbacks).take(MAX_WAITS_SHOWN).collect(),
        })
    }
}

fn wait_of(open: &OpenCallback) -> Wait {
    Wait {
        state: open.callback.state.clone(),
        what: match &open.callback.source {
            Source::Token => "a call with its task token".to_owned(),
            Source::Activity { name, .. } if open.started.is_none() => {
                format!("a worker of the activity {name}")
            }
            Source::Activity { name, .. } => format!("the result of the activity {name}"),
            Source::Child => format!(
                "the end of {}",
                open.child.as_deref().unwrap_or("another execution")
            ),
        },
        until: open.deadline().map(|(time, _)| time),
    }
}
