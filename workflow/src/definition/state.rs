//! Reads one state, with the fields that several types share.

use super::fields::{Fields, Language};
use super::graph::{Builder, Graph};
use super::report::code;
use super::task;
use super::uses::Functions;
use crate::jsonata::Sees;
use crate::kinds::StateType;
use crate::model::{Action, Exit, State, StateId};
use crate::setting::{BOOLEAN, COUNT, STRING, TIMESTAMP};
use crate::template::Template;
use crate::value::Str;
use crate::{MAX_NAME_CHARS, variables};

impl Builder {
    pub fn state(&mut self, mut fields: Fields<'_>, graph: &mut Graph) -> Option<State> {
        fields.require("Type");
        let of_type = fields.word("Type", &StateType::ALL.map(|it| (it.name(), it)))?;
        fields.language = fields.query_language().unwrap_or(self.language);
        if self.language == Language::Jsonata && fields.language == Language::JsonPath {
            let message = "a state cannot use JSONPath when the machine's QueryLanguage is JSONata";
            fields.invalid("QueryLanguage", message);
        }

        let input_path = match of_type {
            StateType::Fail => None,
            _ => fields.selection("InputPath", "$states.input"),
        };
        let arguments = arguments(&fields, of_type);
        let exit = match of_type {
            StateType::Fail => Exit::default(),
            _ => self.exit(&fields, of_type, graph),
        };
        let action = match of_type {
            StateType::Pass | StateType::Succeed => Action::Pass,
            StateType::Task => Action::Task(task::read(&fields, &mut graph.functions)),
            StateType::Choice => Action::Choice(self.choices(&fields, &exit, graph)),
            StateType::Wait => wait(&fields),
            StateType::Fail => Action::Fail {
                error: fields.setting("Error", "ErrorPath", &STRING),
                cause: fields.setting("Cause", "CausePath", &STRING),
            },
            StateType::Parallel => Action::Parallel(self.branches(&fields, graph)),
            StateType::Map => Action::Map(self.map(&fields, graph).into()),
        };
        let (retriers, catchers) = if of_type.does_work() {
            self.recovery(&fields, graph)
        } else {
            Default::default()
        };
        let name = fields.state.unwrap_or_default().to_owned();
        let is_jsonata = fields.language == Language::Jsonata;
        fields.finish();
        Some(State {
            name,
            of_type,
            input_path,
            arguments,
            is_jsonata,
            action,
            exit,
            retriers,
            catchers,
        })
    }

    fn exit(&mut self, fields: &Fields<'_>, of_type: StateType, graph: &mut Graph) -> Exit {
        let sees = if of_type.does_work() {
            Sees::Result
        } else {
            Sees::Input
        };
        let output_path = fields.selection("OutputPath", "Output");
        let mut exit = Exit {
            output: output_path.or(output(fields, sees, "OutputPath")),
            ..Exit::default()
        };
        if of_type == StateType::Succeed {
            return exit;
        }
        exit.assign = self.assignments(fields, sees, graph);
        exit.next = if of_type == StateType::Choice {
            graph.target(fields, "Default")
        } else {
            next(fields, graph)
        };
        if of_type.does_work() || of_type == StateType::Pass {
            exit.result_path = fields.result_path().unwrap_or_default();
        }
        if of_type.does_work() {
            let selector = fields.get_in(Language::JsonPath, "ResultSelector", "Output");
            exit.result_selector =
                selector.and_then(|value| fields.template("ResultSelector", value, sees));
        }
        exit
    }

    pub fn assignments(
        &mut self,
        fields: &Fields<'_>,
        sees: Sees,
        graph: &Graph,
    ) -> Vec<(Str, Template)> {
        let Some(value) = fields.get("Assign") else {
            return Vec::new();
        };
        let Some(object) = value.as_object() else {
            fields.invalid("Assign", "it must be an object");
            return Vec::new();
        };
        let assignments = fields.members("Assign", object, sees);
        for (name, _) in &assignments {
            let field = format!("Assign.{}", &**name);
            if **name == *"states" {
                fields.problem(code::INVALID_VARIABLE, &field, "the name is reserved");
            } else if !variables::is_name(name) || name.chars().count() > MAX_NAME_CHARS {
                let message = format!(
                    "a name starts with a letter, and has at most {MAX_NAME_CHARS} letters, digits and underscores"
                );
                fields.problem(code::INVALID_VARIABLE, &field, message);
            }
            self.note_assignment(name, fields, &field, graph);
        }
        assignments
    }

    fn branches(&mut self, fields: &Fields<'_>, graph: &mut Graph) -> Vec<StateId> {
        let mut together = Functions::default();
        let starts = fields.each("Branches", false, |branch| {
            let branch = self.graph(branch, graph.inside);
            together.merge(branch.functions, u32::saturating_add);
            branch.start
        });
        if starts.len() > 1 {
            together.overlap();
        }
        graph.functions.merge(together, u32::max);
        starts
    }
}

pub fn output(fields: &Fields<'_>, sees: Sees, instead: &str) -> Option<Template> {
    let value = fields.get_in(Language::Jsonata, "Output", instead)?;
    fields.template("Output", value, sees)
}

fn arguments(fields: &Fields<'_>, of_type: StateType) -> Option<Template> {
    let read = |language, field, instead| {
        fields.template(field, fields.get_in(language, field, instead)?, Sees::Input)
    };
    match of_type {
        StateType::Pass => {
            let result = fields.get_in(Language::JsonPath, "Result", "Output");
            let parameters = read(Language::JsonPath, "Parameters", "Output");
            result.cloned().map(Template::Constant).or(parameters)
        }
        StateType::Task | StateType::Parallel => {
            let parameters = read(Language::JsonPath, "Parameters", "Arguments");
            parameters.or(read(Language::Jsonata, "Arguments", "Parameters"))
        }
        _ => None,
    }
}

fn next(fields: &Fields<'_>, graph: &mut Graph) -> Option<StateId> {
    let ends = fields.given("End", &BOOLEAN) == Some(true);
    match (fields.has("Next"), ends) {
        (true, true) => fields.clash("End", "Next"),
        (false, false) => fields.invalid("Next", "either Next or \"End\": true is required"),
        _ => {}
    }
    graph.target(fields, "Next").filter(|_| !ends)
}

fn wait(fields: &Fields<'_>) -> Action {
    let given = |pair: [&'static str; 2]| pair.into_iter().find(|field| fields.has(field));
    let pairs = [["Seconds", "SecondsPath"], ["Timestamp", "TimestampPath"]];
    fields.one_of(&pairs.map(|pair| given(pair).unwrap_or(pair[0])), true);
    let seconds = fields.setting("Seconds", "SecondsPath", &COUNT);
    let timestamp = fields.setting("Timestamp", "TimestampPath", &TIMESTAMP);
    match (seconds, timestamp) {
        (Some(seconds), _) => Action::WaitFor(seconds),
        (None, timestamp) => timestamp.map_or(Action::Pass, Action::WaitUntil),
    }
}
