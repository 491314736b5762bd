//! Fields of one type that are given or computed, such as `Seconds` and `SecondsPath`.

use jiff::Timestamp;

use crate::failure::Fault;
use crate::scope::Scope;
use crate::template::{Expression, Template};
use crate::time;
use crate::value::{self, Str, Value};

/// The type of a setting: its description for messages, and its parser.
#[derive(Debug)]
pub struct Type<T> {
    pub wanted: &'static str,
    pub read: fn(&Value) -> Option<T>,
}

pub const COUNT: Type<u64> = Type {
    wanted: "an integer of at least 0",
    read: |value| value.as_number()?.to_integer()?.try_into().ok(),
};
pub const POSITIVE: Type<u64> = Type {
    wanted: "an integer of at least 1",
    read: |value| (COUNT.read)(value).filter(|count| *count > 0),
};
pub const PERCENTAGE: Type<f64> = Type {
    wanted: "a number from 0 to 100",
    read: |value| Some(value.as_number()?.to_f64()).filter(|number| (0.0..=100.0).contains(number)),
};
pub const TIMESTAMP: Type<Timestamp> = Type {
    wanted: "a timestamp such as 2030-01-31T12:00:00Z",
    read: |value| time::parse(value.as_str()?),
};
pub const STRING: Type<Str> = Type {
    wanted: "a string",
    read: |value| match value {
        Value::String(text) => Some(text.clone()),
        _ => None,
    },
};
pub const BOOLEAN: Type<bool> = Type {
    wanted: "true or false",
    read: Value::as_bool,
};

#[derive(Debug)]
pub enum Setting<T: 'static> {
    Given(T),
    Computed(Template, &'static Type<T>),
}

impl<T: Clone> Setting<T> {
    pub fn evaluate(&self, input: &Value, scope: &Scope<'_>) -> Result<T, Fault> {
        let (template, of_type) = match self {
            Self::Given(value) => return Ok(value.clone()),
            Self::Computed(template, of_type) => (template, of_type),
        };
        let value = template.evaluate(input, scope)?;
        let value = value.parsed()?;
        let is_path = matches!(template, Template::Computed(computed) if matches!(computed.expression, Expression::Path(_)));
        // On AWS, a path may find a number in a string.
        let quoted = || {
            let inner = value::read(value.as_str().filter(|_| is_path)?.as_bytes()).ok()?;
            inner.as_number().is_some().then_some(inner)
        };
        (of_type.read)(value)
            .or_else(|| (of_type.read)(&quoted()?))
            .ok_or_else(|| template.mismatch(of_type.wanted, value))
    }
}

pub fn optional<T: Clone>(
    setting: &Option<Setting<T>>,
    input: &Value,
    scope: &Scope<'_>,
) -> Result<Option<T>, Fault> {
    let evaluated = setting.as_ref().map(|it| it.evaluate(input, scope));
    evaluated.transpose()
}

/// Evaluates an upper bound, which is `usize::MAX` if it is absent.
pub fn limit(
    setting: &Option<Setting<u64>>,
    input: &Value,
    scope: &Scope<'_>,
) -> Result<usize, Fault> {
    let limit = optional(setting, input, scope)?.unwrap_or(u64::MAX);
    Ok(limit.try_into().unwrap_or(usize::MAX))
}
