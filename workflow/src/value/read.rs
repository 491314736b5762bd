//! Reads JSON text.
//!
//! serde_json keeps a number's digits only with a feature that would change every crate of the
//! workspace.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Number, Str, Value, ValueError, memory};
use crate::MAX_JSON_DEPTH;

/// Objects in an array repeat their member names, so this many recent names are cached and shared.
const RECENT_NAMES: usize = 64;

/// Parses `text`, which must be exactly one JSON value.
pub fn read(text: &[u8]) -> Result<Value, ValueError> {
    Reader::new(text)?.whole(|reader| reader.value(0))
}

/// Like [`read`], but also lists each repeated member name, paired with the name of its object.
pub fn read_noting_duplicates(text: &[u8]) -> Result<(Value, Vec<(String, Str)>), ValueError> {
    let mut reader = Reader::new(text)?;
    reader.duplicates = Some(Vec::new());
    let value = reader.whole(|reader| reader.value(0))?;
    let duplicates = reader.duplicates.unwrap_or_default().into_iter();
    let owned = |(owner, name): (Option<Str>, _)| (owner.as_deref().unwrap_or("").into(), name);
    Ok((value, duplicates.map(owned).collect()))
}

/// Checks that `text` is one JSON value, without building it, and gives its depth.
pub fn validate(text: &[u8]) -> Result<usize, ValueError> {
    Reader::new(text)?.whole(|reader| reader.skip(0))
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    recent_names: [Option<Str>; RECENT_NAMES],
    /// The name of the member that is being read, if duplicates are noted.
    owner: Option<Str>,
    duplicates: Option<Vec<(Option<Str>, Str)>>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a [u8]) -> Result<Self, ValueError> {
        let text = str::from_utf8(text).map_err(|error| ValueError::Malformed {
            at: error.valid_up_to(),
        })?;
        Ok(Self {
            text,
            at: 0,
            recent_names: [const { None }; RECENT_NAMES],
            owner: None,
            duplicates: None,
        })
    }

    fn whole<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, ValueError>,
    ) -> Result<T, ValueError> {
        let result = read(self)?;
        match self.next_token() {
            None => Ok(result),
            Some(_) => Err(self.malformed()),
        }
    }

    fn value(&mut self, depth: usize) -> Result<Value, ValueError> {
        match self.next_token() {
            Some(b'[') => {
                let mut items = Vec::new();
                self.sequence(b']', depth, |reader| {
                    memory::check_room(items.len() * size_of::<Value>())?;
                    items.push(reader.value(depth + 1)?);
                    Ok(())
                })?;
                Value::array(items)
            }
            Some(b'{') => self.object(depth),
            Some(b'"') => Ok(Value::String(unescape(self.string()?).as_ref().into())),
            Some(b'-' | b'0'..=b'9') => Ok(Value::Number(Number::from_json(self.number()?))),
            _ => self.word(),
        }
    }

    fn object(&mut self, depth: usize) -> Result<Value, ValueError> {
        let owner = self.owner.take();
        let mut members = Vec::new();
        self.sequence(b'}', depth, |reader| {
            memory::check_room(members.len() * size_of::<(Str, Value)>())?;
            let name = unescape(reader.name()?);
            let name = reader.share(&name);
            if reader.duplicates.is_some() {
                reader.owner = Some(name.clone());
            }
            members.push((name, reader.value(depth + 1)?));
            Ok(())
        })?;
        if let Some(duplicates) = &mut self.duplicates {
            let mut seen = HashSet::new();
            let repeated = members.iter().filter(|(name, _)| !seen.insert(name));
            duplicates.extend(repeated.map(|(name, _)| (owner.clone(), name.clone())));
        }
        self.owner = owner;
        Value::object(members)
    }

    fn share(&mut self, name: &str) -> Str {
        let hash = name.bytes().take(16).fold(name.len(), |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        match &mut self.recent_names[hash % RECENT_NAMES] {
            Some(recent) if **recent == *name => recent.clone(),
            slot => slot.insert(name.into()).clone(),
        }
    }

    /// Validates one value without building it, and returns the greatest depth in it.
    fn skip(&mut self, depth: usize) -> Result<usize, ValueError> {
        let close = match self.next_token() {
            Some(b'[') => b']',
            Some(b'{') => b'}',
            Some(b'"') => return self.string().map(|_| depth),
            Some(b'-' | b'0'..=b'9') => return self.number().map(|_| depth),
            _ => return self.word().map(|_| depth),
        };
        let mut deepest = depth + 1;
        self.sequence(close, depth, |reader| {
            if close == b'}' {
                reader.name()?;
            }
            deepest = deepest.max(reader.skip(depth + 1)?);
            Ok(())
        })?;
        Ok(deepest)
    }

    /// Reads from an opening bracket to `close`.
    fn sequence(
        &mut self,
        close: u8,
        depth: usize,
        mut element: impl FnMut(&mut Self) -> Result<(), ValueError>,
    ) -> Result<(), ValueError> {
        if depth >= MAX_JSON_DEPTH {
            return Err(ValueError::TooDeep);
        }
        self.at += 1;
        if self.next_token() != Some(close) {
            element(self)?;
            while self.next_token() == Some(b',') {
                self.at += 1;
                element(self)?;
            }
        }
        self.expect(close)
    }

    fn name(&mut self) -> Result<&'a str, ValueError> {
        let name = self.string()?;
        self.expect(b':')?;
        Ok(name)
    }

    /// Reads a string, and returns the text between its quotes with escapes checked but not
    /// decoded.
    fn string(&mut self) -> Result<&'a str, ValueError> {
        self.expect(b'"')?;
        let start = self.at;
        loop {
            self.at += plain_length(self.rest());
            self.at += match self.rest() {
                [b'"', ..] => break,
                [
                    b'\\',
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                    ..,
                ] => 2,
                [b'\\', b'u', a, b, c, d, ..]
                    if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) =>
                {
                    6
                }
                _ => return Err(self.malformed()),
            };
        }
        self.at += 1;
        Ok(&self.text[start..self.at - 1])
    }

    fn number(&mut self) -> Result<&'a str, ValueError> {
        let start = self.at;
        self.take(b"-");
        if !self.take(b"0") {
            self.digits()?;
        }
        if self.take(b".") {
            self.digits()?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits()?;
        }
        Ok(&self.text[start..self.at])
    }

    fn digits(&mut self) -> Result<(), ValueError> {
        let digits = self.rest().iter().take_while(|it| it.is_ascii_digit());
        let count = digits.count();
        self.at += count;
        (count > 0).then_some(()).ok_or_else(|| self.malformed())
    }

    fn word(&mut self) -> Result<Value, ValueError> {
        let value = match self.rest() {
            rest if rest.starts_with(b"null") => Value::Null,
            rest if rest.starts_with(b"true") => Value::Bool(true),
            rest if rest.starts_with(b"false") => Value::Bool(false),
            _ => return Err(self.malformed()),
        };
        self.at += value.size();
        Ok(value)
    }

    fn take(&mut self, any_of: &[u8]) -> bool {
        let is_next = self
            .rest()
            .first()
            .is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, token: u8) -> Result<(), ValueError> {
        if self.next_token() != Some(token) {
            return Err(self.malformed());
        }
        self.at += 1;
        Ok(())
    }

    /// Skips white space, and returns the next byte without consuming it.
    fn next_token(&mut self) -> Option<u8> {
        while let [b' ' | b'\n' | b'\r' | b'\t', ..] = self.rest() {
            self.at += 1;
        }
        self.rest().first().copied()
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn malformed(&self) -> ValueError {
        ValueError::Malformed { at: self.at }
    }
}

/// The number of leading bytes that need no escape in a JSON string.
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const CHUNK: usize = 16;
    let is_special = |byte: &u8| (*byte < b' ') | (*byte == b'"') | (*byte == b'\\');
    // Without an early exit inside a chunk, the compiler uses vector instructions.
    let is_plain = |chunk: &&[u8; CHUNK]| {
        !chunk
            .iter()
            .fold(false, |found, byte| found | is_special(byte))
    };
    let start = bytes.as_chunks().0.iter().take_while(is_plain).count() * CHUNK;
    let rest = bytes[start..].iter();
    start + rest.take_while(|byte| !is_special(byte)).count()
}

/// Half of a surrogate pair, which Python and JavaScript can write, becomes U+FFFD.
fn unescape(mut text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    while let Some(backslash) = text.find('\\') {
        plain.push_str(&text[..backslash]);
        text = &text[backslash..];
        if text.starts_with("\\u") {
            let units = std::iter::from_fn(|| {
                let (digits, rest) = text.strip_prefix("\\u")?.split_at_checked(4)?;
                text = rest;
                u16::from_str_radix(digits, 16).ok()
            });
            let decoded = char::decode_utf16(units);
            plain.extend(decoded.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)));
            continue;
        }
        plain.push(match text.as_bytes()[1] {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            other => other.into(),
        });
        text = &text[2..];
    }
    (plain + text).into()
}
