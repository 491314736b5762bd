//! Events in the form of `GetExecutionHistory`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value, json};

use super::{Data, Event, Kind, MARK};
use crate::failure::{Failure, TIMEOUT};
use crate::kinds::StateType;
use crate::task_kind::TaskKind;

impl Event {
    /// The event as `GetExecutionHistory` returns it, with any [`Mark`](super::Mark) under [`MARK`].
    pub fn to_aws(&self, started: SystemTime) -> Value {
        let started = started.duration_since(UNIX_EPOCH).unwrap_or_default();
        let time = started.saturating_add(Duration::from_micros(self.at_us));
        let mut details = Details {
            members: Map::new(),
        };
        let (name, details_name) = details.describe(&self.kind);
        let mut event = json!({
            "timestamp": time.as_millis() as f64 / 1000.0,
            "type": name,
            "id": self.id,
            "previousEventId": self.previous_id,
        });
        if !details.members.is_empty() {
            let mut key = format!("{}EventDetails", details_name.unwrap_or(&name));
            key[..1].make_ascii_lowercase();
            event[key] = details.members.into();
        }
        if let Some(mark) = self.mark() {
            event[MARK] = json!(mark);
        }
        event
    }
}

struct Details {
    members: Map<String, Value>,
}

impl Details {
    /// Fills in the details. Gives the event's type, and the name of its details if that differs.
    fn describe(&mut self, kind: &Kind) -> (String, Option<&'static str>) {
        let of_state = |of_type: &StateType, what: &str| format!("{}State{what}", of_type.name());
        let name = match kind {
            Kind::Entered {
                of_type,
                name,
                input,
                ..
            } => {
                self.set("name", name.as_str());
                self.data("input", input);
                return (of_state(of_type, "Entered"), Some("StateEntered"));
            }
            Kind::Exited {
                of_type,
                name,
                output,
                assigned,
            } => {
                self.set("name", name.as_str());
                self.data("output", output);
                self.variables(assigned.as_deref());
                return (of_state(of_type, "Exited"), Some("StateExited"));
            }
            Kind::Aborted { of_type } => of_state(of_type, "Aborted"),
            Kind::Faulted {
                name,
                field,
                failure,
            } => {
                self.set_any("location", field.as_deref());
                self.set("state", name.as_str());
                self.failure(failure);
                "EvaluationFailed".into()
            }
            Kind::TaskScheduled {
                of_kind,
                resource,
                input,
                timeout,
                heartbeat,
            } => {
                self.set_any("timeoutInSeconds", *timeout);
                if *of_kind != TaskKind::Function {
                    self.set_any("heartbeatInSeconds", *heartbeat);
                }
                if !matches!(of_kind, TaskKind::Integration(..)) {
                    self.set("resource", resource.as_str());
                    self.data("input", input);
                } else {
                    self.set("region", resource.as_str());
                    self.set("parameters", input.as_deref().unwrap_or("{}"));
                }
                self.task(*of_kind, "Scheduled")
            }
            Kind::TaskStarted { of_kind, worker } => {
                self.set_any("workerName", worker.as_deref());
                self.task(*of_kind, "Started")
            }
            Kind::TaskSubmitted { of_kind, output } => {
                self.data("output", output);
                self.task(*of_kind, "Submitted")
            }
            Kind::TaskSucceeded { of_kind, output } => {
                self.data("output", output);
                self.task(*of_kind, "Succeeded")
            }
            Kind::TaskFailed { of_kind, failure } => {
                self.failure(failure);
                self.task(*of_kind, "Failed")
            }
            Kind::TaskTimedOut { of_kind } => {
                self.set("error", TIMEOUT);
                self.task(*of_kind, "TimedOut")
            }
            Kind::FanStarted { of_type, length } => {
                if *of_type == StateType::Map {
                    self.set("length", *length);
                }
                of_state(of_type, "Started")
            }
            Kind::FanSucceeded { of_type } => of_state(of_type, "Succeeded"),
            Kind::FanFailed { of_type, .. } => of_state(of_type, "Failed"),
            Kind::Iteration { name, index, stage } => {
                self.set("name", name.as_str());
                self.set("index", *index);
                format!("MapIteration{stage:?}")
            }
        };
        (name, None)
    }

    fn task(&mut self, of_kind: TaskKind, what: &str) -> String {
        let (called, pattern) = match of_kind {
            TaskKind::Function => return format!("LambdaFunction{what}"),
            TaskKind::Activity => return format!("Activity{what}"),
            TaskKind::Integration(called, pattern) => (called.name(), pattern),
        };
        let (service, operation) = called.rsplit_once(':').unwrap_or_default();
        self.set("resourceType", service);
        self.set("resource", format!("{operation}{}", pattern.suffix()));
        format!("Task{what}")
    }

    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.members.insert(name.into(), value.into());
    }

    fn set_any(&mut self, name: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    fn data(&mut self, name: &str, data: &Data) {
        self.optional(name, data.as_deref().map(Value::from));
    }

    fn variables(&mut self, assigned: Option<&[(String, String)]>) {
        if assigned.is_none_or(|assigned| !assigned.is_empty()) {
            let variables = assigned.map(|assigned| assigned.iter().cloned().collect());
            self.optional("assignedVariables", variables);
        }
    }

    fn optional(&mut self, name: &str, value: Option<Value>) {
        let details = json!({ "truncated": value.is_none() });
        self.set(&format!("{name}Details"), details);
        self.set_any(name, value);
    }

    fn failure(&mut self, failure: &Failure) {
        self.set_any("error", failure.error.as_deref());
        self.set_any("cause", failure.cause.as_deref());
    }
}
