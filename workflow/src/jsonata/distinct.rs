//! `$distinct` in linear time. The evaluator's own compares all pairs, and no time-out stops it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use jsonata_core::evaluator::HostFnResult;
use jsonata_core::value::JValue;

/// The argument has already been charged to the budget, which also bounds its depth.
pub fn distinct(arguments: &[JValue]) -> HostFnResult {
    let items = match arguments.first() {
        Some(JValue::Array(items)) => items,
        other => return Ok(other.cloned().unwrap_or(JValue::Undefined)),
    };
    let hasher = RandomState::new();
    let mut seen = HashMap::<u64, Vec<&JValue>>::new();
    let firsts = items.iter().filter(|item| {
        let alike = seen.entry(fingerprint(item, &hasher)).or_default();
        let is_new = !alike.contains(item);
        alike.extend(is_new.then_some(*item));
        is_new
    });
    Ok(JValue::Array(items.with_items(firsts.cloned().collect())))
}

/// A hash that equal values share.
fn fingerprint(value: &JValue, hasher: &RandomState) -> u64 {
    match value {
        // Adding zero turns -0 into 0.
        JValue::Number(number) => hasher.hash_one((number + 0.0).to_bits()),
        JValue::String(text) => hasher.hash_one(text),
        JValue::Array(items) => items.iter().fold(0, |hash, item| {
            hasher.hash_one((hash, fingerprint(item, hasher)))
        }),
        JValue::Object(members) => members
            .iter()
            .map(|(name, member)| hasher.hash_one((name, fingerprint(member, hasher))))
            .fold(1, u64::wrapping_add),
        other => hasher.hash_one(other.as_bool()),
    }
}
