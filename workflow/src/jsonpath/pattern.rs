//! The `/pattern/flags` of a filter, which must match a whole string.

use std::cell::OnceCell;

use regex_lite::{Regex, RegexBuilder};

use crate::cursor::{Cursor, Parsed};

/// A compiled pattern may be this many times as large as its text.
const MAX_GROWTH: usize = 512;
/// The size limit of any compiled pattern.
const MAX_COMPILED_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Pattern {
    source: String,
    flags: String,
    /// Kept only from its first use, so that checking a definition takes little memory.
    compiled: OnceCell<Option<Regex>>,
}

impl Pattern {
    pub fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.expect("/")?;
        let start = cursor.rest();
        loop {
            cursor.take_while(|c| c != '/' && c != '\\');
            if !cursor.take("\\") {
                break;
            }
            cursor.take_char();
        }
        let source = format!(r"\A(?:{})\z", cursor.since(start));
        cursor.expect("/")?;
        let pattern = Self {
            source,
            flags: cursor.take_while(|c| c.is_ascii_alphabetic()).into(),
            compiled: OnceCell::new(),
        };
        match pattern.compile() {
            Ok(_) => Ok(pattern),
            Err(error) => Err(cursor.error(format!("the pattern is faulty: {error}"))),
        }
    }

    pub fn source_bytes(&self) -> usize {
        self.source.len()
    }

    pub fn matches(&self, text: &str) -> bool {
        let compiled = self.compiled.get_or_init(|| self.compile().ok());
        compiled.as_ref().is_some_and(|regex| regex.is_match(text))
    }

    fn compile(&self) -> Result<Regex, regex_lite::Error> {
        RegexBuilder::new(&self.source)
            .case_insensitive(self.flags.contains('i'))
            .multi_line(self.flags.contains('m'))
            .dot_matches_new_line(self.flags.contains('s'))
            .ignore_whitespace(self.flags.contains('x'))
            .size_limit((self.source.len() * MAX_GROWTH).min(MAX_COMPILED_BYTES))
            .build()
    }
}
