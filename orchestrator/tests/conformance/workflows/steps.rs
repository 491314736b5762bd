//! Definitions whose tasks run code of the test's, and their executions.

use std::fs;

use serde_json::{Value, json};

use crate::daemon::{Daemon, Reply, stderr};

/// A task that gives `code` to a probe, with the state's input as `event['input']`.
pub fn task(function: &str, code: &str) -> Value {
    json!({"Type": "Task", "Resource": function, "Parameters": {"code": code, "input.$": "$"}})
}

/// `state`, with further fields.
pub fn with(mut state: Value, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().clone();
    state.as_object_mut().unwrap().extend(fields);
    state
}

/// The states in turn. They are named `NAME0`, `NAME1` and so on.
pub fn chain(name: &str, states: impl IntoIterator<Item = Value>) -> Value {
    let mut states: Vec<_> = states.into_iter().enumerate().collect();
    let last = states.len() - 1;
    let link = |(index, state)| {
        let onward = match index == last {
            true => json!({"End": true}),
            false => json!({"Next": format!("{name}{}", index + 1)}),
        };
        (format!("{name}{index}"), with(state, onward))
    };
    let states: serde_json::Map<_, _> = states.drain(..).map(link).collect();
    json!({"StartAt": format!("{name}0"), "States": states})
}

/// Runs `state` for each item of the input.
pub fn map(state: Value) -> Value {
    json!({"Type": "Map", "ItemProcessor": chain("item", [state])})
}

pub fn parallel(states: impl IntoIterator<Item = Value>) -> Value {
    let branch = |(index, state)| chain(&format!("branch{index}-"), [state]);
    let branches: Vec<_> = states.into_iter().enumerate().map(branch).collect();
    json!({"Type": "Parallel", "Branches": branches})
}

impl Daemon {
    /// Deploys the states as a chain, and gives the warnings.
    #[track_caller]
    pub fn deploy_steps(
        &self,
        name: &str,
        states: impl IntoIterator<Item = Value>,
        flags: &[&str],
    ) -> String {
        let file = self.dir.path().join("steps.json");
        fs::write(&file, chain("step", states).to_string()).unwrap();
        let output = self
            .cli(&["workflow", "deploy", name])
            .arg(file)
            .args(flags)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        stderr(&output)
    }

    pub fn execute(&self, workflow: &str, input: &Value) -> Reply {
        let url = format!("{}/fcfaas/v1/workflows/{workflow}/run", self.endpoint);
        Reply::of(self.http.post(url).json(input))
    }
}

impl Reply {
    /// That of an execution which succeeded.
    #[track_caller]
    pub fn output(&self) -> &Value {
        assert_eq!(self.header("x-fcfaas-failed"), "", "{}", self.body);
        self.result()
    }

    pub fn spilled(&self) -> u32 {
        self.header("x-fcfaas-spilled").parse().unwrap()
    }
}
