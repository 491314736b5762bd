//! Objects that keep the order of their members.

use std::collections::HashMap;

use super::{Str, Summary, Value, ValueError};

/// Up to this many members, comparing names is faster than hashing one.
const MAX_UNINDEXED: usize = 16;

#[derive(Debug)]
pub struct Object {
    members: Vec<(Str, Value)>,
    /// Each member's position by name. It is empty in a small object.
    index: HashMap<Str, usize>,
    pub summary: Summary,
}

impl Object {
    pub(super) fn new(mut members: Vec<(Str, Value)>) -> Result<Self, ValueError> {
        let is_indexed = members.len() > MAX_UNINDEXED;
        let mut index = HashMap::with_capacity(if is_indexed { members.len() } else { 0 });
        let mut distinct = 0;
        for at in 0..members.len() {
            let name = &members[at].0;
            let place = if is_indexed {
                *index.entry(name.clone()).or_insert(distinct)
            } else {
                let earlier = members[..distinct]
                    .iter()
                    .position(|(other, _)| other == name);
                earlier.unwrap_or(distinct)
            };
            members.swap(place, at);
            distinct += usize::from(place == distinct);
        }
        members.truncate(distinct);
        members.shrink_to_fit();

        let slot_bytes = size_of::<(Str, Value)>() * if is_indexed { 2 } else { 1 };
        let sized = members
            .iter()
            .map(|(name, value)| (name.len() + r#","":"#.len(), value));
        let summary = Summary::new(sized, slot_bytes)?;
        Ok(Self {
            members,
            index,
            summary,
        })
    }

    pub fn members(&self) -> &[(Str, Value)] {
        &self.members
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        let member = if self.index.is_empty() {
            self.members.iter().find(|(other, _)| **other == *name)
        } else {
            self.members.get(*self.index.get(name)?)
        };
        member.map(|(_, value)| value)
    }

    /// A copy in which `members` are added or replaced.
    pub fn with(&self, members: &[(Str, Value)]) -> Result<Value, ValueError> {
        Value::object([&self.members, members].concat())
    }
}
