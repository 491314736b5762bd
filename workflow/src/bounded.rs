//! Deserialises collections from a guest, in which one byte can stand for an item of many.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

struct AtMost<T>(usize, PhantomData<T>);

pub fn list<'de, const MOST: usize, T: Deserialize<'de>, D: Deserializer<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    from.deserialize_seq(AtMost(MOST, PhantomData))
}

pub fn map<'de, const MOST: usize, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let pairs: Vec<(String, String)> = from.deserialize_map(Pairs(AtMost(MOST, PhantomData)))?;
    Ok(BTreeMap::from_iter(pairs))
}

impl<T> AtMost<T> {
    fn collect<E: Error>(
        &self,
        mut next: impl FnMut() -> Result<Option<T>, E>,
    ) -> Result<Vec<T>, E> {
        let items = std::iter::from_fn(|| next().transpose()).take(self.0 + 1);
        let items: Vec<_> = items.collect::<Result<_, _>>()?;
        (items.len() <= self.0)
            .then_some(items)
            .ok_or_else(|| E::custom("too many items"))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for AtMost<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        self.collect(|| items.next_element())
    }
}

struct Pairs(AtMost<(String, String)>);

impl<'de> Visitor<'de> for Pairs {
    type Value = Vec<(String, String)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Self::Value, A::Error> {
        self.0.collect(|| pairs.next_entry())
    }
}
