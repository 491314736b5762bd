//! A cursor for parsing paths and intrinsic functions.

use crate::MAX_EXPRESSION_DEPTH;
use crate::value::{self, Value};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} (at character {column})")]
pub struct SyntaxError {
    what: String,
    column: usize,
}

pub type Parsed<T> = Result<T, SyntaxError>;

pub struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

impl<'a> Cursor<'a> {
    /// Reads all of `text` with `read`.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let mut cursor = Self {
            text,
            rest: text,
            depth: 0,
        };
        let result = read(&mut cursor)?;
        cursor.skip_spaces();
        match cursor.peek() {
            None => Ok(result),
            Some(extra) => Err(cursor.error(format!("unexpected {extra:?}"))),
        }
    }

    /// Runs a recursive step, within the limit on nesting.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_EXPRESSION_DEPTH {
            let what = format!("it nests deeper than {MAX_EXPRESSION_DEPTH} levels");
            return Err(self.error(what));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub fn rest(&self) -> &'a str {
        self.rest
    }

    /// The text consumed since [`Self::rest`] returned `earlier`.
    pub fn since(&self, earlier: &'a str) -> &'a str {
        &earlier[..earlier.len() - self.rest.len()]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn take_char(&mut self) -> Option<char> {
        let next = self.peek()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    pub fn take(&mut self, text: &str) -> bool {
        let rest = self.rest.strip_prefix(text);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest;
        self.rest = start.trim_start_matches(wanted);
        self.since(start)
    }

    pub fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start();
    }

    /// Takes `text` after any spaces.
    pub fn token(&mut self, text: &str) -> bool {
        self.skip_spaces();
        self.take(text)
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if !self.token(text) {
            return Err(self.error(format!("expected '{text}'")));
        }
        Ok(())
    }

    /// One or more of `read`, with `separator` between them.
    pub fn separated<T>(
        &mut self,
        separator: &str,
        mut read: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        // Most lists have one item, and a definition can have very many lists.
        let mut list = Vec::with_capacity(1);
        while list.is_empty() || self.token(separator) {
            self.skip_spaces();
            list.push(read(self)?);
        }
        Ok(list)
    }

    /// A number, a boolean or null.
    pub fn scalar(&mut self) -> Parsed<Value> {
        let word = self.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        value::read(word.as_bytes()).map_err(|_| {
            self.error("expected a path, a quoted string, a number, true, false or null")
        })
    }

    pub fn error(&self, what: impl Into<String>) -> SyntaxError {
        SyntaxError {
            what: what.into(),
            column: self.since(self.text).chars().count() + 1,
        }
    }
}
