//! The functions that a rewritten expression calls to account for the memory that it builds.

use std::cell::Cell;
use std::rc::Rc;

use jsonata_core::evaluator::{Evaluator, EvaluatorError, live_lambda_count};
use jsonata_core::functions::string::build_regex;
use jsonata_core::value::JValue;

use super::thrown;
use crate::value::{ValueError, check_gauge};
use crate::{MAX_JSON_DEPTH, MAX_JSONATA_BUILT_BYTES, MAX_JSONATA_FUNCTIONS};

/// Returns its argument, and charges its whole size. Shared parts count each time they occur.
pub const CHARGE_ALL: &str = "budget weigh";
/// Returns its argument, and charges it only if it is a newly built string.
pub const CHARGE_STRING: &str = "budget tally";
/// Returns an array of existing values. Their whole size must fit, but only the slots are charged.
pub const CHARGE_SLOTS: &str = "budget share";
/// Fails if a call of the named built-in function might exceed the budget.
pub const CHECK_CALL: &str = "budget afford";

/// The bytes charged for any value, for its slot and its share of its container.
const VALUE_BYTES: usize = 32;
/// The bytes charged for the object that `$match` returns for one match, without its groups.
const MATCH_BYTES: usize = 512;
/// Each function value holds a copy of its syntax tree, so a longer expression may hold fewer.
const SHORT_SOURCE_BYTES: usize = 1 << 10;

type Meter = fn(&Budget, &[JValue]) -> Result<(), EvaluatorError>;

struct Budget {
    left: Cell<usize>,
    /// The limit on live function values. Dropping one recurses into those that it has captured.
    most_functions: usize,
    /// The thread's live function values that belong to other expressions.
    other_functions: usize,
}

pub fn register(evaluator: &mut Evaluator, source_bytes: usize) -> Result<(), EvaluatorError> {
    let budget = Rc::new(Budget {
        left: Cell::new(MAX_JSONATA_BUILT_BYTES),
        most_functions: MAX_JSONATA_FUNCTIONS * SHORT_SOURCE_BYTES
            / source_bytes.max(SHORT_SOURCE_BYTES),
        other_functions: live_lambda_count(),
    });
    let functions: [(_, Meter); 4] = [
        (CHARGE_SLOTS, |budget, call| budget.charge_slots(&call[0])),
        (CHARGE_ALL, |budget, call| budget.charge_all(&call[0], 0)),
        (CHARGE_STRING, |budget, call| budget.charge_string(&call[0])),
        (CHECK_CALL, Budget::check_call),
    ];
    functions.into_iter().try_for_each(|(name, function)| {
        let budget = budget.clone();
        evaluator.register_fn(name, move |arguments: &[JValue]| {
            let lacking = || thrown("a function lacks its argument");
            let first = arguments.first().ok_or_else(lacking)?;
            budget.check_functions()?;
            function(&budget, arguments).map(|()| first.clone())
        })
    })
}

impl Budget {
    fn left_after(&self, bytes: usize) -> Result<usize, EvaluatorError> {
        let left = self.left.get().checked_sub(bytes);
        let most = MAX_JSONATA_BUILT_BYTES >> 20;
        left.ok_or_else(|| thrown(format!("it builds more than {most} MiB of values")))
    }

    fn check_call(&self, call: &[JValue]) -> Result<(), EvaluatorError> {
        let fits = |matches| {
            let bytes = most_bytes(call, matches);
            self.left_after(bytes)?;
            check_gauge(bytes).map_err(thrown)
        };
        // Counting matches costs a search, so it is only done where the worst case is too much.
        let subject = call.get(1).and_then(JValue::as_str);
        let worst = subject.map_or(0, |subject| subject.len() + 1);
        fits(worst).or_else(|_| fits(count_matches(call).unwrap_or(worst)))
    }

    fn check_functions(&self) -> Result<(), EvaluatorError> {
        let most = self.most_functions;
        if live_lambda_count() > self.other_functions + most {
            return Err(thrown(format!("it holds more than {most} functions")));
        }
        Ok(())
    }

    fn charge(&self, bytes: usize) -> Result<(), EvaluatorError> {
        self.left.set(self.left_after(bytes + VALUE_BYTES)?);
        check_gauge(bytes + VALUE_BYTES).map_err(thrown)
    }

    fn charge_all(&self, value: &JValue, depth: usize) -> Result<(), EvaluatorError> {
        if depth > 2 * MAX_JSON_DEPTH {
            return Err(thrown(ValueError::TooDeep));
        }
        self.charge(value.as_str().map_or(0, str::len))?;
        match value {
            JValue::Array(items) => items
                .iter()
                .try_for_each(|item| self.charge_all(item, depth + 1)),
            JValue::Object(members) => members.iter().try_for_each(|(name, member)| {
                self.charge(name.len())?;
                self.charge_all(member, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    fn charge_slots(&self, value: &JValue) -> Result<(), EvaluatorError> {
        let left = self.left.get();
        self.charge_all(value, 0)?;
        self.left.set(left);
        self.charge(value.as_array().map_or(0, Vec::len) * VALUE_BYTES)
    }

    fn charge_string(&self, value: &JValue) -> Result<(), EvaluatorError> {
        match value {
            JValue::String(text) if Rc::strong_count(text) == 1 => self.charge(text.len()),
            _ => Ok(()),
        }
    }
}

/// How often a call's pattern occurs in its subject, unless the pattern is a function.
fn count_matches(call: &[JValue]) -> Option<usize> {
    let subject = call.get(1)?.as_str()?;
    Some(match call.get(2)? {
        JValue::Regex { pattern, flags } => {
            build_regex(pattern, flags).ok()?.find_iter(subject).count()
        }
        pattern => subject.matches(pattern.as_str()?).count(),
    })
}

/// The most memory that a call can take. Arguments of a wrong type are the function's to refuse.
fn most_bytes(call: &[JValue], matches: usize) -> usize {
    let text = |index: usize| call.get(index).and_then(JValue::as_str);
    let length = |index| text(index).map_or(0, str::len);
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it saturates"
    )]
    let magnitude = call.get(1).and_then(JValue::as_f64).unwrap_or(0.0).abs() as usize;
    let groups = match call.get(2) {
        Some(JValue::Regex { pattern, .. }) => pattern.matches('(').count(),
        _ => 0,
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
        "split" => matches * 2 * VALUE_BYTES,
        "match" => matches * (MATCH_BYTES + groups * 2 * VALUE_BYTES) + groups * length(1),
        "replace" => {
            let references = text(3).map_or(0, |replacement| replacement.matches('$').count());
            matches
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
                width.replace(char::is_whitespace, "").parse().unwrap_or(0)
            });
            widths.fold(0, usize::saturating_add)
        }
        _ => 0,
    }
}
