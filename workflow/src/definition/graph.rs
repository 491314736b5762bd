//! Reads a `States` object, and checks what spans states: transitions, names and scopes.

use std::collections::{HashMap, HashSet};

use super::fields::{Fields, Language};
use super::report::{Report, code};
use super::uses::Functions;
use crate::model::{Action, State, StateId};
use crate::setting::STRING;
use crate::spelling::suggestion;
use crate::value::{Str, Value};
use crate::{MAX_NAME_CHARS, MAX_NESTING};

/// Collects the states, names and assignments of all `States` objects of a machine.
pub struct Builder {
    /// The machine's query language, which is the default for every state at any depth.
    pub language: Language,
    pub labels: HashSet<Str>,
    states: Vec<Option<State>>,
    names: HashSet<Str>,
    /// The enclosing scope of each scope. Each `States` object is one scope.
    outer_scopes: Vec<Option<usize>>,
    assignments: Vec<Assignment>,
}

struct Assignment {
    variable: Str,
    scope: usize,
    state: String,
    field: String,
}

#[derive(Clone, Copy, Default)]
pub struct Nesting {
    scope: Option<usize>,
    depth: usize,
}

/// One `States` object.
#[derive(Default)]
pub struct Graph {
    pub start: StateId,
    pub functions: Functions,
    /// The scope and depth to give to a graph nested in this one.
    pub inside: Nesting,
    ids: HashMap<Str, StateId>,
    /// The transitions of the state that is being read.
    targets: Vec<StateId>,
}

impl Graph {
    /// The state that `field` names.
    pub fn target(&mut self, fields: &Fields<'_>, field: &'static str) -> Option<StateId> {
        let name = fields.given(field, &STRING)?;
        let id = self.ids.get(&name).copied();
        if id.is_none() && !fields.report().is_full() {
            let nearest = suggestion(&name, self.ids.keys().map(|name| &**name));
            fields.problem(
                code::MISSING_TARGET,
                field,
                format!("there is no state {:?} in the same States{nearest}", &*name),
            );
        }
        self.targets.extend(id);
        // A missing target gets a placeholder, so that this state is not taken for an end state.
        id.or(Some(StateId::default()))
    }
}

impl Builder {
    pub fn new(language: Language) -> Self {
        Self {
            language,
            labels: HashSet::new(),
            states: Vec::new(),
            names: HashSet::new(),
            outer_scopes: Vec::new(),
            assignments: Vec::new(),
        }
    }

    /// Reads the `StartAt` and `States` of `fields`.
    pub fn graph(&mut self, fields: &Fields<'_>, around: Nesting) -> Graph {
        let inside = Nesting {
            scope: Some(self.outer_scopes.len()),
            depth: around.depth + 1,
        };
        self.outer_scopes.push(around.scope);
        let mut graph = Graph {
            inside,
            ..Graph::default()
        };
        let members = states_of(fields, around);

        let first = self.states.len();
        for (name, _) in members {
            self.check_name(name, fields.report());
            graph.ids.insert(name.clone(), StateId(self.states.len()));
            self.states.push(None);
        }
        fields.require("StartAt");
        if members.is_empty() {
            fields.get("StartAt");
            return graph;
        }
        graph.start = graph.target(fields, "StartAt").unwrap_or_default();
        let start = graph.targets.pop();

        let mut transitions = Vec::new();
        for (offset, (name, value)) in members.iter().enumerate() {
            self.states[first + offset] = fields
                .of_state(name, value)
                .and_then(|fields| self.state(fields, &mut graph));
            transitions.push(std::mem::take(&mut graph.targets));
        }

        // Where a state could not be read, its transitions are unknown.
        let states: Option<Vec<&State>> = self.states[first..first + members.len()]
            .iter()
            .map(Option::as_ref)
            .collect();
        if let Some((start, states)) = start.zip(states) {
            for (state, _) in states
                .iter()
                .zip(reachable(start, first, &transitions))
                .filter(|(_, is_reached)| !is_reached)
            {
                fields.report().add(
                    code::MISSING_TARGET,
                    Some(&state.name),
                    None,
                    "no state leads to it".into(),
                );
            }
            if !states.iter().any(|state| {
                state.exit.next.is_none() && !matches!(state.action, Action::Choice(_))
            }) {
                fields.problem(
                    code::MISSING_END,
                    "States",
                    "no state ends it; add a Succeed or Fail state, or \"End\": true",
                );
            }
        }
        graph
    }

    fn check_name(&mut self, name: &Str, report: &Report) {
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control)
        {
            let message =
                format!("a name has 1 to {MAX_NAME_CHARS} characters, and no control characters");
            report.add(code::INVALID_STATE_NAME, Some(name), None, message);
        }
        if !self.names.insert(name.clone()) {
            report.duplicate_state(name);
        }
    }

    pub fn note_assignment(
        &mut self,
        variable: &Str,
        fields: &Fields<'_>,
        field: &str,
        graph: &Graph,
    ) {
        self.assignments.push(Assignment {
            variable: variable.clone(),
            scope: graph.inside.scope.unwrap_or_default(),
            state: crate::failure::cut(fields.state.unwrap_or_default(), 4 * MAX_NAME_CHARS)
                .to_owned(),
            field: fields.locate(field),
        });
    }

    /// Checks the variables' scopes and returns the states, or `None` if a state could not be read.
    pub fn into_states(self, report: &Report) -> Option<Vec<State>> {
        let assigned: HashSet<_> = self
            .assignments
            .iter()
            .map(|it| (it.scope, &it.variable))
            .collect();
        for Assignment {
            variable,
            scope,
            state,
            field,
        } in &self.assignments
        {
            let mut outer =
                std::iter::successors(self.outer_scopes[*scope], |scope| self.outer_scopes[*scope]);
            if outer.any(|scope| assigned.contains(&(scope, variable))) {
                let message = "an outer scope assigns this variable, so a branch or an iteration can only read it";
                report.add(
                    code::DUPLICATE_VARIABLE,
                    Some(state),
                    Some(field),
                    message.into(),
                );
            }
        }
        self.states.into_iter().collect()
    }
}

fn states_of<'a>(fields: &Fields<'a>, around: Nesting) -> &'a [(Str, Value)] {
    let fault = match fields.get("States").map(Value::as_object) {
        _ if around.depth > MAX_NESTING => {
            format!("Parallel and Map states nest deeper than {MAX_NESTING} levels")
        }
        Some(Some(states)) if !states.members().is_empty() => return states.members(),
        Some(_) => "it must be an object with at least one state".into(),
        None => "it is required".into(),
    };
    fields.invalid("States", fault);
    &[]
}

/// Whether each state can be reached. `first` is the id of the one that has `transitions[0]`.
fn reachable(start: StateId, first: usize, transitions: &[Vec<StateId>]) -> Vec<bool> {
    let mut reached = vec![false; transitions.len()];
    let mut pending = vec![start];
    while let Some(StateId(id)) = pending.pop() {
        if !std::mem::replace(&mut reached[id - first], true) {
            pending.extend(&transitions[id - first]);
        }
    }
    reached
}
