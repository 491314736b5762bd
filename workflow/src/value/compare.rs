//! Equality of values: numbers by value, and objects in any order.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::iter::zip;

use super::{Str, Value, ValueError};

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
                    && try_all(zip(&left.items, &right.items).map(|(a, b)| a.equals(b)))?
            }
            (Self::Object(left), Self::Object(right)) => {
                let is_shared = |(name, value): &(Str, Self)| {
                    right.get(name).map_or(Ok(false), |it| value.equals(it))
                };
                left.members().len() == right.members().len()
                    && try_all(left.members().iter().map(is_shared))?
            }
            _ => false,
        })
    }

    pub fn is_among(&self, values: &[Self]) -> Result<bool, ValueError> {
        try_any(values.iter().map(|value| self.equals(value)))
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
                let mut members = object.members().iter();
                members.try_fold(2, |hash: u64, (name, value)| {
                    Ok(hash.wrapping_add(hasher.hash_one((name, value.fingerprint(hasher)?))))
                })?
            }
        })
    }
}

/// Like [`Iterator::any`], but it also stops at an error.
pub fn try_any<E>(mut tests: impl Iterator<Item = Result<bool, E>>) -> Result<bool, E> {
    let decisive = tests.find(|test| !matches!(test, Ok(false)));
    decisive.unwrap_or(Ok(false))
}

/// Like [`Iterator::all`], but it also stops at an error.
pub fn try_all<E>(tests: impl Iterator<Item = Result<bool, E>>) -> Result<bool, E> {
    Ok(!try_any(tests.map(|test| Ok(!test?)))?)
}
