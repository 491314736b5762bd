//! The functions that AWS adds to JSONata, and those that must use the execution's clock and
//! randomness: a restored VM shares its process's generator with its clones.

use std::cell::RefCell;

use jsonata_core::evaluator::{Evaluator, EvaluatorError, HostFnResult};
use jsonata_core::value::JValue;

use super::distinct::distinct;
use super::usage::Usage;
use super::{convert, thrown};
use crate::random::{Random, Seeded};
use crate::scope::Scope;
use crate::{MAX_JSONATA_ITEMS, hash, range, value};

// Functions that only the rewritten expression calls. A user cannot write a name with a space.
pub const CLOCK: &str = "host clock";
pub const DISTINCT: &str = "host distinct";
pub const FIRST_DEFINED: &str = "host first defined";
pub const IS_FUNCTION: &str = "host is function";

pub fn register(
    evaluator: &mut Evaluator,
    usage: &Usage,
    scope: &Scope<'_>,
) -> Result<(), EvaluatorError> {
    let with_random = |function: fn(&[JValue], &mut Random) -> HostFnResult| {
        let random = RefCell::new(Random::new(scope.env));
        move |arguments: &[JValue]| function(arguments, &mut random.borrow_mut())
    };
    let now = scope.now().as_millisecond();
    let clock = move |_: &[JValue]| Ok(now.into());
    evaluator.register_fn(FIRST_DEFINED, first_defined)?;
    for name in &usage.names {
        match name.as_str() {
            "now" => evaluator.register_fn(CLOCK, clock),
            "millis" => evaluator.register_fn_override(name, clock),
            "replace" => evaluator.register_fn(IS_FUNCTION, is_function),
            "distinct" => evaluator.register_fn(DISTINCT, distinct),
            "hash" => evaluator.register_fn(name, hash),
            "parse" => evaluator.register_fn(name, parse),
            "partition" => evaluator.register_fn(name, partition),
            "range" => evaluator.register_fn(name, range),
            "uuid" => {
                evaluator.register_fn(name, with_random(|_, random| Ok(random.uuid().into())))
            }
            "random" => evaluator.register_fn_override(name, with_random(random)),
            "shuffle" => evaluator.register_fn_override(name, with_random(shuffle)),
            "eval" => evaluator
                .register_fn_override(name, |_: &[JValue]| Err(thrown(super::QueryError::Eval))),
            _ => Ok(()),
        }?;
    }
    Ok(())
}

fn first_defined(arguments: &[JValue]) -> HostFnResult {
    let defined = arguments.iter().find(|value| !value.is_undefined());
    Ok(defined.cloned().unwrap_or(JValue::Undefined))
}

fn is_function(arguments: &[JValue]) -> HostFnResult {
    let is_function = matches!(arguments, [JValue::Lambda(_) | JValue::Builtin { .. }]);
    Ok(JValue::Bool(is_function))
}

/// An argument, unless it is undefined.
fn argument<'a, T>(
    function: &str,
    arguments: &'a [JValue],
    index: usize,
    get: impl FnOnce(&'a JValue) -> Option<T>,
) -> Result<Option<T>, EvaluatorError> {
    let mismatch = || {
        thrown(format!(
            "T0410: Argument {} of function {function} does not match function signature",
            index + 1
        ))
    };
    let given = arguments.get(index).filter(|value| !value.is_undefined());
    given
        .map(|value| get(value).ok_or_else(mismatch))
        .transpose()
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "AWS drops the fraction too"
)]
fn integer(value: &JValue) -> Option<i64> {
    Some(value.as_f64()? as i64)
}

/// As everywhere in JSONata, a single value stands for an array of it.
fn items(value: &JValue) -> Option<&[JValue]> {
    let single = std::slice::from_ref(value);
    Some(value.as_array().map_or(single, Vec::as_slice))
}

fn hash(arguments: &[JValue]) -> HostFnResult {
    let text = argument("hash", arguments, 0, JValue::as_str)?;
    let Some((text, algorithm)) = text.zip(argument("hash", arguments, 1, JValue::as_str)?) else {
        return Ok(JValue::Undefined);
    };
    Ok(hash::hex_digest(algorithm, text).map_err(thrown)?.into())
}

fn parse(arguments: &[JValue]) -> HostFnResult {
    let Some(text) = argument("parse", arguments, 0, JValue::as_str)? else {
        return Ok(JValue::Undefined);
    };
    let parsed = value::read(text.as_bytes()).and_then(|value| convert::to_jsonata(&value));
    parsed.map_err(|error| thrown(format!("D3137: Invalid JSON: {error}")))
}

fn partition(arguments: &[JValue]) -> HostFnResult {
    let items = argument("partition", arguments, 0, items)?.unwrap_or_default();
    let size =
        argument("partition", arguments, 1, integer)?.map_or(Ok(items.len()), usize::try_from);
    let size =
        size.map_err(|_| thrown("D3137: The size of a partition must be zero or greater"))?;
    if size == 0 || items.is_empty() {
        return Ok(JValue::Undefined);
    }
    let parts = items.chunks(size).map(|it| JValue::array(it.to_vec()));
    Ok(JValue::array(parts.collect()))
}

fn range(arguments: &[JValue]) -> HostFnResult {
    let at = |index| argument("range", arguments, index, integer);
    let (Some(first), Some(last), Some(step @ (..=-1 | 1..))) = (at(0)?, at(1)?, at(2)?) else {
        return Ok(JValue::Undefined);
    };
    let numbers = range::inclusive(first, last, step).take(MAX_JSONATA_ITEMS + 1);
    let items: Vec<JValue> = numbers.map(JValue::from).collect();
    match items.as_slice() {
        [] => Ok(JValue::Undefined),
        [only] => Ok(only.clone()),
        _ if items.len() > MAX_JSONATA_ITEMS => Err(thrown(format!(
            "the range has more than {MAX_JSONATA_ITEMS} items"
        ))),
        _ => Ok(JValue::array(items)),
    }
}

fn random(arguments: &[JValue], random: &mut Random) -> HostFnResult {
    let seed = argument("random", arguments, 0, integer)?;
    let seeded = seed.map(|seed| Seeded::new(seed).fraction());
    Ok(JValue::Number(seeded.unwrap_or_else(|| random.fraction())))
}

fn shuffle(arguments: &[JValue], random: &mut Random) -> HostFnResult {
    let Some(items) = argument("shuffle", arguments, 0, items)? else {
        return Ok(JValue::Undefined);
    };
    let mut items = items.to_vec();
    items.sort_by_cached_key(|_| random.below(u64::MAX));
    Ok(JValue::array(items))
}
