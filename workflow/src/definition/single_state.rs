//! Makes a machine of one state, for a trial.

use super::report::{Report, code};
use super::{StateMachine, read_document};
use crate::DefinitionError;
use crate::value::{Str, Value, ValueError};

/// The name that AWS gives a state that is tested alone.
const UNNAMED: &str = "StateName";

impl StateMachine {
    /// A definition that starts with one state, and has a Succeed state for each of its targets.
    /// `text` is that state or, if the state has a `name`, a machine that contains it.
    pub fn definition_of_state(text: &str, name: Option<&str>) -> Result<String, DefinitionError> {
        let report = Report::default();
        let definition = read_document(text, &report).and_then(|document| {
            let state = name.map_or(Some(&document), |name| find(&document, name));
            let language = name.and(document.get("QueryLanguage"));
            let made = state.map(|it| surround(it, name.unwrap_or(UNNAMED), language));
            let fault = |message: String| report.add(code::SCHEMA, name, "", &message);
            made.ok_or("the definition has no such state".to_owned())
                .and_then(|made| made.map_err(|error| error.to_string()))
                .map_err(fault)
                .ok()
        });
        let problems = report.into_problems();
        (definition.filter(|_| problems.is_empty())).ok_or(DefinitionError { problems })
    }
}

/// Finds a state in a machine, a branch or an item processor, at any depth.
fn find<'v>(graph: &'v Value, name: &str) -> Option<&'v Value> {
    let states = graph.get("States")?.as_object()?;
    let inside = |(_, state): &'v (Str, Value)| {
        let processors = ["ItemProcessor", "Iterator"].map(|it| state.get(it));
        let mut graphs = list(state, "Branches").chain(processors.into_iter().flatten());
        graphs.find_map(|graph| find(graph, name))
    };
    (states.get(name)).or_else(|| states.members().iter().find_map(inside))
}

fn list<'v>(state: &'v Value, field: &str) -> impl Iterator<Item = &'v Value> + use<'v> {
    let items = state.get(field).and_then(Value::as_array);
    items.unwrap_or_default().iter()
}

fn surround(state: &Value, name: &str, language: Option<&Value>) -> Result<String, ValueError> {
    let exits = list(state, "Choices").chain(list(state, "Catch"));
    let targets = exits.chain([state]).filter_map(|it| it.get("Next"));
    let targets = targets
        .chain(state.get("Default"))
        .filter_map(Value::as_str);
    let end = Value::record([("Type", "Succeed".into())])?;
    let states = (targets.map(|target| (target, end.clone()))).chain([(name, state.clone())]);
    let members = [("StartAt", name.into()), ("States", Value::record(states)?)];
    let language = language.map(|it| ("QueryLanguage", it.clone()));
    Value::record(members.into_iter().chain(language))?.to_text()
}
