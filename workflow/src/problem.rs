//! The errors of a refused definition.

use std::fmt;

/// Every problem of a refused definition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct DefinitionError {
    /// The problems. There is at least one.
    pub problems: Vec<Problem>,
}

impl fmt::Display for DefinitionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = self.problems.as_slice() {
            return write!(f, "the definition is faulty: {only}");
        }
        write!(f, "the definition has {} faults:", self.problems.len())?;
        self.problems
            .iter()
            .try_for_each(|problem| write!(f, "\n  {problem}"))
    }
}

/// One fault, and where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// AWS's code, such as `SCHEMA_VALIDATION_FAILED`.
    pub code: &'static str,
    /// The state's name, unless the fault is outside every state.
    pub state: Option<String>,
    /// The field within the state, such as `Retry[0].ErrorEquals`.
    pub field: Option<String>,
    /// A description of the fault.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.state, &self.field) {
            (Some(state), Some(field)) => write!(f, "state {state:?}, field {field}: ")?,
            (Some(state), None) => write!(f, "state {state:?}: ")?,
            (None, Some(field)) => write!(f, "field {field}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)
    }
}
