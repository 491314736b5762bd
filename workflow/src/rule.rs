//! The conditions of a Choice state.

use std::cmp::Ordering;

use crate::failure::Fault;
use crate::jsonpath::Path;
use crate::scope::Scope;
use crate::setting::Setting;
use crate::template::Template;
use crate::time;
use crate::value::{Value, try_all, try_any};

#[derive(Debug)]
pub enum Rule {
    And(Vec<Rule>),
    Or(Vec<Rule>),
    Not(Box<Rule>),
    Test(Path, Test),
    /// JSONata's `Condition`.
    Condition(Setting<bool>),
}

#[derive(Debug)]
pub enum Test {
    IsPresent(bool),
    Is(Kind, bool),
    /// A comparison, which is false if either value is of another kind.
    Compare(Kind, fn(Ordering) -> bool, Template),
    Matches(Pattern),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Null,
    Boolean,
    Numeric,
    String,
    Timestamp,
}

impl Rule {
    pub fn holds(&self, input: &Value, scope: &Scope<'_>) -> Result<bool, Fault> {
        match self {
            Self::And(rules) => try_all(rules.iter().map(|rule| rule.holds(input, scope))),
            Self::Or(rules) => try_any(rules.iter().map(|rule| rule.holds(input, scope))),
            Self::Not(rule) => Ok(!rule.holds(input, scope)?),
            Self::Condition(condition) => condition.evaluate(input, scope),
            Self::Test(path, test) => test.passes(path, input, scope),
        }
    }
}

impl Test {
    fn passes(&self, path: &Path, input: &Value, scope: &Scope<'_>) -> Result<bool, Fault> {
        scope.time_left()?;
        let variable = || -> Result<Value, Fault> {
            let found = path.require(input, scope);
            let found = found.map_err(|fault| fault.in_field("Variable"))?;
            Ok(found.parsed()?.clone())
        };
        Ok(match self {
            Self::IsPresent(wanted) => path.find(input, scope)?.is_some() == *wanted,
            Self::Is(kind, wanted) => kind.includes(&variable()?) == *wanted,
            Self::Compare(kind, holds, other) => kind
                .compare(&variable()?, other.evaluate(input, scope)?.parsed()?)
                .is_some_and(holds),
            Self::Matches(pattern) => variable()?
                .as_str()
                .is_some_and(|text| pattern.matches(text)),
        })
    }
}

impl Kind {
    pub fn includes(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Timestamp, Value::String(text)) => time::parse(text).is_some(),
            (Self::Null, Value::Null)
            | (Self::Boolean, Value::Bool(_))
            | (Self::Numeric, Value::Number(_))
            | (Self::String, Value::String(_)) => true,
            _ => false,
        }
    }

    fn compare(self, left: &Value, right: &Value) -> Option<Ordering> {
        match self {
            Self::Null => None,
            Self::Boolean => Some(left.as_bool()?.cmp(&right.as_bool()?)),
            Self::Numeric => left.as_number()?.compare(right.as_number()?),
            // Compare by UTF-16 code units, as Java does.
            Self::String => {
                let (left, right) = (left.as_str()?, right.as_str()?);
                Some(left.encode_utf16().cmp(right.encode_utf16()))
            }
            Self::Timestamp => {
                Some(time::parse(left.as_str()?)?.cmp(&time::parse(right.as_str()?)?))
            }
        }
    }
}

/// The text around and between the stars of a `StringMatches`.
#[derive(Debug)]
pub struct Pattern(Vec<String>);

impl Pattern {
    /// Fails on a backslash that precedes neither a star nor a backslash.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = vec![String::new()];
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            match c {
                '*' => parts.push(String::new()),
                '\\' => parts
                    .last_mut()?
                    .push(chars.next().filter(|next| matches!(next, '*' | '\\'))?),
                _ => parts.last_mut()?.push(c),
            }
        }
        Some(Self(parts))
    }

    fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = self.0.as_slice() else {
            return self.0 == [text];
        };
        let inner = || {
            let between = text.strip_prefix(first)?.strip_suffix(last)?;
            let mut parts = middle.iter();
            parts.try_fold(between, |rest, part| Some(rest.split_once(part)?.1))
        };
        inner().is_some()
    }
}
