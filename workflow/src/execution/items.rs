//! The inputs of a Map's iterations.

use std::ops::Range;

use crate::MAX_PAYLOAD_BYTES;
use crate::failure::{DATA_LIMIT_EXCEEDED, Fault};
use crate::model::{Batcher, Map};
use crate::scope::Scope;
use crate::setting;
use crate::template::{Template, apply};
use crate::value::Value;

pub struct Items {
    /// The state's input after `InputPath`, which is an `ItemSelector`'s `$`.
    pub input: Value,
    /// A parsed array.
    pub items: Value,
    pub batches: Option<Batches>,
}

pub struct Batches {
    /// Each batch's range of items. The items have already been through the `ItemSelector`.
    pub ranges: Vec<Range<usize>>,
    pub shared: Option<Value>,
}

impl Items {
    pub fn new(map: &Map, input: Value, scope: &Scope<'_>) -> Result<Self, Fault> {
        let items = apply(&map.items, input.clone(), scope)?.parsed()?.clone();
        if items.as_array().is_none() {
            let cause = format!("A Map's items must be an array, but are {}", items.kind());
            return Err(Fault::new(map.items_error, cause));
        }
        let mut this = Self {
            input,
            items,
            batches: None,
        };
        if let Some(batcher) = &map.batcher {
            // Apply the `ItemSelector` first: a batch's size limit counts the selected items.
            let selected = (0..this.item_count()).map(|index| this.selected(map, index, scope));
            this.items = Value::try_array(selected)?;
            this.batches = Some(this.batch(batcher, scope)?);
        }
        Ok(this)
    }

    /// `items` must be parsed. `batches` has their ranges and their shared input. `None` if
    /// they do not fit the items.
    pub fn restored(
        input: Value,
        items: Value,
        batches: Option<(Vec<Range<usize>>, Option<Value>)>,
    ) -> Option<Self> {
        let (all, mut ranges) = (items.as_array()?, batches.iter().flat_map(|it| &it.0));
        let fits = ranges.all(|it| all.get(it.clone()).is_some());
        fits.then(|| Self {
            batches: batches.map(|(ranges, shared)| Batches { ranges, shared }),
            input,
            items,
        })
    }

    fn items(&self) -> &[Value] {
        self.items.as_array().unwrap_or_default()
    }

    pub fn item_count(&self) -> usize {
        self.items().len()
    }

    pub fn iterations(&self) -> usize {
        let batches = self.batches.as_ref();
        batches.map_or(self.item_count(), |batches| batches.ranges.len())
    }

    pub fn items_in(&self, iteration: usize) -> usize {
        let batches = self.batches.as_ref();
        batches.map_or(1, |batches| batches.ranges[iteration].len())
    }

    pub fn input_of(&self, map: &Map, iteration: usize, scope: &Scope<'_>) -> Result<Value, Fault> {
        let input = match &self.batches {
            Some(batches) => batches.input(&self.items()[batches.ranges[iteration].clone()])?,
            None => self.selected(map, iteration, scope)?,
        };
        Ok(input.within_limits()?)
    }

    fn selected(&self, map: &Map, index: usize, scope: &Scope<'_>) -> Result<Value, Fault> {
        let item = &self.items()[index];
        let scope = Scope {
            item: Some((index, item)),
            ..*scope
        };
        match &map.item_selector {
            Some(selector) => selector.evaluate(&self.input, &scope),
            None => Ok(item.clone()),
        }
    }

    fn batch(&self, batcher: &Batcher, scope: &Scope<'_>) -> Result<Batches, Fault> {
        let limit = |setting| setting::limit(setting, &self.input, scope);
        let max_items = limit(&batcher.max_items)?;
        let max_bytes = limit(&batcher.max_bytes)?.min(MAX_PAYLOAD_BYTES);
        let evaluate = |input: &Template| input.evaluate(&self.input, scope);
        let mut batches = Batches {
            ranges: Vec::new(),
            shared: batcher.input.as_ref().map(evaluate).transpose()?,
        };

        let empty_size = batches.input(&[])?.size();
        let mut size = 0;
        for (index, item) in self.items().iter().enumerate() {
            size += item.size() + ",".len();
            match batches.ranges.last_mut() {
                Some(open) if open.len() < max_items && size <= max_bytes => open.end += 1,
                _ => {
                    size = empty_size + item.size();
                    batches.ranges.push(index..index + 1);
                }
            }
            if size > max_bytes {
                let cause = format!("Item {index} does not fit in a batch of {max_bytes} bytes");
                return Err(Fault::new(DATA_LIMIT_EXCEEDED, cause));
            }
        }
        Ok(batches)
    }
}

impl Batches {
    fn input(&self, items: &[Value]) -> Result<Value, Fault> {
        let shared = self.shared.clone().map(|shared| ("BatchInput", shared));
        let items = ("Items", Value::array(items.to_vec())?);
        Ok(Value::record(shared.into_iter().chain([items]))?)
    }
}
