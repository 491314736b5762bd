//! Reads a `States` object, and checks what spans states: transitions, names and scopes.

use std::collections::{HashMap, HashSet};

use super::fields::{Fields, Language};
use super::report::{Report, code};
use super::uses::Functions;
use crate::failure::cut;
use crate::kinds::StateType;
use crate::model::{State, StateId};
use crate::setting::STRING;
use crate::spelling::suggestion;
use crate::value::{Str, Value};
use crate::{MAX_NAME_CHARS, MAX_NESTING};

/// Collects the states, names and assignments of all `States` objects of a machine.
#[derive(Default)]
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
        if id.is_none() && !fields.report.is_full() {
            let nearest = suggestion(&name, self.ids.keys().map(|name| &**name));
            let message = format!("there is no state {:?} in the same States{nearest}", &*name);
            fields.problem(code::MISSING_TARGET, field, message);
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
            ..Self::default()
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
        let (members, report) = (states_of(fields, around), fields.report);

        let first = self.states.len();
        for (name, _) in members {
            self.check_name(name, report);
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
        let own = &self.states[first..first + members.len()];
        let states: Option<Vec<&State>> = own.iter().map(Option::as_ref).collect();
        if let Some((start, states)) = start.zip(states) {
            let reached = states.iter().zip(reachable(start, first, &transitions));
            for (state, _) in reached.filter(|(_, is_reached)| !is_reached) {
                let name = Some(state.name.as_str());
                report.add(code::MISSING_TARGET, name, "", "no state leads to it");
            }
            let ends = |it: &&State| it.exit.next.is_none() && it.of_type != StateType::Choice;
            if !states.iter().any(ends) {
                let message = "no state ends it; add a Succeed or Fail state, or \"End\": true";
                fields.problem(code::MISSING_END, "States", message);
            }
        }
        graph
    }

    fn check_name(&mut self, name: &Str, report: &Report) {
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control)
        {
            let message =
                format!("a name has 1 to {MAX_NAME_CHARS} characters, and no control characters");
            report.add(code::INVALID_STATE_NAME, Some(name), "", &message);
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
            state: cut(fields.state.unwrap_or_default(), 4 * MAX_NAME_CHARS).to_owned(),
            field: fields.locate(field),
        });
    }

    /// Checks the variables' scopes and returns the states, or `None` if a state could not be read.
    pub fn into_states(self, report: &Report) -> Option<Vec<State>> {
        let assigned = self.assignments.iter().map(|it| (it.scope, &it.variable));
        let assigned: HashSet<_> = assigned.collect();
        let enclosing = |scope: &usize| self.outer_scopes[*scope];
        for it in &self.assignments {
            let mut outer = std::iter::successors(enclosing(&it.scope), enclosing);
            if outer.any(|scope| assigned.contains(&(scope, &it.variable))) {
                let message = "an outer scope assigns this variable, so a branch or an iteration can only read it";
                let state = Some(it.state.as_str());
                report.add(code::DUPLICATE_VARIABLE, state, &it.field, message);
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
