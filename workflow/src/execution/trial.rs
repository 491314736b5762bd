//! Runs a single state, and reports what it did, as Step Functions' TestState does.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::Outcome;
use super::restoring::data_of;
use super::runner::{Activity, Runner};
use super::step::{Run, StepError, Stepped, Turn};
use crate::failure::{Failure, Fault};
use crate::value::{Str, Value, payload_of};

/// A request to test a machine's first state. Its texts are valid JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    /// The state's input.
    pub input: String,
    /// An object with the variables that the state sees.
    pub variables: Option<String>,
    /// Replaces the context object.
    pub context: Option<String>,
    /// Replaces the work of a Task, Parallel or Map state, by a result or a failure.
    pub mock: Option<Result<String, Failure>>,
    /// How often each retrier counts as used.
    pub retries: usize,
    /// Whether the report has the data at each stage of the state.
    pub is_inspected: bool,
}

/// A trial in progress.
pub struct Inspection {
    trial: Trial,
    stages: Map<String, Json>,
    /// The failure that a retrier or catcher was looked for, with AWS's details of what was found.
    failure: Option<(Failure, Json)>,
}

impl Inspection {
    /// Prepares `root` for the trial.
    pub fn begin(trial: Trial, root: &mut Runner, retriers: usize) -> Result<Self, Fault> {
        if let Some(variables) = trial.variables.as_deref().map(data_of).transpose()? {
            let variables = variables.parsed()?.as_object();
            let variables: &[(Str, Value)] = variables.map_or(&[], |it| it.members());
            root.variables.assign(variables)?;
        }
        root.visit.retries = vec![trial.retries; retriers];
        Ok(Self {
            stages: Map::from_iter([("input".into(), trial.input.as_str().into())]),
            failure: None,
            trial,
        })
    }
}

impl Run<'_> {
    /// The trial, if `runner` is the one that it tests.
    fn inspection(&mut self, runner: &Runner) -> Option<&mut Inspection> {
        (self.inspection.as_deref_mut()).filter(|_| runner.parent.is_none())
    }

    /// Notes the data at one stage of a tested state.
    pub fn inspect(&mut self, runner: &Runner, stage: &str, data: &Value) {
        if let Some(inspection) = self.inspection(runner) {
            (inspection.stages).insert(stage.into(), data.to_text().ok().into());
        }
    }

    /// Notes how a tested state handles a failure.
    pub fn inspect_failure(&mut self, runner: &Runner, failure: &Failure, how: impl Fn() -> Json) {
        if let Some(inspection) = self.inspection(runner) {
            inspection.failure = Some((failure.clone(), how()));
        }
    }

    /// Ends a tested state's attempt with its mock, if it has one.
    pub fn mock(&mut self, runner: &mut Runner) -> Option<Turn> {
        let exit = &self.state(runner).exit;
        let leave = match self.inspection(runner)?.trial.mock.take()? {
            Ok(result) => data_of(&result).and_then(|it| self.leave(runner, exit, it)),
            Err(failure) => return Some(Err(StepError::Failure(failure))),
        };
        Some(leave.map_err(StepError::from))
    }

    /// Ends the execution with the trial's report, if the tested state's attempt is over.
    pub fn end_trial(&mut self, runner: &Runner, turn: &Result<Stepped, Failure>) -> bool {
        let states = self.states;
        let Some(inspection) = self.inspection(runner) else {
            return false;
        };
        let (handled, details) = inspection.failure.take().unzip();
        let (status, failure) = match (turn, &runner.activity) {
            (Ok(Stepped::Waits), Activity::BackingOff) => ("RETRIABLE", handled),
            (Ok(Stepped::Waits), _) => return false,
            (Ok(_), _) if handled.is_some() => ("CAUGHT_ERROR", handled),
            (Ok(_), _) => ("SUCCEEDED", None),
            (Err(failure), _) => ("FAILED", Some(failure.clone())),
        };
        let Failure { error, cause } = failure.unwrap_or_default();
        let mut report = json!({"status": status, "error": error, "cause": cause});
        if let Ok(Stepped::Leaves(output, next)) = turn {
            report["output"] = output.to_text().ok().into();
            report["nextState"] = next.map(|it| states[it.0].name.as_str()).into();
        }
        if inspection.trial.is_inspected {
            let mut variables = Vec::from_iter(runner.variables.own());
            variables.sort_by(|left, right| left.0.cmp(&right.0));
            let variables = Value::object(variables).and_then(|it| it.to_text());
            report["inspectionData"] = std::mem::take(&mut inspection.stages).into();
            report["inspectionData"]["variables"] = variables.ok().into();
            report["inspectionData"]["errorDetails"] = details.into();
        }
        let report = payload_of(&report.to_string()).map_err(Fault::from);
        self.scheduler.outcome = Some(report.map_or_else(Outcome::from, Outcome::Succeeded));
        true
    }
}
