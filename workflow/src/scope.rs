//! The data that an expression can read.

use std::cell::{OnceCell, RefCell};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::durable::Redrive;
use crate::failure::{Fault, TIMEOUT};
use crate::value::{Value, ValueError};
use crate::variables::Variables;
use crate::{Environment, time};

/// The facts about an execution that the context object (`$$`) exposes.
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
    /// Whether events carry inputs and outputs. Small payloads must then be read.
    pub records_data: bool,
}

/// The data that all states of an execution share.
pub struct Globals {
    pub context: Context,
    pub input: Value,
    pub timeout: Duration,
    pub redrive: Option<Redrive>,
    /// Replaces the context object in a trial.
    pub given_context: Option<Value>,
    /// `$$.Execution`, once it has been asked for.
    execution: OnceCell<Value>,
}

impl Globals {
    pub fn new(context: Context, input: Value, timeout: Duration) -> Self {
        Self {
            context,
            input,
            timeout,
            redrive: None,
            given_context: None,
            execution: OnceCell::new(),
        }
    }

    fn time_at(&self, elapsed: Duration) -> Value {
        let time = time::after(self.context.started, elapsed);
        format!("{time:.3}").as_str().into()
    }

    fn execution(&self) -> Result<Value, ValueError> {
        if let Some(known) = self.execution.get() {
            return Ok(known.clone());
        }
        let redrives = self.redrive.map_or(0, |it| it.count);
        let always = [
            ("Id", self.context.execution_arn.as_str().into()),
            ("Input", self.input.clone()),
            ("StartTime", self.time_at(Duration::ZERO)),
            ("Name", self.context.execution_name.as_str().into()),
            ("RoleArn", self.context.role_arn.as_str().into()),
            ("RedriveCount", i64::from(redrives).into()),
        ];
        let redriven = self.redrive.map(|it| ("RedriveTime", self.time_at(it.at)));
        let execution = Value::record(always.into_iter().chain(redriven))?;
        Ok(self.execution.get_or_init(|| execution).clone())
    }
}

/// The clock and the randomness of an [`Environment`], through a shared reference.
pub trait SharedEnv {
    fn elapsed(&self) -> Duration;
    fn fill_random(&self, bytes: &mut [u8]);
}

impl SharedEnv for RefCell<&mut dyn Environment> {
    fn elapsed(&self) -> Duration {
        self.borrow().elapsed()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.borrow_mut().fill_random(bytes);
    }
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub env: &'a dyn SharedEnv,
    pub globals: &'a Globals,
    pub variables: &'a Variables,
    pub state: &'a str,
    pub entered: Duration,
    /// The number of retries so far, for the types of state that can retry.
    pub retry_count: Option<usize>,
    /// The state's input, before any `InputPath`.
    pub input: &'a Value,
    /// `$states.result`, or in a catcher `$states.errorOutput`.
    pub outcome: Option<&'a Value>,
    /// The index and the value, in an `ItemSelector`.
    pub item: Option<(usize, &'a Value)>,
    /// The task token, in the arguments of a task that ends by a callback.
    pub token: Option<&'a str>,
}

impl Scope<'_> {
    /// Builds the context object. If `only` is set, builds just that member of it.
    pub fn context(&self, only: Option<&str>) -> Result<Value, ValueError> {
        if let Some(given) = &self.globals.given_context {
            return given.parsed().cloned();
        }
        let mut sections = Vec::new();
        for name in ["Execution", "StateMachine", "State", "Task", "Map"] {
            if only.is_none_or(|only| only == name) {
                sections.extend(self.context_section(name)?.map(|section| (name, section)));
            }
        }
        Value::record(sections)
    }

    fn context_section(&self, name: &str) -> Result<Option<Value>, ValueError> {
        let context = &self.globals.context;
        let section = match (name, self.item) {
            ("Execution", _) => self.globals.execution(),
            ("StateMachine", _) => Value::record([
                ("Id", context.machine_arn.as_str().into()),
                ("Name", context.machine_name.as_str().into()),
            ]),
            ("State", _) => {
                let always = [
                    ("Name", self.state.into()),
                    ("EnteredTime", self.globals.time_at(self.entered)),
                ];
                let retries = self.retry_count.map(|count| ("RetryCount", count.into()));
                Value::record(always.into_iter().chain(retries))
            }
            ("Task", _) if self.token.is_some() => {
                Value::record(self.token.map(|token| ("Token", token.into())))
            }
            ("Map", Some((index, value))) => {
                let item = Value::record([("Index", index.into()), ("Value", value.clone())])?;
                Value::record([("Item", item)])
            }
            _ => return Ok(None),
        };
        section.map(Some)
    }

    pub fn now(&self) -> Timestamp {
        time::after(self.globals.context.started, self.env.elapsed())
    }

    /// Fails once the execution's time is up, which stops a state with many costly expressions.
    pub fn time_left(&self) -> Result<Duration, Fault> {
        let left = self.globals.timeout.checked_sub(self.env.elapsed());
        left.ok_or_else(|| Fault::new(TIMEOUT, "the execution's time is up"))
    }
}
