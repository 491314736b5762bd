//! Checks a definition and compiles it.
//!
//! A reader that meets a fault reports it and continues with a placeholder, so that one pass finds
//! all faults. A machine with placeholders is never returned.

mod choice;
mod expressions;
mod fields;
mod graph;
mod map;
mod recovery;
mod report;
mod single_state;
mod state;
mod task;
mod uses;

use std::time::Duration;

use crate::kinds::{MachineType, StateType};
use crate::model::{Action, State, StateId};
use crate::setting::{COUNT, STRING, Setting};
use crate::value::{self, Value};
use crate::{
    DefinitionError, MAX_DEFINITION_BYTES, MAX_EXPRESS_DURATION, MAX_STANDARD_DURATION, Problem,
};
use fields::Fields;
use graph::{Builder, Nesting};
use report::{Report, code};
pub use uses::FunctionUse;

/// A definition, checked and compiled.
#[derive(Debug)]
pub struct StateMachine {
    pub(crate) states: Vec<State>,
    pub(crate) start: StateId,
    functions: Vec<FunctionUse>,
    timeout: Duration,
    ineffective: Vec<Problem>,
}

impl StateMachine {
    /// Checks a definition, and reports all of its faults at once.
    pub fn parse(text: &str) -> Result<Self, DefinitionError> {
        let report = Report::default();
        let machine =
            read_document(text, &report).and_then(|document| Self::read(&document, &report));
        let problems = report.into_problems();
        let machine = machine.filter(|_| problems.is_empty());
        machine.ok_or(DefinitionError { problems })
    }

    fn read(document: &Value, report: &Report) -> Option<Self> {
        let mut fields = Fields::of_machine(document, report)?;
        fields.language = fields.query_language().unwrap_or_default();
        fields.given("Version", &STRING);
        let timeout = match fields.given("TimeoutSeconds", &COUNT) {
            None | Some(0) => Duration::MAX,
            Some(seconds) => Duration::from_secs(seconds),
        };
        let mut builder = Builder::new(fields.language);
        let graph = builder.graph(&fields, Nesting::default());
        fields.finish();
        Some(Self {
            start: graph.start,
            functions: graph.functions.into_list(),
            states: builder.into_states(report)?,
            ineffective: report.take_ineffective(),
            timeout,
        })
    }

    /// Each distinct function that a Task names literally, in order of first use.
    pub fn functions(&self) -> Vec<FunctionUse> {
        self.functions.clone()
    }

    /// Whether any state is a Task, even one that computes its function's name.
    pub fn has_tasks(&self) -> bool {
        self.states
            .iter()
            .any(|state| state.of_type == StateType::Task)
    }

    /// Its `TimeoutSeconds`, capped at the limit for its type.
    pub fn timeout(&self, of_type: MachineType) -> Duration {
        self.timeout.min(match of_type {
            MachineType::Express => MAX_EXPRESS_DURATION,
            MachineType::Standard => MAX_STANDARD_DURATION,
        })
    }

    /// Refuses the tasks that a machine of this type cannot wait for.
    pub fn check_type(&self, of_type: MachineType) -> Result<(), DefinitionError> {
        let report = Report::default();
        for state in self
            .states
            .iter()
            .filter(|_| of_type == MachineType::Express)
        {
            if matches!(&state.action, Action::Task(task) if task.kind.has_callback()) {
                let message = "only a Standard workflow can wait for a task token, an activity or \
                    another execution; deploy it with --type standard";
                report.add(code::SCHEMA, Some(&state.name), "Resource", message);
            }
        }
        let problems = report.into_problems();
        (problems.is_empty().then_some(())).ok_or(DefinitionError { problems })
    }

    /// Refuses the fields that have an effect on AWS, and would have none here. [`Self::parse`]
    /// takes them, so that definitions which were stored with them still run.
    pub fn check_as_new(&self) -> Result<(), DefinitionError> {
        let problems = self.ineffective.clone();
        (problems.is_empty().then_some(())).ok_or(DefinitionError { problems })
    }

    /// The name of a Wait state that is given more seconds than an Express execution has.
    pub fn too_long_a_wait_for_express(&self) -> Option<&str> {
        let most = MAX_EXPRESS_DURATION.as_secs();
        let is_long = |it: &&State| matches!(it.action, Action::WaitFor(Setting::Given(seconds)) if seconds >= most);
        self.states.iter().find(is_long).map(|it| &*it.name)
    }

    /// Whether its first state is a Task, Parallel or Map.
    pub fn starts_with_work(&self) -> bool {
        self.states[self.start.0].of_type.does_work()
    }

    /// Whether any task ends by a callback.
    pub fn has_callbacks(&self) -> bool {
        self.check_type(MachineType::Express).is_err()
    }
}

fn read_document(text: &str, report: &Report) -> Option<Value> {
    if text.len() > MAX_DEFINITION_BYTES {
        let message = format!("it is larger than {} MiB", MAX_DEFINITION_BYTES >> 20);
        report.add(code::SCHEMA, None, "", &message);
        return None;
    }
    let (document, duplicates) = value::read_noting_duplicates(text.as_bytes())
        .inspect_err(|error| {
            // Prefer serde_json's message, which has a line and a column.
            let message = match serde_json::from_str::<serde::de::IgnoredAny>(text) {
                Ok(_) => error.to_string(),
                Err(explained) => format!("it is not valid JSON: {explained}"),
            };
            report.add(code::INVALID_JSON, None, "", &message);
        })
        .ok()?;
    for (_, name) in duplicates.iter().filter(|(owner, _)| owner == "States") {
        report.duplicate_state(name);
    }
    Some(document)
}
