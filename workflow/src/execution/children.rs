//! The children of one Parallel or Map state, and their outputs so far.

use std::collections::{BTreeMap, VecDeque};

use super::items::Items;
use crate::MAX_PAYLOAD_BYTES;
use crate::failure::{Failure, TOO_MANY_FAILURES};
use crate::value::{Value, ValueError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunnerId(pub u64);

pub struct Fan {
    pub inputs: Inputs,
    pub length: usize,
    pub max_live: usize,
    /// The index of each running child.
    pub live: BTreeMap<RunnerId, usize>,
    /// One output for each started child. It is null until the child ends.
    pub outputs: Vec<Value>,
    /// Children that have a place in `outputs`, and must start again after a redrive.
    pub unstarted: VecDeque<usize>,
    outputs_size: usize,
    /// How many failures are tolerated. If `None`, the first failure fails the state.
    pub tolerance: Option<Tolerance>,
}

pub enum Inputs {
    /// The input of each of this many branches.
    Branches(Value, usize),
    Items(Items),
}

pub struct Tolerance {
    pub most_items: f64,
    failed_items: usize,
}

impl Tolerance {
    pub fn of(most_items: f64) -> Self {
        Self {
            most_items,
            failed_items: 0,
        }
    }
}

impl Fan {
    pub fn new(inputs: Inputs, max_live: usize, tolerance: Option<Tolerance>) -> Self {
        Self {
            length: match &inputs {
                Inputs::Branches(_, count) => *count,
                Inputs::Items(items) => items.iterations(),
            },
            inputs,
            max_live,
            live: BTreeMap::new(),
            outputs: Vec::new(),
            unstarted: VecDeque::new(),
            outputs_size: 0,
            tolerance,
        }
    }

    pub fn has_unstarted(&self) -> bool {
        self.outputs.len() < self.length || !self.unstarted.is_empty()
    }

    /// The index of the next child to start.
    pub fn take_unstarted(&mut self) -> usize {
        self.unstarted.pop_front().unwrap_or_else(|| {
            self.outputs.push(Value::Null);
            self.outputs.len() - 1
        })
    }

    /// Counts a child's failure. Returns whether it is within the tolerance, if there is one.
    pub fn count_failure(&mut self, index: usize) -> Option<bool> {
        let (Some(tolerance), Inputs::Items(items)) = (&mut self.tolerance, &self.inputs) else {
            return None;
        };
        tolerance.failed_items += items.items_in(index);
        Some(tolerance.failed_items as f64 <= tolerance.most_items)
    }

    /// Gives a child's failure back if it is tolerated, or else fails with the state's own.
    pub fn tolerate(&mut self, index: usize, failure: Failure) -> Result<Failure, Failure> {
        match self.count_failure(index) {
            Some(true) => Ok(failure),
            None => Err(failure),
            Some(false) => {
                let error = failure.error.as_deref();
                let error = error.unwrap_or("an error without a name");
                let cause = format!(
                    "More items failed than are tolerated. The last was item {index}, with {error}."
                );
                Err(Failure::new(Some(TOO_MANY_FAILURES), Some(&cause)))
            }
        }
    }

    pub fn set_output(&mut self, index: usize, output: Value) -> Result<(), ValueError> {
        self.outputs_size += output.size() + 1;
        if self.outputs_size > MAX_PAYLOAD_BYTES {
            return Err(ValueError::TooLarge);
        }
        self.outputs[index] = output;
        Ok(())
    }
}
