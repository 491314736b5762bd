//! The conditions in `[?(...)]`.

use std::cmp::Ordering;

use super::Path;
use super::parse::{self, Within};
use super::pattern::Pattern;
use super::select::Search;
use crate::cursor::{Cursor, Parsed};
use crate::failure::Fault;
use crate::value::{Value, ValueError, try_all, try_any};

/// Comparing this many bytes counts as one visit.
const BYTES_PER_VISIT: usize = 16;

#[derive(Debug)]
pub enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    Exists(Path),
    Matches(Operand, Box<Pattern>),
    Compare(Operand, Operator, Operand),
}

#[derive(Debug)]
pub enum Operand {
    Path(Path),
    Literal(Value),
}

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Equal,
    NotEqual,
    Ordered(fn(Ordering) -> bool),
    In,
    NotIn,
    Contains,
    SubsetOf,
    AnyOf,
    NoneOf,
    Size,
    Empty,
}

/// An operator comes before any shorter one that is its prefix.
const OPERATORS: [(&str, Operator); 16] = [
    ("===", Operator::Equal),
    ("==", Operator::Equal),
    ("!==", Operator::NotEqual),
    ("!=", Operator::NotEqual),
    ("<=", Operator::Ordered(Ordering::is_le)),
    ("<", Operator::Ordered(Ordering::is_lt)),
    (">=", Operator::Ordered(Ordering::is_ge)),
    (">", Operator::Ordered(Ordering::is_gt)),
    ("in", Operator::In),
    ("nin", Operator::NotIn),
    ("contains", Operator::Contains),
    ("subsetof", Operator::SubsetOf),
    ("anyof", Operator::AnyOf),
    ("noneof", Operator::NoneOf),
    ("size", Operator::Size),
    ("empty", Operator::Empty),
];

impl Filter {
    pub fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let all = |cursor: &mut Cursor<'_>| cursor.separated("&&", Self::parse_term).map(Self::All);
        cursor.separated("||", all).map(Self::Any)
    }

    fn parse_term(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        if cursor.token("!") {
            return Ok(Self::Not(cursor.nested(Self::parse_term)?.into()));
        }
        if cursor.token("(") {
            let inner = cursor.nested(Self::parse)?;
            cursor.expect(")")?;
            return Ok(inner);
        }
        let left = Operand::parse(cursor)?;
        if cursor.token("=~") {
            return Ok(Self::Matches(left, Pattern::parse(cursor)?.into()));
        }
        let operator = OPERATORS
            .iter()
            .find(|(text, _)| cursor.take(text) || cursor.take(&text.to_uppercase()));
        match (operator, left) {
            (Some((_, operator)), left) => {
                Ok(Self::Compare(left, *operator, Operand::parse(cursor)?))
            }
            (None, Operand::Path(path)) => Ok(Self::Exists(path)),
            (None, Operand::Literal(_)) => Err(cursor.error("expected an operator")),
        }
    }

    pub fn accepts(&self, current: &Value, search: &mut Search<'_>) -> Result<bool, Fault> {
        search.spend(1)?;
        match self {
            Self::Any(filters) => try_any(filters.iter().map(|it| it.accepts(current, search))),
            Self::All(filters) => try_all(filters.iter().map(|it| it.accepts(current, search))),
            Self::Not(filter) => Ok(!filter.accepts(current, search)?),
            Self::Exists(path) => Ok(search.find(path, current)?.is_some_and(|found| {
                path.is_definite() || found.as_array().is_none_or(|matches| !matches.is_empty())
            })),
            Self::Matches(operand, pattern) => {
                let text = match operand.evaluate(current, search)? {
                    Some(Value::String(text)) => text,
                    Some(scalar @ (Value::Number(_) | Value::Bool(_))) => {
                        scalar.to_compact()?.as_str().into()
                    }
                    _ => return Ok(false),
                };
                search.spend(text.len() * pattern.source_bytes() / BYTES_PER_VISIT)?;
                Ok(pattern.matches(&text))
            }
            Self::Compare(left, operator, right) => {
                let left = left.evaluate(current, search)?;
                let Some((left, right)) = left.zip(right.evaluate(current, search)?) else {
                    return Ok(matches!(operator, Operator::NotEqual | Operator::NotIn));
                };
                search.spend(operator.cost(&left, &right))?;
                Ok(operator.holds(&left, &right)?)
            }
        }
    }
}

impl Operand {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.skip_spaces();
        match cursor.peek() {
            Some('@' | '$') => parse::path(cursor, Within::Filter).map(Self::Path),
            _ => literal(cursor).map(Self::Literal),
        }
    }

    /// Returns the operand's value, parsed, or `None` if its path finds nothing.
    fn evaluate(&self, current: &Value, search: &mut Search<'_>) -> Result<Option<Value>, Fault> {
        match self {
            Self::Literal(value) => Ok(Some(value.clone())),
            Self::Path(path) => match search.find(path, current)? {
                Some(found) => Ok(Some(found.parsed()?.clone())),
                None => Ok(None),
            },
        }
    }
}

fn literal(cursor: &mut Cursor<'_>) -> Parsed<Value> {
    if matches!(cursor.peek(), Some('\'' | '"')) {
        return parse::quoted(cursor).map(Value::String);
    }
    if !cursor.take("[") {
        return cursor.scalar();
    }
    let mut items = Vec::new();
    if !cursor.token("]") {
        items = cursor.nested(|cursor| cursor.separated(",", literal))?;
        cursor.expect("]")?;
    }
    Value::array(items).map_err(|error| cursor.error(error.to_string()))
}

impl Operator {
    fn cost(self, left: &Value, right: &Value) -> usize {
        let bytes = match self {
            Self::Equal | Self::NotEqual | Self::Ordered(_) => left.size().min(right.size()),
            Self::SubsetOf | Self::AnyOf | Self::NoneOf => {
                left.as_array().map_or(0, <[_]>::len) * right.size()
            }
            Self::In | Self::NotIn | Self::Contains | Self::Size | Self::Empty => {
                left.size() + right.size()
            }
        };
        bytes / BYTES_PER_VISIT
    }

    fn holds(self, left: &Value, right: &Value) -> Result<bool, ValueError> {
        let length = || match left {
            Value::Array(array) => Some(array.items.len()),
            _ => Some(left.as_str()?.chars().count()),
        };
        Ok(match (self, left, right) {
            (Self::Equal, ..) => loosely_equal(left, right)?,
            (Self::NotEqual, ..) => !loosely_equal(left, right)?,
            (Self::Ordered(holds), Value::Number(left), Value::Number(right)) => {
                left.compare(right).is_some_and(holds)
            }
            (Self::Ordered(holds), Value::String(left), Value::String(right)) => {
                holds(str::cmp(left, right))
            }
            (Self::In, _, Value::Array(list)) => left.is_among(&list.items)?,
            (Self::NotIn, ..) => !left.is_among(right.as_array().unwrap_or_default())?,
            (Self::Contains, Value::Array(list), _) => right.is_among(&list.items)?,
            (Self::Contains, Value::String(text), Value::String(part)) => text.contains(&**part),
            (
                Self::SubsetOf | Self::AnyOf | Self::NoneOf,
                Value::Array(left),
                Value::Array(right),
            ) => {
                let mut shared = 0;
                for item in &left.items {
                    shared += usize::from(item.is_among(&right.items)?);
                }
                match self {
                    Self::SubsetOf => shared == left.items.len(),
                    Self::AnyOf => shared > 0,
                    _ => shared == 0,
                }
            }
            (Self::Size, ..) => {
                length().map_or(Ok(false), |length| right.equals(&length.into()))?
            }
            (Self::Empty, _, Value::Bool(wanted)) => {
                length().is_some_and(|length| (length == 0) == *wanted)
            }
            _ => false,
        })
    }
}

/// Jayway's JSONPath treats a number as equal to a string of its digits.
fn loosely_equal(left: &Value, right: &Value) -> Result<bool, ValueError> {
    match (left, right) {
        (Value::Number(number), Value::String(text))
        | (Value::String(text), Value::Number(number)) => Ok(text.parse() == Ok(number.to_f64())),
        _ => left.equals(right),
    }
}
