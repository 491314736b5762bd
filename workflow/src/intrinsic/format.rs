//! `States.Format`.

use super::functions::Arguments;
use crate::MAX_PAYLOAD_BYTES;
use crate::failure::Fault;
use crate::value::{Value, ValueError};

/// The characters that a backslash may escape.
pub const ESCAPED: [char; 4] = ['\'', '{', '}', '\\'];

pub fn format(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let mismatch = || arguments.invalid("the template must have one {} for each further argument");
    let mut values = arguments.values.iter().skip(1);
    let mut template = arguments.string(0)?.chars().peekable();
    let mut out = String::new();
    while let Some(c) = template.next() {
        match c {
            '\\' => out.push(template.next_if(|next| ESCAPED.contains(next)).unwrap_or(c)),
            '{' if template.next_if_eq(&'}').is_some() => {
                show(values.next().ok_or_else(mismatch)?, &mut out)?
            }
            _ => out.push(c),
        }
    }
    if values.next().is_some() {
        return Err(mismatch());
    }
    Ok(Value::string(&out)?)
}

/// Appends `value` to `out`. Arrays and objects appear as Java prints them: `{a=1, b=[x, y]}`.
fn show(value: &Value, out: &mut String) -> Result<(), ValueError> {
    if out.len() > MAX_PAYLOAD_BYTES {
        return Err(ValueError::TooLarge);
    }
    let separator = |index| if index > 0 { ", " } else { "" };
    match value.parsed()? {
        Value::String(text) => out.push_str(text),
        Value::Array(array) => {
            out.push('[');
            for (index, item) in array.items.iter().enumerate() {
                out.push_str(separator(index));
                show(item, out)?;
            }
            out.push(']');
        }
        Value::Object(object) => {
            out.push('{');
            for (index, (name, member)) in object.members().iter().enumerate() {
                out.extend([separator(index), name, "="]);
                show(member, out)?;
            }
            out.push('}');
        }
        scalar => out.push_str(&scalar.to_compact()?),
    }
    Ok(())
}
