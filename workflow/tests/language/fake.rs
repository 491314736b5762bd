//! Runs an execution against a virtual clock and a few functions.
//!
//! | Function | What it does |
//! |---|---|
//! | `sleep` | Returns its event after that many seconds, or raises `Negative` after as many |
//! | `raise` | Raises the error that its event names |
//! | `flaky` | Raises `First`, then `Second`, and so on in turn |
//! | `busy` | Is refused |
//! | `hang` | Never ends |
//! | `say` | Returns the text in its event, JSON or not |
//! | `sink` | Returns 0 |
//! | Any other | Returns its event, unread |

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use fcfaas_workflow::{
    Call, Context, Environment, Event, Execution, Outcome, Payload, Progress, StateMachine, TaskId,
    TaskOutcome,
};
use serde_json::{Value, json};

/// 2030-01-01T00:00:00Z
pub fn started() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_456_000)
}

pub fn payload(text: impl ToString) -> Payload {
    Rc::new(text.to_string().into_bytes())
}

pub fn text(payload: &Payload) -> &str {
    str::from_utf8(payload.bytes()).unwrap()
}

pub fn returned(payload: Payload) -> TaskOutcome {
    TaskOutcome::Returned {
        payload,
        request_id: "request".into(),
        version: "7".into(),
    }
}

pub fn execution(definition: &Value, input: Payload, records_data: bool) -> Execution {
    let machine = StateMachine::parse(&definition.to_string()).unwrap();
    Execution::new(machine.into(), context(records_data), input)
}

pub fn context(records_data: bool) -> Context {
    Context {
        execution_arn: "arn:aws:states:moon-1:0:execution:machine:run".into(),
        execution_name: "run".into(),
        machine_arn: "arn:aws:states:moon-1:0:stateMachine:machine".into(),
        machine_name: "machine".into(),
        role_arn: "role".into(),
        started: started(),
        records_data,
    }
}

#[derive(Default)]
pub struct Fake {
    pub now: Duration,
    pub seed: u64,
    /// The calls, each with the time at which it started.
    pub calls: Vec<(Duration, Call)>,
    pub running: BTreeMap<TaskId, (Duration, TaskOutcome)>,
    /// How long each call waits for its turn.
    pub queueing: Duration,
    pub began: BTreeMap<TaskId, Duration>,
    pub most_running: usize,
    pub cancelled: Vec<TaskId>,
    pub events: Vec<Event>,
}

impl Fake {
    pub fn finish(&mut self, mut execution: Execution) -> Outcome {
        loop {
            let until = match execution.advance(self) {
                Progress::Waiting { until } => until,
                Progress::Done(outcome) => {
                    assert!(self.running.is_empty(), "a task outlives its execution");
                    return outcome;
                }
            };
            // The execution has only paused.
            if until <= self.now {
                continue;
            }
            self.now = self
                .running
                .values()
                .map(|(end, _)| *end)
                .fold(until, Duration::min);
            self.running.retain(|id, (end, outcome)| {
                if *end <= self.now {
                    execution.finish_task(*id, outcome.clone());
                }
                *end > self.now
            });
        }
    }

    pub fn call_seconds(&self) -> Vec<f64> {
        self.calls.iter().map(|(at, _)| at.as_secs_f64()).collect()
    }

    /// How long the call takes, and how it ends.
    fn perform(&self, call: &Call) -> (Duration, TaskOutcome) {
        let event = || serde_json::from_slice(call.payload.bytes()).unwrap_or(Value::Null);
        let raised = |name: Value| TaskOutcome::Raised {
            error: json!({ "errorType": name }).to_string().into(),
        };
        let echo = returned(call.payload.clone());
        let outcome = match call.function.as_str() {
            "sleep" => {
                let seconds = event().as_i64().unwrap_or(0);
                let outcome = if seconds < 0 {
                    raised("Negative".into())
                } else {
                    echo
                };
                return (Duration::from_secs(seconds.unsigned_abs()), outcome);
            }
            "hang" => return (Duration::MAX, echo),
            "raise" => raised(event()),
            "flaky" => raised(["First", "Second"][self.calls.len() % 2].into()),
            "busy" => TaskOutcome::Refused {
                exception: "TooManyRequestsException".into(),
                message: "no room".into(),
            },
            "say" => returned(payload(event().as_str().unwrap_or_default())),
            "sink" => returned(payload(0)),
            _ => echo,
        };
        (Duration::ZERO, outcome)
    }
}

impl Environment for Fake {
    fn elapsed(&self) -> Duration {
        self.now
    }

    fn fill_random(&mut self, bytes: &mut [u8]) {
        let mut random = fastrand::Rng::with_seed(self.seed);
        random.fill(bytes);
        self.seed = random.u64(..);
    }

    fn start_task(&mut self, id: TaskId, call: Call) {
        let (duration, outcome) = self.perform(&call);
        let began = self.now + self.queueing;
        self.began.insert(id, began);
        self.running
            .insert(id, (began.saturating_add(duration), outcome));
        self.most_running = self.most_running.max(self.running.len());
        self.calls.push((self.now, call));
    }

    fn task_age(&self, id: TaskId) -> Duration {
        self.now.saturating_sub(self.began[&id])
    }

    fn cancel_task(&mut self, id: TaskId) {
        assert!(self.running.remove(&id).is_some(), "{id:?} is not running");
        self.cancelled.push(id);
    }

    fn record(&mut self, event: Event) {
        self.events.push(event);
    }
}

/// The output's text, or `!` and the error.
pub fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Succeeded(output) => text(output).into(),
        Outcome::Failed(failure) => format!("!{}", failure.error.as_deref().unwrap_or_default()),
        Outcome::TimedOut => "timed out".into(),
    }
}

/// Gives the outcome as [`describe`] does.
pub fn run(definition: &Value, input: impl ToString) -> (String, Fake) {
    let mut fake = Fake::default();
    let outcome = fake.finish(execution(definition, payload(input), true));
    (describe(&outcome), fake)
}

/// The cause of an execution that must fail.
pub fn cause(definition: &Value, input: impl ToString) -> String {
    match Fake::default().finish(execution(definition, payload(input), false)) {
        Outcome::Failed(failure) => failure.cause.unwrap_or_default(),
        _ => panic!("it does not fail: {definition}"),
    }
}
