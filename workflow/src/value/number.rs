//! Numbers that keep their digits.

use std::cmp::Ordering;
use std::fmt;

use super::Str;

/// Up to here, a double holds every integer.
const MAX_EXACT_DOUBLE: f64 = 9_007_199_254_740_992.0;

#[derive(Clone, Debug)]
pub enum Number {
    Integer(i64),
    /// Any other number, as it was written.
    Written(Str),
}

impl Number {
    /// `text` must be a number in JSON's syntax.
    pub(super) fn from_json(text: &str) -> Self {
        match text.parse() {
            Ok(integer) if text != "-0" => Self::Integer(integer),
            _ => Self::Written(text.into()),
        }
    }

    /// Formats the number as JavaScript would. Returns `None` if it is not finite.
    pub fn from_f64(number: f64) -> Option<Self> {
        if let Some(integer) = whole(number) {
            return Some(Self::Integer(integer));
        }
        let is_plain = (1e-6..1e21).contains(&number.abs());
        let text = if is_plain {
            number.to_string()
        } else {
            format!("{number:e}")
        };
        number.is_finite().then(|| Self::from_json(&text))
    }

    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Integer(integer) => *integer as f64,
            Self::Written(text) => text.parse().unwrap_or(f64::NAN),
        }
    }

    /// Its value if that is whole, as in `2` and `2.0`.
    pub fn to_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(integer) => Some(*integer),
            Self::Written(_) => whole(self.to_f64()),
        }
    }

    /// The nearest integer. Halves go up, as in Java.
    pub fn rounded(&self) -> Option<i64> {
        self.to_integer()
            .or_else(|| whole((self.to_f64() + 0.5).floor()))
    }

    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(right)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Self::Integer(integer) => {
                let digits = integer.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
                digits as usize + usize::from(*integer < 0)
            }
            Self::Written(text) => text.len(),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Written(text) => f.write_str(text),
        }
    }
}

#[expect(clippy::cast_possible_truncation, reason = "it is whole and in range")]
fn whole(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() <= MAX_EXACT_DOUBLE).then_some(number as i64)
}
