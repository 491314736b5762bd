//! One run of a state machine.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Environment, Payload, StateMachine, TaskId, TaskOutcome};

/// What the context object says about an execution.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    /// `Execution.Id`.
    pub execution_arn: String,
    /// `Execution.Name`.
    pub execution_name: String,
    /// `StateMachine.Id`.
    pub machine_arn: String,
    /// `StateMachine.Name`.
    pub machine_name: String,
    /// `Execution.RoleArn`.
    pub role_arn: String,
    /// The time of day at which [`Environment::elapsed`] was zero.
    pub started: SystemTime,
    /// Whether events carry inputs and outputs.
    pub records_data: bool,
}

/// Where an execution stands.
#[derive(Clone, Debug)]
pub enum Progress {
    /// Advance it again when a task finishes, or at `until`.
    Waiting {
        /// In terms of [`Environment::elapsed`]; at most the time-out.
        until: Duration,
    },
    /// It has ended.
    Done(Outcome),
}

/// How an execution ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// With this output, which is valid JSON.
    Succeeded(Payload),
    /// With an error that nothing caught.
    Failed(Failure),
    /// At the machine's time-out.
    TimedOut,
}

/// An error of the States Language.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The name that retriers and catchers match.
    pub error: Option<String>,
    /// The details.
    pub cause: Option<String>,
}

/// One run of a state machine.
pub struct Execution {
    input: Payload,
}

impl Execution {
    /// An execution that has yet to enter its first state.
    pub fn new(_machine: Rc<StateMachine>, _context: Context, input: Payload) -> Self {
        Self { input }
    }

    /// Runs until all that is left waits, or for a bounded number of steps.
    pub fn advance(&mut self, _env: &mut dyn Environment) -> Progress {
        Progress::Done(Outcome::Succeeded(self.input.clone()))
    }

    /// Takes a call's outcome, which has its effect at the next advance.
    pub fn finish_task(&mut self, _id: TaskId, _outcome: TaskOutcome) {}

    /// Cancels every task.
    pub fn abort(&mut self, _env: &mut dyn Environment) {}
}
