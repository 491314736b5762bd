//! Builds definitions without their boilerplate.

use serde_json::{Map, Value, json};

pub const INVOKE: &str = "arn:aws:states:::lambda:invoke";

/// An object from the text between its braces.
pub fn object(members: &str) -> Value {
    serde_json::from_str(&format!("{{{members}}}"))
        .unwrap_or_else(|error| panic!("{members}: {error}"))
}

pub fn with(mut base: Value, members: &str) -> Value {
    let added = std::mem::take(object(members).as_object_mut().unwrap());
    base.as_object_mut().unwrap().extend(added);
    base
}

/// States named `prefix` and 0, 1 and so on, of which each leads to the next. The default type is
/// Pass. A state that names `Z` gets such a Pass state, which ends the graph.
pub fn graph(prefix: &str, states: &[Value]) -> Value {
    let mut named = Map::new();
    for (index, state) in states.iter().enumerate() {
        let mut state = state.clone();
        if state.get("Type").is_none() {
            state["Type"] = "Pass".into();
        }
        let has_exit = ["Choice", "Succeed", "Fail"]
            .iter()
            .any(|name| state["Type"] == *name)
            || state.get("Next").or(state.get("End")).is_some();
        match (has_exit, index + 1 == states.len()) {
            (true, _) => {}
            (false, true) => state["End"] = true.into(),
            (false, false) => state["Next"] = format!("{prefix}{}", index + 1).into(),
        }
        if state.to_string().contains(r#":"Z""#) {
            named.insert("Z".into(), json!({"Type": "Pass", "End": true}));
        }
        named.insert(format!("{prefix}{index}"), state);
    }
    json!({"StartAt": format!("{prefix}0"), "States": named})
}

pub fn machine(states: &[Value]) -> Value {
    graph("S", states)
}

/// A machine from its states' members, with ` >> ` between two states.
pub fn chain(states: &str) -> Value {
    machine(&states.split(" >> ").map(object).collect::<Vec<_>>())
}

pub fn in_jsonata(definition: Value) -> Value {
    with(definition, r#""QueryLanguage":"JSONata""#)
}

pub fn task(function: &str) -> Value {
    json!({"Type": "Task", "Resource": function})
}

pub fn map(states: &[Value]) -> Value {
    json!({"Type": "Map", "ItemProcessor": graph("Item", states)})
}

/// The branches' states are named `A0`, `B0` and so on.
pub fn parallel(branches: &[&[Value]]) -> Value {
    let graphs = branches
        .iter()
        .zip('A'..)
        .map(|(states, letter)| graph(&letter.to_string(), states));
    json!({"Type": "Parallel", "Branches": graphs.collect::<Value>()})
}

/// A machine whose output is that of a path or an intrinsic function.
pub fn computing(expression: &str) -> Value {
    machine(&[json!({"Parameters": {"it.$": expression}, "OutputPath": "$.it"})])
}

/// A machine whose output is that of a JSONata expression.
pub fn querying(expression: &str) -> Value {
    in_jsonata(machine(&[
        json!({"Output": format!("{{% {expression} %}}")}),
    ]))
}

/// `core` within `levels` of `open` and `close`.
pub fn nested(open: &str, core: &str, close: &str, levels: usize) -> String {
    [&open.repeat(levels), core, &close.repeat(levels)].concat()
}
