//! Where a `ResultPath` puts a result.

use super::select::position;
use super::{Path, Root, Step};
use crate::failure::{Fault, RESULT_PATH_MATCH_FAILURE};
use crate::value::Value;

/// A path of only names and indexes into a state's input.
#[derive(Debug)]
pub struct Place(Path);

impl Place {
    pub fn new(path: Path) -> Option<Self> {
        let is_plain = path.steps.iter().all(Step::is_single);
        (is_plain && path.root == Root::Input && path.function.is_none()).then_some(Self(path))
    }

    /// Returns a copy of `input` with `result` at this path. Missing objects along the path are
    /// created.
    pub fn put(&self, input: &Value, result: Value) -> Result<Value, Fault> {
        self.put_below(&self.0.steps, Some(input), result)
    }

    fn put_below(
        &self,
        steps: &[Step],
        old: Option<&Value>,
        result: Value,
    ) -> Result<Value, Fault> {
        let Some((step, rest)) = steps.split_first() else {
            return Ok(result);
        };
        let old = old.map(Value::parsed).transpose()?;
        let mismatch = |met: &str| {
            let path = &self.0;
            let cause =
                format!("the ResultPath '{path}' cannot be applied to the input: it meets {met}");
            Fault::new(RESULT_PATH_MATCH_FAILURE, cause)
        };
        match (step, old) {
            (Step::Member(name), None) => Ok(Value::object(vec![(
                name.clone(),
                self.put_below(rest, None, result)?,
            )])?),
            (Step::Member(name), Some(Value::Object(object))) => Ok(object.with(&[(
                name.clone(),
                self.put_below(rest, object.get(name), result)?,
            )])?),
            (Step::Index(index), Some(Value::Array(array))) => {
                let mut items = array.items.clone();
                let slot = position(*index, items.len()).and_then(|at| items.get_mut(at));
                let slot = slot.ok_or_else(|| mismatch("an array that is too short"))?;
                *slot = self.put_below(rest, Some(slot), result)?;
                Ok(Value::array(items)?)
            }
            _ => Err(mismatch(old.map_or("no array", Value::kind))),
        }
    }
}
