//! The variables that a state can see.

use std::collections::HashMap;
use std::rc::Rc;

use crate::MAX_VARIABLE_BYTES;
use crate::failure::{DATA_LIMIT_EXCEEDED, Fault};
use crate::value::{Str, Value};

/// The variables of one scope, over those of the scopes around it.
#[derive(Clone, Debug, Default)]
pub struct Variables(Rc<Frame>);

#[derive(Clone, Debug, Default)]
struct Frame {
    own: HashMap<Str, Value>,
    outer: Option<Variables>,
    /// The size of all variables in bytes, including those of the outer scopes.
    size: usize,
}

impl Variables {
    /// The empty scope of a branch or an iteration.
    pub fn inner(&self) -> Self {
        Self(Rc::new(Frame {
            own: HashMap::new(),
            outer: Some(self.clone()),
            size: self.0.size,
        }))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        let outer = || self.0.outer.as_ref()?.get(name);
        self.0.own.get(name).or_else(outer)
    }

    /// The variables that were assigned in this scope, in no particular order.
    pub fn own(&self) -> impl Iterator<Item = (Str, Value)> {
        self.0.own.clone().into_iter()
    }

    /// Assigns all the variables, or none if they would exceed the size limit.
    pub fn assign(&mut self, assigned: &[(Str, Value)]) -> Result<(), Fault> {
        if assigned.is_empty() {
            return Ok(());
        }
        let size = assigned.iter().fold(self.0.size, |size, (name, value)| {
            size + value.size() - self.0.own.get(name).map_or(0, Value::size)
        });
        if size > MAX_VARIABLE_BYTES {
            let most = MAX_VARIABLE_BYTES >> 20;
            let cause = format!("the variables are larger than {most} MiB");
            return Err(Fault::new(DATA_LIMIT_EXCEEDED, cause));
        }
        let frame = Rc::make_mut(&mut self.0);
        frame.size = size;
        frame.own.extend(assigned.iter().cloned());
        Ok(())
    }
}

pub fn is_name(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(continues_name)
}

pub fn continues_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
