//! Evaluates paths.

use std::slice;

use super::{Function, Path, Root, Step};
use crate::failure::Fault;
use crate::scope::Scope;
use crate::value::{Number, Object, Value, ValueError};
use crate::{MAX_PATH_VISITS, MAX_PAYLOAD_BYTES};

impl Path {
    /// Returns the value that the path selects, with `input` as `$`.
    pub fn find(&self, input: &Value, scope: &Scope<'_>) -> Result<Option<Value>, Fault> {
        Search {
            input,
            scope,
            visits: 0,
        }
        .find(self, input)
    }

    /// Like [`Self::find`], but a missing value is an error.
    pub fn require(&self, input: &Value, scope: &Scope<'_>) -> Result<Value, Fault> {
        self.find(input, scope)?
            .ok_or_else(|| Fault::runtime(format!("the JSONPath '{self}' could not be found")))
    }
}

/// One evaluation of a path, including the paths in its filters.
pub struct Search<'a> {
    input: &'a Value,
    scope: &'a Scope<'a>,
    visits: usize,
}

#[derive(Default)]
struct Matches {
    values: Vec<Value>,
    size: usize,
}

impl Search<'_> {
    pub fn find(&mut self, path: &Path, current: &Value) -> Result<Option<Value>, Fault> {
        let context;
        let mut value = match &path.root {
            Root::Input => self.input,
            Root::Current => current,
            Root::Context => {
                context = match path.steps.first() {
                    Some(Step::Member(section)) => self.scope.context(Some(section))?,
                    _ => self.scope.context(None)?,
                };
                &context
            }
            Root::Variable(name) => match self.scope.variables.get(name) {
                Some(value) => value,
                None => return Ok(None),
            },
        };
        // Most paths have only member and index steps, and need no list of matches.
        let mut steps = path.steps.as_slice();
        while let [step @ (Step::Member(_) | Step::Index(_)), rest @ ..] = steps {
            match child(value.parsed()?, step) {
                Some(child) => (value, steps) = (child, rest),
                None if path.is_definite() => return Ok(None),
                None => break,
            }
        }
        let found = if steps.is_empty() {
            Some(value.clone())
        } else {
            let mut matches = Matches::default();
            self.walk(steps, value, &mut matches)?;
            if path.is_definite() {
                matches.values.pop()
            } else {
                Some(Value::array(matches.values)?)
            }
        };
        match (found, path.function) {
            (Some(value), Some(function)) => {
                let value = value.parsed()?;
                let is_length = matches!(function, Function::Length);
                self.spend(if is_length { 1 } else { breadth(value) })?;
                Ok(function.apply(value)?)
            }
            (found, _) => Ok(found),
        }
    }

    /// Counts work, since scans and filters within each other multiply it.
    pub fn spend(&mut self, visits: usize) -> Result<(), Fault> {
        self.visits += visits;
        if self.visits > MAX_PATH_VISITS {
            let cause = format!("the JSONPath visits more than {MAX_PATH_VISITS} values");
            return Err(Fault::runtime(cause));
        }
        Ok(())
    }

    fn walk(&mut self, steps: &[Step], value: &Value, matches: &mut Matches) -> Result<(), Fault> {
        self.spend(1)?;
        let Some((step, rest)) = steps.split_first() else {
            matches.size += value.size();
            if matches.size > MAX_PAYLOAD_BYTES {
                return Err(ValueError::TooLarge.into());
            }
            matches.values.push(value.clone());
            return Ok(());
        };
        let value = value.parsed()?;
        let mut each = |search: &mut Self, found: &mut dyn Iterator<Item = &Value>| {
            for child in found {
                search.walk(rest, child, matches)?;
            }
            Ok(())
        };
        match step {
            Step::Member(_) | Step::Index(_) => each(self, &mut child(value, step).into_iter()),
            Step::Members(names) => {
                self.spend(names.len())?;
                if !rest.is_empty() || value.as_object().is_none() {
                    return each(self, &mut names.iter().filter_map(|name| value.get(name)));
                }
                let present = names
                    .iter()
                    .filter_map(|name| Some((name.clone(), value.get(name)?.clone())));
                self.walk(rest, &Value::object(present.collect())?, matches)
            }
            Step::Indexes(indexes) => {
                self.spend(indexes.len())?;
                let item = |index: &i64| child(value, &Step::Index(*index));
                each(self, &mut indexes.iter().filter_map(item))
            }
            Step::Slice(from, to) => {
                let items = value.as_array().unwrap_or_default();
                let bound = |index: i64| position(index, items.len()).unwrap_or(0).min(items.len());
                let range = from.map_or(0, bound)..to.map_or(items.len(), bound);
                each(self, &mut items.get(range).unwrap_or_default().iter())
            }
            Step::Wildcard => each(self, &mut children(value)),
            Step::Scan => {
                // A filter tests an object itself, so an array's items would be found twice.
                if value.as_object().is_some() || !matches!(rest.first(), Some(Step::Filter(_))) {
                    self.walk(rest, value, matches)?;
                }
                children(value).try_for_each(|child| self.walk(steps, child, matches))
            }
            Step::Filter(filter) => {
                let candidates = match value {
                    Value::Array(array) => array.items.as_slice(),
                    Value::Object(_) => slice::from_ref(value),
                    _ => &[],
                };
                for candidate in candidates {
                    if filter.accepts(candidate, self)? {
                        self.walk(rest, candidate, matches)?;
                    }
                }
                Ok(())
            }
        }
    }
}

/// Converts an index to a position in an array. A negative index counts from the end.
pub fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 {
        length.checked_sub(distance)
    } else {
        Some(distance)
    }
}

fn child<'a>(value: &'a Value, step: &Step) -> Option<&'a Value> {
    match (step, value) {
        (Step::Member(name), Value::Object(object)) => object.get(name),
        (Step::Index(index), Value::Array(array)) => {
            array.items.get(position(*index, array.items.len())?)
        }
        _ => None,
    }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let items = value.as_array().unwrap_or_default().iter();
    let members = value.as_object().map(Object::members).unwrap_or_default();
    items.chain(members.iter().map(|(_, member)| member))
}

fn breadth(value: &Value) -> usize {
    children(value).size_hint().0
}

impl Function {
    fn apply(self, value: &Value) -> Result<Option<Value>, ValueError> {
        let items = value.as_array().unwrap_or_default();
        let aggregate = |of: fn(Vec<f64>) -> Option<f64>| {
            let mut numbers = Vec::new();
            for item in items {
                numbers.extend(item.parsed()?.as_number().map(Number::to_f64));
            }
            let result = Some(numbers).filter(|it| !it.is_empty()).and_then(of);
            Ok(result.and_then(Number::from_f64).map(Value::Number))
        };
        match (self, value) {
            (Self::Length, Value::Array(_) | Value::Object(_)) => Ok(Some(breadth(value).into())),
            (Self::Keys, Value::Object(object)) => {
                let names = object.members().iter().map(|(name, _)| name.clone());
                Value::array(names.map(Value::String).collect()).map(Some)
            }
            (Self::Length | Self::Keys, _) => Ok(None),
            (Self::First, _) => Ok(items.first().cloned()),
            (Self::Last, _) => Ok(items.last().cloned()),
            (Self::Min, _) => aggregate(|numbers| numbers.into_iter().reduce(f64::min)),
            (Self::Max, _) => aggregate(|numbers| numbers.into_iter().reduce(f64::max)),
            (Self::Sum, _) => aggregate(|numbers| Some(numbers.iter().sum())),
            (Self::Average, _) => {
                aggregate(|numbers| Some(numbers.iter().sum::<f64>() / numbers.len() as f64))
            }
        }
    }
}
