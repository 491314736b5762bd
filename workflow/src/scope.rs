//! What an expression can see.

use std::cell::{OnceCell, RefCell};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::failure::{Fault, TIMEOUT};
use crate::value::{Value, ValueError};
use crate::variables::Variables;
use crate::{Environment, time};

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
    /// Whether events carry inputs and outputs. Small payloads must then be read.
    pub records_data: bool,
}

/// What is the same in every state of an execution.
pub struct Globals {
    pub context: Context,
    pub input: Value,
    pub timeout: Duration,
    /// `$$.Execution`, once it has been asked for.
    execution: OnceCell<Value>,
}

impl Globals {
    pub fn new(context: Context, input: Value, timeout: Duration) -> Self {
        Self {
            context,
            input,
            timeout,
            execution: OnceCell::new(),
        }
    }

    fn time_at(&self, elapsed: Duration) -> Value {
        time::format(time::after(self.context.started, elapsed))
            .as_str()
            .into()
    }

    fn execution(&self) -> Result<Value, ValueError> {
        if let Some(known) = self.execution.get() {
            return Ok(known.clone());
        }
        let execution = Value::record([
            ("Id", self.context.execution_arn.as_str().into()),
            ("Input", self.input.clone()),
            ("StartTime", self.time_at(Duration::ZERO)),
            ("Name", self.context.execution_name.as_str().into()),
            ("RoleArn", self.context.role_arn.as_str().into()),
            ("RedriveCount", 0_i64.into()),
        ])?;
        Ok(self.execution.get_or_init(|| execution).clone())
    }
}

/// The clock and the randomness of an [`Environment`], through a shared reference.
pub trait World {
    fn elapsed(&self) -> Duration;
    fn fill_random(&self, bytes: &mut [u8]);
}

impl World for RefCell<&mut dyn Environment> {
    fn elapsed(&self) -> Duration {
        self.borrow().elapsed()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.borrow_mut().fill_random(bytes);
    }
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub world: &'a dyn World,
    pub globals: &'a Globals,
    pub variables: &'a Variables,
    pub state: &'a str,
    pub entered: Duration,
    /// Only states that can retry have one.
    pub retry_count: Option<usize>,
    /// The state's input, before any `InputPath`.
    pub input: &'a Value,
    /// `$states.result`, or in a catcher `$states.errorOutput`.
    pub outcome: Option<&'a Value>,
    /// The index and the value, in an `ItemSelector`.
    pub item: Option<(usize, &'a Value)>,
}

impl Scope<'_> {
    /// The context object, or as much of it as holds the member `only`.
    pub fn context(&self, only: Option<&str>) -> Result<Value, ValueError> {
        let mut sections = Vec::new();
        for name in ["Execution", "StateMachine", "State", "Map"] {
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
                Value::record(
                    always
                        .into_iter()
                        .chain(self.retry_count.map(|count| ("RetryCount", count.into()))),
                )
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
        time::after(self.globals.context.started, self.world.elapsed())
    }

    /// Stops a state of many costly expressions when the execution's time is up.
    pub fn time_left(&self) -> Result<Duration, Fault> {
        let left = self.globals.timeout.checked_sub(self.world.elapsed());
        left.ok_or_else(|| Fault::new(TIMEOUT, "the execution's time is up"))
    }
}
