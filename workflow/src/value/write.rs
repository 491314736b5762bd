//! Writes JSON text.

use std::io::Write as _;
use std::rc::Rc;

use super::read::{plain_length, validate};
use super::{Charge, Raw, Value, ValueError};
use crate::{MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES, Payload, Text};

impl Value {
    /// Converts the value to a function's event. Raw text is passed on unread, so it may be
    /// malformed.
    pub fn to_payload(&self) -> Result<Payload, ValueError> {
        if let Self::Raw(raw) = self {
            return Ok(raw.text.clone());
        }
        let _charge = Charge::new(self.size())?;
        let bytes = Writer::write(self, RawText::Copied)?;
        Ok(Rc::new(Written { bytes, _charge }))
    }

    /// Like [`Self::to_payload`], but validates raw text.
    pub fn to_valid_payload(&self) -> Result<Payload, ValueError> {
        if let Self::Raw(raw) = self {
            raw.checked_depth()?;
        }
        self.to_payload()
    }

    /// The value in a form that can be saved, and that behaves the same once restored: raw text is
    /// validated, and parsed if it is a string.
    pub fn savable(self) -> Result<Self, ValueError> {
        let Self::Raw(raw) = &self else {
            return Ok(self);
        };
        if raw.text.bytes().trim_ascii_start().starts_with(b"\"") {
            return self.parsed().cloned();
        }
        raw.checked_depth()?;
        Ok(self)
    }

    /// Writes the value as JSON without white space.
    pub fn to_compact(&self) -> Result<String, ValueError> {
        into_string(Writer::write(self, RawText::Rewritten)?)
    }

    /// Writes the value as JSON. Raw text is validated, and keeps its original form.
    pub fn to_text(&self) -> Result<String, ValueError> {
        into_string(Writer::write(self, RawText::Copied)?)
    }
}

/// Wraps `json` unchanged as a function's event.
pub fn payload_of(json: &str) -> Result<Payload, ValueError> {
    let _charge = Charge::new(json.len())?;
    let bytes = json.into();
    Ok(Rc::new(Written { bytes, _charge }))
}

fn into_string(bytes: Vec<u8>) -> Result<String, ValueError> {
    String::from_utf8(bytes).map_err(|error| ValueError::Malformed {
        at: error.utf8_error().valid_up_to(),
    })
}

impl Raw {
    fn checked_depth(&self) -> Result<usize, ValueError> {
        let known = self.depth.get().or(self.parsed.get().map(Value::depth));
        let depth = known
            .map_or_else(|| validate(self.text.bytes()), Ok)
            .map_err(|it| self.with_source(it))?;
        self.depth.set(Some(depth));
        Ok(depth)
    }
}

/// A payload that counts as held for as long as the environment keeps it.
struct Written {
    bytes: Vec<u8>,
    _charge: Charge,
}

impl Text for Written {
    fn len(&self) -> usize {
        self.bytes.len()
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

#[derive(Clone, Copy, PartialEq)]
enum RawText {
    Copied,
    Rewritten,
}

struct Writer {
    out: Vec<u8>,
    raw_text: RawText,
}

impl Writer {
    fn write(value: &Value, raw_text: RawText) -> Result<Vec<u8>, ValueError> {
        if value.size() > MAX_PAYLOAD_BYTES {
            return Err(ValueError::TooLarge);
        }
        let mut writer = Self {
            out: Vec::with_capacity(value.size()),
            raw_text,
        };
        writer.value(value, 0)?;
        writer.check_size()?;
        Ok(writer.out)
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), ValueError> {
        if depth + value.depth() > MAX_JSON_DEPTH {
            return Err(ValueError::TooDeep);
        }
        match value {
            Value::Null => self.out.extend(b"null"),
            Value::Bool(true) => self.out.extend(b"true"),
            Value::Bool(false) => self.out.extend(b"false"),
            // Writing to a vector cannot fail.
            Value::Number(number) => _ = write!(self.out, "{number}"),
            Value::String(text) => self.string(text)?,
            Value::Array(array) => {
                self.out.push(b'[');
                for (index, item) in array.items.iter().enumerate() {
                    self.out.extend((index > 0).then_some(b','));
                    self.value(item, depth + 1)?;
                }
                self.out.push(b']');
            }
            Value::Object(object) => {
                self.out.push(b'{');
                for (index, (name, member)) in object.members().iter().enumerate() {
                    self.out.extend((index > 0).then_some(b','));
                    self.string(name)?;
                    self.out.push(b':');
                    self.value(member, depth + 1)?;
                }
                self.out.push(b'}');
            }
            Value::Raw(_) if self.raw_text == RawText::Rewritten => {
                self.value(value.parsed()?, depth)?
            }
            Value::Raw(raw) => {
                // Validate first, or a function's result could close our brackets and add members.
                if depth + raw.checked_depth()? > MAX_JSON_DEPTH {
                    return Err(ValueError::TooDeep);
                }
                self.out.extend_from_slice(raw.text.bytes().trim_ascii());
            }
        }
        Ok(())
    }

    fn string(&mut self, text: &str) -> Result<(), ValueError> {
        self.out.push(b'"');
        let mut rest = text.as_bytes();
        loop {
            let (plain, special) = rest.split_at(plain_length(rest));
            self.out.extend_from_slice(plain);
            let Some((&byte, after)) = special.split_first() else {
                break;
            };
            match byte {
                b'"' | b'\\' => self.out.extend([b'\\', byte]),
                0x08 => self.out.extend(b"\\b"),
                0x0c => self.out.extend(b"\\f"),
                b'\n' => self.out.extend(b"\\n"),
                b'\r' => self.out.extend(b"\\r"),
                b'\t' => self.out.extend(b"\\t"),
                _ => _ = write!(self.out, "\\u{byte:04x}"),
            }
            // Only escapes make text larger than its value's size.
            self.check_size()?;
            rest = after;
        }
        self.out.push(b'"');
        Ok(())
    }

    fn check_size(&self) -> Result<(), ValueError> {
        if self.out.len() > MAX_PAYLOAD_BYTES {
            return Err(ValueError::TooLarge);
        }
        Ok(())
    }
}
