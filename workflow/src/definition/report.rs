//! Gathers the faults of one definition.

use std::cell::RefCell;

use crate::failure::cut;
use crate::jsonata::Effort;
use crate::{MAX_PROBLEMS, Problem};

/// The size limit of the name, the field and the message in a problem.
pub const MAX_TEXT_BYTES: usize = 512;

/// AWS's codes for validation errors.
pub mod code {
    pub const DUPLICATE_LABEL: &str = "DUPLICATE_LABEL_NAME";
    pub const DUPLICATE_STATE: &str = "DUPLICATE_STATE_NAME";
    pub const DUPLICATE_VARIABLE: &str = "DUPLICATE_VARIABLE_NAME";
    pub const INVALID_JSON: &str = "INVALID_JSON_DESCRIPTION";
    pub const INVALID_JSONATA: &str = "INVALID_JSONATA_EXPRESSION";
    pub const INVALID_LABEL: &str = "INVALID_LABEL_NAME";
    pub const INVALID_RESOURCE: &str = "INVALID_RESOURCE";
    pub const INVALID_STATE_NAME: &str = "INVALID_STATE_NAME";
    pub const INVALID_VARIABLE: &str = "INVALID_VARIABLE_NAME";
    pub const MISSING_END: &str = "MISSING_END_STATE";
    pub const MISSING_TARGET: &str = "MISSING_TRANSITION_TARGET";
    pub const SCHEMA: &str = "SCHEMA_VALIDATION_FAILED";
    pub const UNSUPPORTED_JSONATA: &str = "UNSUPPORTED_JSONATA_EXPRESSION";
}

/// The problems found in one definition, and the parsing work spent on it.
#[derive(Default)]
pub struct Report {
    problems: RefCell<Vec<Problem>>,
    /// The fields that would have no effect here, though they have one on AWS.
    ineffective: RefCell<Vec<Problem>>,
    pub jsonata_effort: Effort,
}

impl Report {
    /// Notes a problem. An empty `field` stands for the whole state or definition.
    pub fn add(&self, code: &'static str, state: Option<&str>, field: &str, message: &str) {
        note(&self.problems, code, state, field, message);
    }

    /// Notes a field for which only a new definition is refused.
    pub fn add_ineffective(&self, state: Option<&str>, field: &str, message: &str) {
        note(&self.ineffective, code::SCHEMA, state, field, message);
    }

    pub fn take_ineffective(&self) -> Vec<Problem> {
        self.ineffective.take()
    }

    pub fn duplicate_state(&self, name: &str) {
        let message = "another state has this name";
        self.add(code::DUPLICATE_STATE, Some(name), "", message);
    }

    pub fn is_full(&self) -> bool {
        self.problems.borrow().len() >= MAX_PROBLEMS
    }

    pub fn into_problems(self) -> Vec<Problem> {
        self.problems.into_inner()
    }
}

fn note(
    list: &RefCell<Vec<Problem>>,
    code: &'static str,
    state: Option<&str>,
    field: &str,
    message: &str,
) {
    let short = |text: &str| cut(text, MAX_TEXT_BYTES).to_owned();
    let mut list = list.borrow_mut();
    if list.len() < MAX_PROBLEMS {
        list.push(Problem {
            code,
            state: state.map(short),
            field: (!field.is_empty()).then(|| short(field)),
            message: short(message),
        });
    }
}
