//! The compiled value of a field, in either query language.

use std::rc::Rc;

use crate::failure::{Fault, QUERY_EVALUATION_ERROR, RUNTIME};
use crate::intrinsic::Intrinsic;
use crate::jsonata::Query;
use crate::jsonpath::Path;
use crate::scope::Scope;
use crate::value::{Str, Value};

#[derive(Clone, Debug)]
pub enum Template {
    Constant(Value),
    Computed(Rc<Computed>),
    Array(Vec<Template>),
    Object(Vec<(Str, Template)>),
}

#[derive(Debug)]
pub struct Computed {
    /// The field's path within its state, for messages.
    pub field: String,
    pub expression: Expression,
}

#[derive(Debug)]
pub enum Expression {
    Path(Path),
    Intrinsic(Intrinsic),
    Jsonata(Query),
}

impl Template {
    pub fn is_constant(&self) -> bool {
        matches!(self, Self::Constant(_))
    }

    /// `input` is JSONPath's `$`. JSONata finds all that it needs in `scope`.
    pub fn evaluate(&self, input: &Value, scope: &Scope<'_>) -> Result<Value, Fault> {
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Computed(computed) => {
                scope.time_left()?;
                let result = match &computed.expression {
                    Expression::Path(path) => path.require(input, scope),
                    Expression::Intrinsic(call) => call.evaluate(input, scope),
                    Expression::Jsonata(query) => query.evaluate(scope),
                };
                result.map_err(|fault| fault.in_field(&computed.field))
            }
            Self::Array(items) => {
                Value::try_array(items.iter().map(|item| item.evaluate(input, scope)))
            }
            Self::Object(members) => {
                let mut values = Vec::with_capacity(members.len());
                for (name, member) in members {
                    values.push((name.clone(), member.evaluate(input, scope)?));
                }
                Ok(Value::object(values)?)
            }
        }
    }

    /// The fault for a value of this template that is not `wanted`.
    pub fn mismatch(&self, wanted: &str, value: &Value) -> Fault {
        let cause = match value {
            Value::Number(number) if value.size() < 32 => {
                format!("the value must be {wanted}, but is {number}")
            }
            _ => format!("the value must be {wanted}, but is {}", value.kind()),
        };
        let Self::Computed(computed) = self else {
            return Fault::runtime(cause);
        };
        let error = match computed.expression {
            Expression::Jsonata(_) => QUERY_EVALUATION_ERROR,
            _ => RUNTIME,
        };
        Fault::new(error, cause).in_field(&computed.field)
    }
}

/// Applies a field that passes its input on when it is absent.
pub fn apply(template: &Option<Template>, input: Value, scope: &Scope<'_>) -> Result<Value, Fault> {
    match template {
        Some(template) => template.evaluate(&input, scope),
        None => Ok(input),
    }
}
