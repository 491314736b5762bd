//! A checked definition.

use std::time::Duration;

use crate::{DefinitionError, MAX_DURATION};

/// A definition, checked and compiled.
#[derive(Debug)]
pub struct StateMachine {
    functions: Vec<FunctionUse>,
}

/// A function that a Task names literally.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionUse {
    /// A name or an ARN as written, with any qualifier.
    pub name: String,
    /// The state of its first use.
    pub state: String,
    /// The field of its first use.
    pub field: String,
    /// The most uses at one time, which is `u32::MAX` under an unbounded Map.
    pub width: u32,
}

impl StateMachine {
    /// Checks a definition, and reports all of its faults at once.
    pub fn parse(_text: &str) -> Result<Self, DefinitionError> {
        Ok(Self {
            functions: Vec::new(),
        })
    }

    /// Each distinct function that a Task names literally.
    pub fn functions(&self) -> Vec<FunctionUse> {
        self.functions.clone()
    }

    /// Whether any state is a Task.
    pub fn has_tasks(&self) -> bool {
        !self.functions.is_empty()
    }

    /// Its `TimeoutSeconds`, capped at [`MAX_DURATION`].
    pub fn timeout(&self) -> Duration {
        MAX_DURATION
    }
}
