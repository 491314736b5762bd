//! JSONPath in Jayway's dialect, which AWS uses.

mod filter;
mod parse;
mod pattern;
mod place;
mod select;

use std::fmt;

pub use place::Place;

use crate::cursor::{Cursor, Parsed};
use crate::value::Str;
use filter::Filter;

#[derive(Debug)]
pub struct Path {
    source: Box<str>,
    root: Root,
    steps: Vec<Step>,
    function: Option<Function>,
}

#[derive(Debug, PartialEq)]
enum Root {
    /// `$`
    Input,
    /// `$$`
    Context,
    /// `$name`
    Variable(Str),
    /// `@`, in a filter.
    Current,
}

#[derive(Debug)]
enum Step {
    Member(Str),
    Members(Vec<Str>),
    /// A negative index counts from the end.
    Index(i64),
    Indexes(Vec<i64>),
    Slice(Option<i64>, Option<i64>),
    Wildcard,
    /// `..`: the next step applies at every depth.
    Scan,
    Filter(Filter),
}

impl Step {
    fn is_single(&self) -> bool {
        matches!(self, Self::Member(_) | Self::Index(_))
    }
}

/// A function that may end a path, as in `$.items.length()`.
#[derive(Clone, Copy, Debug)]
enum Function {
    Length,
    Keys,
    First,
    Last,
    Min,
    Max,
    Sum,
    Average,
}

impl Path {
    pub fn parse(text: &str) -> Parsed<Self> {
        Cursor::whole(text, |cursor| parse::path(cursor, parse::Within::Field))
    }

    /// Reads an argument of an intrinsic function.
    pub fn parse_argument(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        parse::path(cursor, parse::Within::Call)
    }

    /// Whether it names one value. Any other path gives an array of its matches.
    pub fn is_definite(&self) -> bool {
        match self.steps.split_last() {
            // At the end, several names pick an object with those members.
            Some((Step::Members(_), earlier)) => earlier.iter().all(Step::is_single),
            _ => self.steps.iter().all(Step::is_single),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}
