//! Converts between this crate's values and JSONata's.

use jsonata_core::value::JValue;

use crate::value::{Charge, Number, Str, Summary, Value, ValueError};
use crate::{MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES};

const ITEM_BYTES: usize = size_of::<JValue>() + 32;
const MEMBER_BYTES: usize = ITEM_BYTES + 64;

pub fn to_jsonata(value: &Value) -> Result<JValue, ValueError> {
    let text_bytes = |value: &Value| match value {
        Value::Array(_) | Value::Object(_) => 0,
        other => other.size(),
    };
    match value.parsed()? {
        Value::Null | Value::Raw(_) => Ok(JValue::Null),
        Value::Bool(value) => Ok(JValue::Bool(*value)),
        Value::Number(number) => Ok(JValue::Number(number.to_f64())),
        Value::String(text) => Ok(JValue::string(&**text)),
        Value::Array(array) => remembered(&array.summary, || {
            let bytes = array.items.iter().map(|it| ITEM_BYTES + text_bytes(it));
            let charge = Charge::new(bytes.sum())?;
            let items = array.items.iter().map(to_jsonata);
            Ok((JValue::array(items.collect::<Result<_, _>>()?), charge))
        }),
        Value::Object(object) => remembered(&object.summary, || {
            let members = object.members().iter();
            let bytes = |(name, it): &(Str, Value)| MEMBER_BYTES + name.len() + text_bytes(it);
            let charge = Charge::new(members.clone().map(bytes).sum())?;
            let members = members.map(|(name, member)| Ok((name.to_string(), to_jsonata(member)?)));
            Ok((JValue::object(members.collect::<Result<_, _>>()?), charge))
        }),
    }
}

fn remembered(
    summary: &Summary,
    convert: impl FnOnce() -> Result<(JValue, Charge), ValueError>,
) -> Result<JValue, ValueError> {
    if let Some(view) = summary.view.get() {
        return Ok(view.0.clone());
    }
    let view = convert()?;
    Ok(summary.view.get_or_init(|| view.into()).0.clone())
}

/// Returns `None` for values that JSON cannot hold: functions, patterns and infinities.
pub fn from_jsonata(value: &JValue) -> Result<Option<Value>, ValueError> {
    match (Import { size: 0 }).value(value, 0) {
        Ok(value) => Ok(Some(value)),
        Err(Refusal::NotJson) => Ok(None),
        Err(Refusal::Limit(error)) => Err(error),
    }
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("not JSON")]
    NotJson,
    #[error(transparent)]
    Limit(#[from] ValueError),
}

struct Import {
    /// The bytes converted so far. A small value can expand greatly, as it may share its parts.
    size: usize,
}

impl Import {
    fn value(&mut self, value: &JValue, depth: usize) -> Result<Value, Refusal> {
        if depth > MAX_JSON_DEPTH {
            return Err(ValueError::TooDeep.into());
        }
        self.count(1 + value.as_str().map_or(0, str::len))?;
        Ok(match value {
            JValue::Null | JValue::Undefined => Value::Null,
            JValue::Bool(value) => Value::Bool(*value),
            JValue::Number(number) => {
                Value::Number(Number::from_f64(*number).ok_or(Refusal::NotJson)?)
            }
            JValue::String(text) => Value::string(text)?,
            JValue::Array(items) => {
                Value::try_array(items.iter().map(|item| self.value(item, depth + 1)))?
            }
            JValue::Object(object) => {
                let mut members = Vec::with_capacity(object.len());
                for (name, member) in object.iter().filter(|(_, member)| !member.is_undefined()) {
                    self.count(name.len())?;
                    members.push((name.as_str().into(), self.value(member, depth + 1)?));
                }
                Value::object(members)?
            }
            _ => return Err(Refusal::NotJson),
        })
    }

    fn count(&mut self, bytes: usize) -> Result<(), ValueError> {
        self.size += bytes;
        // Allow more than one payload's size: a task's arguments hold a payload and other fields.
        if self.size > 2 * MAX_PAYLOAD_BYTES {
            return Err(ValueError::TooLarge);
        }
        Ok(())
    }
}
