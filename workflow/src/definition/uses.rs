//! Which functions a definition names, and how many calls of each can overlap.

use std::collections::HashMap;

/// A function that a Task names literally.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionUse {
    /// A name or an ARN as written, with any qualifier.
    pub name: String,
    /// The state of its first use.
    pub state: String,
    /// The field of its first use.
    pub field: String,
    /// The most calls that can run at once. It is `u32::MAX` under an unbounded Map.
    pub width: u32,
    /// Whether some call of it can run while no other state does.
    pub runs_alone: bool,
    /// Whether some call of it can run beside other branches or items.
    pub runs_beside_others: bool,
}

#[derive(Default)]
pub struct Functions {
    list: Vec<FunctionUse>,
    places: HashMap<String, usize>,
}

impl Functions {
    /// Adds the functions of `other`. For a function in both, `combine` computes the new width.
    pub fn merge(&mut self, other: Self, combine: fn(u32, u32) -> u32) {
        for used in other.list {
            self.add(used, combine);
        }
    }

    /// Takes note that all of these calls can run beside other branches or items.
    pub fn overlap(&mut self) {
        for used in &mut self.list {
            (used.runs_alone, used.runs_beside_others) = (false, true);
        }
    }

    pub fn multiply(&mut self, factor: u32) {
        if factor > 1 {
            self.overlap();
        }
        for used in &mut self.list {
            used.width = used.width.saturating_mul(factor);
        }
    }

    pub fn into_list(self) -> Vec<FunctionUse> {
        self.list
    }

    pub fn add(&mut self, used: FunctionUse, combine: fn(u32, u32) -> u32) {
        let next = self.list.len();
        let place = *self.places.entry(used.name.clone()).or_insert(next);
        match self.list.get_mut(place) {
            Some(known) => {
                known.width = combine(known.width, used.width);
                known.runs_alone |= used.runs_alone;
                known.runs_beside_others |= used.runs_beside_others;
            }
            None => self.list.push(used),
        }
    }
}
