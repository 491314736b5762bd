//! JSON values that are cheap to clone, know their size, and are parsed on first look.

mod compare;
mod memory;
mod number;
mod object;
mod read;
mod write;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use jsonata_core::value::JValue;

pub use compare::{try_all, try_any};
pub use memory::{Charge, Gauge, Str, check_gauge, gauge_memory};
pub use number::Number;
pub use object::Object;
pub use read::{read, read_noting_duplicates, validate};
pub use write::payload_of;

use crate::{MAX_HELD_BYTES, MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES, Payload};

/// A value may exceed a payload's limits while it is wrapped in a task's result or the context
/// object.
const MAX_WRAPPED_BYTES: usize = 4 * MAX_PAYLOAD_BYTES;
const MAX_WRAPPED_DEPTH: usize = MAX_JSON_DEPTH + 4;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("not valid JSON (at byte {at})")]
    Malformed { at: usize },
    #[error("the data is larger than {} MiB", MAX_PAYLOAD_BYTES >> 20)]
    TooLarge,
    #[error("the data nests deeper than {MAX_JSON_DEPTH} levels")]
    TooDeep,
    #[error("the execution holds more than {} MiB of data", MAX_HELD_BYTES >> 20)]
    TooMuchHeld,
    #[error("the workflow's VM has no room for the execution's data; give it more memory")]
    OutOfMemory,
    #[error("the result of the state '{state}' is not valid JSON (at byte {at})")]
    MalformedResult { state: String, at: usize },
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Number(Number),
    String(Str),
    Array(Rc<Array>),
    Object(Rc<Object>),
    /// Call [`Value::parsed`] before matching on the other variants.
    Raw(Rc<Raw>),
}

#[derive(Debug)]
pub struct Array {
    pub items: Vec<Value>,
    pub summary: Summary,
}

/// The cached size and depth of an array or object, so that nothing walks it twice.
#[derive(Debug)]
pub struct Summary {
    size: usize,
    depth: usize,
    /// A cached copy in JSONata's form. Without it, a Map would convert its input for each item.
    pub view: OnceCell<Box<(JValue, Charge)>>,
    _charge: Charge,
}

/// JSON text that is parsed only on first use, and so may be malformed.
#[derive(Debug)]
pub struct Raw {
    text: Payload,
    /// The name of the state whose task returned the text.
    source: Option<Rc<str>>,
    parsed: OnceCell<Value>,
    /// The nesting depth, known once the text has been validated.
    depth: Cell<Option<usize>>,
    _charge: Charge,
}

impl Raw {
    fn with_source(&self, error: ValueError) -> ValueError {
        match (error, &self.source) {
            (ValueError::Malformed { at }, Some(state)) => ValueError::MalformedResult {
                state: state.to_string(),
                at,
            },
            (error, _) => error,
        }
    }
}

impl Summary {
    /// `members` gives each value with the size of the text that precedes it.
    fn new<'a>(
        members: impl ExactSizeIterator<Item = (usize, &'a Value)>,
        slot_bytes: usize,
    ) -> Result<Self, ValueError> {
        let charge = Charge::new(size_of::<Object>() + members.len() * slot_bytes)?;
        let (mut size, mut depth) = (1_usize, 1);
        for (prefix, value) in members {
            size = size.saturating_add(prefix + value.size());
            depth = depth.max(value.depth() + 1);
        }
        if size > MAX_WRAPPED_BYTES {
            return Err(ValueError::TooLarge);
        }
        if depth > MAX_WRAPPED_DEPTH {
            return Err(ValueError::TooDeep);
        }
        Ok(Self {
            size: size.max(2),
            depth,
            view: OnceCell::new(),
            _charge: charge,
        })
    }
}

impl Value {
    pub fn raw(text: Payload, source: Option<&str>) -> Result<Self, ValueError> {
        if text.len() > MAX_PAYLOAD_BYTES {
            return Err(ValueError::TooLarge);
        }
        Ok(Self::Raw(Rc::new(Raw {
            _charge: Charge::of_taken(text.len())?,
            source: source.map(Rc::from),
            text,
            parsed: OnceCell::new(),
            depth: Cell::new(None),
        })))
    }

    /// Creates a string whose length the user controls, checking the size and memory limits.
    pub fn string(text: &str) -> Result<Self, ValueError> {
        if text.len() > MAX_PAYLOAD_BYTES {
            return Err(ValueError::TooLarge);
        }
        memory::check_room(text.len())?;
        check_gauge(text.len())?;
        Ok(text.into())
    }

    pub fn array(mut items: Vec<Self>) -> Result<Self, ValueError> {
        items.shrink_to_fit();
        let summary = Summary::new(items.iter().map(|item| (1, item)), size_of::<Self>())?;
        Ok(Self::Array(Rc::new(Array { items, summary })))
    }

    pub fn try_array<E: From<ValueError>>(
        items: impl Iterator<Item = Result<Self, E>>,
    ) -> Result<Self, E> {
        let mut collected = Vec::new();
        let mut size = 0;
        for item in items {
            let item = item?;
            size += item.size() + 1;
            if size > MAX_WRAPPED_BYTES {
                return Err(ValueError::TooLarge.into());
            }
            memory::check_room(collected.len() * size_of::<Self>())?;
            collected.push(item);
        }
        Ok(Self::array(collected)?)
    }

    /// If several members have the same name, the last one's value is kept, at the first one's
    /// position.
    pub fn object(members: Vec<(Str, Self)>) -> Result<Self, ValueError> {
        Ok(Self::Object(Rc::new(Object::new(members)?)))
    }

    pub fn record<'a>(
        members: impl IntoIterator<Item = (&'a str, Self)>,
    ) -> Result<Self, ValueError> {
        let named = members.into_iter().map(|(name, it)| (name.into(), it));
        Self::object(named.collect())
    }

    /// Returns the value itself, or its parsed form if it is [`Value::Raw`].
    pub fn parsed(&self) -> Result<&Self, ValueError> {
        let Self::Raw(raw) = self else {
            return Ok(self);
        };
        if let Some(value) = raw.parsed.get() {
            return Ok(value);
        }
        check_gauge(raw.text.len())?;
        let value = read(raw.text.bytes()).map_err(|error| raw.with_source(error))?;
        Ok(raw.parsed.get_or_init(|| value))
    }

    /// Whether both are one value in memory. Equal values need not be.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Raw(left), Self::Raw(right)) => Rc::ptr_eq(left, right),
            (Self::Raw(raw), value) | (value, Self::Raw(raw)) => {
                raw.parsed.get().is_some_and(|it| it.is_same(value))
            }
            (Self::Array(left), Self::Array(right)) => Rc::ptr_eq(left, right),
            (Self::Object(left), Self::Object(right)) => Rc::ptr_eq(left, right),
            (Self::String(left), Self::String(right)) => std::ptr::eq(&**left, &**right),
            _ => false,
        }
    }

    /// Its size in bytes as JSON text, not counting escapes.
    pub fn size(&self) -> usize {
        match self {
            Self::Null | Self::Bool(true) => 4,
            Self::Bool(false) => 5,
            Self::Number(number) => number.size(),
            Self::String(text) => text.len() + 2,
            Self::Array(array) => array.summary.size,
            Self::Object(object) => object.summary.size,
            Self::Raw(raw) => raw.text.len(),
        }
    }

    /// The nesting depth, in which raw text counts as 0. Raw text has the same depth limit and
    /// holds no further raw text, so a walk recurses at most twice as deep as the limit.
    fn depth(&self) -> usize {
        match self {
            Self::Array(array) => array.summary.depth,
            Self::Object(object) => object.summary.depth,
            _ => 0,
        }
    }

    /// The value, if it may pass from one state to another.
    pub fn within_limits(self) -> Result<Self, ValueError> {
        if self.size() > MAX_PAYLOAD_BYTES {
            Err(ValueError::TooLarge)
        } else if self.depth() > MAX_JSON_DEPTH {
            Err(ValueError::TooDeep)
        } else {
            Ok(self)
        }
    }

    /// An object's member. Like the `as_` methods, it does not look into raw text.
    pub fn get(&self, name: &str) -> Option<&Self> {
        self.as_object()?.get(name)
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(*value),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<&Number> {
        match self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Self]> {
        match self {
            Self::Array(array) => Some(&array.items),
            _ => None,
        }
    }

    pub fn as_object(&self) -> Option<&Object> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    /// Its type, for messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::String(_) => "a string",
            Self::Array(_) => "an array",
            Self::Object(_) => "an object",
            Self::Raw(_) => "JSON text",
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(Number::Integer(number))
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        i64::try_from(count).unwrap_or(i64::MAX).into()
    }
}
