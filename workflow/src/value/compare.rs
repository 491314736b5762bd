//! Equality of values: numbers by value, and objects in any order.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};

use super::{Value, ValueError};

impl Value {
    pub fn equals(&self, other: &Self) -> Result<bool, ValueError> {
        Ok(match (self.parsed()?, other.parsed()?) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(left), Self::Bool(right)) => left == right,
            (Self::Number(left), Self::Number(right)) => {
                left.compare(right) == Some(Ordering::Equal)
            }
            (Self::String(left), Self::String(right)) => left == right,
            (Self::Array(left), Self::Array(right)) => {
                left.items.len() == right.items.len()
                    && all_equal(left.items.iter().zip(right.items.iter().map(Some)))?
            }
            (Self::Object(left), Self::Object(right)) => {
                left.members().len() == right.members().len()
                    && all_equal(
                        left.members()
                            .iter()
                            .map(|(name, value)| (value, right.get(name))),
                    )?
            }
            _ => false,
        })
    }

    pub fn is_among(&self, values: &[Self]) -> Result<bool, ValueError> {
        for value in values {
            if self.equals(value)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A hash that equal values share.
    pub fn fingerprint(&self, hasher: &RandomState) -> Result<u64, ValueError> {
        Ok(match self.parsed()? {
            Self::Null | Self::Raw(_) => 0,
            Self::Bool(value) => hasher.hash_one(value),
            // Adding zero turns -0 into 0.
            Self::Number(number) => hasher.hash_one((number.to_f64() + 0.0).to_bits()),
            Self::String(text) => hasher.hash_one(text),
            Self::Array(array) => array.items.iter().try_fold(1, |hash: u64, item| {
                Ok(hasher.hash_one((hash, item.fingerprint(hasher)?)))
            })?,
            Self::Object(object) => {
                object
                    .members()
                    .iter()
                    .try_fold(2, |hash: u64, (name, value)| {
                        Ok(hash.wrapping_add(hasher.hash_one((name, value.fingerprint(hasher)?))))
                    })?
            }
        })
    }
}

fn all_equal<'a>(
    pairs: impl Iterator<Item = (&'a Value, Option<&'a Value>)>,
) -> Result<bool, ValueError> {
    for (left, right) in pairs {
        if !right.map_or(Ok(false), |right| left.equals(right))? {
            return Ok(false);
        }
    }
    Ok(true)
}
