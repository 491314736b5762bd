//! The functions through which a rewritten expression pays for memory.

use std::cell::Cell;
use std::rc::Rc;

use jsonata_core::evaluator::{Evaluator, EvaluatorError};
use jsonata_core::value::JValue;

use super::thrown;
use crate::value::ValueError;
use crate::{MAX_JSON_DEPTH, MAX_JSONATA_BUILT_BYTES};

/// Passes its argument on, and charges its whole size, shared parts as often as they occur.
pub const WEIGH: &str = "budget weigh";
/// Passes its argument on, and charges it only if it is a new string.
pub const TALLY: &str = "budget tally";
/// Fails if a call of the named built-in function might not fit.
pub const AFFORD: &str = "budget afford";

/// A value's slot, and its share of what holds it.
const VALUE_BYTES: usize = 32;

struct Budget {
    left: Cell<usize>,
}

pub fn register(evaluator: &mut Evaluator) -> Result<(), EvaluatorError> {
    let budget = Rc::new(Budget {
        left: Cell::new(MAX_JSONATA_BUILT_BYTES),
    });
    let functions: [(_, fn(&Budget, &[JValue]) -> _); 3] = [
        (WEIGH, |budget, arguments| budget.weigh(&arguments[0], 0)),
        (TALLY, |budget, arguments| budget.tally(&arguments[0])),
        (AFFORD, |budget, arguments| {
            budget.left_after(most_bytes(arguments)).map(drop)
        }),
    ];
    functions.into_iter().try_for_each(|(name, function)| {
        let budget = budget.clone();
        evaluator.register_fn(name, move |arguments: &[JValue]| {
            let first = arguments
                .first()
                .ok_or_else(|| thrown("a function lacks its argument"))?;
            function(&budget, arguments).map(|()| first.clone())
        })
    })
}

impl Budget {
    fn left_after(&self, bytes: usize) -> Result<usize, EvaluatorError> {
        let left = self.left.get().checked_sub(bytes);
        left.ok_or_else(|| {
            thrown(format!(
                "it builds more than {} MiB of values",
                MAX_JSONATA_BUILT_BYTES >> 20
            ))
        })
    }

    fn charge(&self, bytes: usize) -> Result<(), EvaluatorError> {
        self.left.set(self.left_after(bytes + VALUE_BYTES)?);
        Ok(())
    }

    fn weigh(&self, value: &JValue, depth: usize) -> Result<(), EvaluatorError> {
        if depth > 2 * MAX_JSON_DEPTH {
            return Err(thrown(ValueError::TooDeep));
        }
        self.charge(value.as_str().map_or(0, str::len))?;
        match value {
            JValue::Array(items) => items
                .iter()
                .try_for_each(|item| self.weigh(item, depth + 1)),
            JValue::Object(members) => members.iter().try_for_each(|(name, member)| {
                self.charge(name.len())?;
                self.weigh(member, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    fn tally(&self, value: &JValue) -> Result<(), EvaluatorError> {
        match value {
            JValue::String(text) if Rc::strong_count(text) == 1 => self.charge(text.len()),
            _ => Ok(()),
        }
    }
}

/// The most memory that a call can take. Arguments of a wrong type are the function's to refuse.
fn most_bytes(call: &[JValue]) -> usize {
    let text = |index: usize| call.get(index).and_then(JValue::as_str);
    let length = |index| text(index).map_or(0, str::len);
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it saturates"
    )]
    let magnitude = call.get(1).and_then(JValue::as_f64).unwrap_or(0.0).abs() as usize;
    let matches = || match (text(1), text(2)) {
        (Some(subject), Some(pattern)) => Some(subject.matches(pattern).count()),
        _ => None,
    };
    match text(0).unwrap_or_default() {
        "pad" => magnitude
            .saturating_mul(length(2).clamp(1, size_of::<char>()))
            .saturating_mul(2),
        "join" => {
            let parts = call.get(1).and_then(JValue::as_array).into_iter().flatten();
            parts
                .map(|part| part.as_str().map_or(0, str::len) + length(2))
                .fold(0, usize::saturating_add)
        }
        "split" => matches().unwrap_or(0) * 2 * VALUE_BYTES,
        "replace" => {
            let references = text(3).map_or(0, |replacement| replacement.matches('$').count());
            matches()
                .unwrap_or(length(1) + 1)
                .saturating_mul(length(3))
                .saturating_add(references.saturating_mul(length(1)))
        }
        // Roman numerals have an M for each thousand.
        "integer" if text(2).is_some_and(|picture| picture.starts_with(['i', 'I'])) => {
            magnitude / 1000
        }
        // A width follows a comma, as in `[Y,4]`.
        "time" => {
            let widths = text(1).unwrap_or_default().split(',').skip(1).map(|after| {
                let width = after.split([']', '-']).next().unwrap_or_default();
                width
                    .split_whitespace()
                    .collect::<String>()
                    .parse()
                    .unwrap_or(0)
            });
            widths.fold(0, usize::saturating_add)
        }
        _ => 0,
    }
}
