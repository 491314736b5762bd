//! Captured guest memory, and its form in a folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fcfaas_dedup::{PAGE_SIZE, PageIndex, Pages};
use serde::{Deserialize, Serialize};

use crate::client::Host;

/// The number of small background functions.
pub(super) const CROWD: usize = 20;

const ORIGIN: &str = "origin.json";
/// A file holds, for each page in order, its little-endian index and its content.
const RECORD_BYTES: usize = size_of::<u32>() + PAGE_SIZE;

/// The daemon that ran the guests.
#[derive(Serialize, Deserialize)]
pub(super) struct Origin {
    pub host: Host,
    /// The bytes that the daemon held for the deduplicated instance, including device state.
    pub instance_stored_bytes: u64,
}

/// Captured memory. Each function's pages are its diff against the base.
pub(super) struct Corpus {
    pub origin: Origin,
    pub base: Pages,
    pub small: Pages,
    /// The private pages of an instance of `small`.
    pub instance: Pages,
    pub json: Pages,
    pub first_numpy: Pages,
    pub second_numpy: Pages,
    /// Small functions that differ in their imports and data.
    pub crowd: Vec<Pages>,
}

impl Corpus {
    pub fn save(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join(ORIGIN), serde_json::to_vec(&self.origin)?)?;
        for (name, pages) in [
            ("base", &self.base),
            ("small", &self.small),
            ("instance", &self.instance),
            ("json", &self.json),
            ("first-numpy", &self.first_numpy),
            ("second-numpy", &self.second_numpy),
        ] {
            fs::write(folder.join(name), to_records(pages))?;
        }
        for (number, pages) in self.crowd.iter().enumerate() {
            fs::write(folder.join(format!("crowd-{number}")), to_records(pages))?;
        }
        Ok(())
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let read = |name: &str| {
            let path = folder.join(name);
            fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let pages =
            |name: &str| from_records(&read(name)?).with_context(|| format!("cannot use {name}"));
        Ok(Self {
            origin: serde_json::from_slice(&read(ORIGIN)?)?,
            base: pages("base")?,
            small: pages("small")?,
            instance: pages("instance")?,
            json: pages("json")?,
            first_numpy: pages("first-numpy")?,
            second_numpy: pages("second-numpy")?,
            crowd: (0..CROWD)
                .map(|number| pages(&format!("crowd-{number}")))
                .collect::<Result<_>>()?,
        })
    }
}

fn to_records(pages: &Pages) -> Vec<u8> {
    let mut records = Vec::with_capacity(pages.len() * RECORD_BYTES);
    for (index, page) in pages.iter() {
        records.extend(index.0.to_le_bytes());
        records.extend(page);
    }
    records
}

fn from_records(bytes: &[u8]) -> Result<Pages> {
    let (records, rest) = bytes.as_chunks::<RECORD_BYTES>();
    let index =
        |&[a, b, c, d, ..]: &[u8; RECORD_BYTES]| PageIndex(u32::from_le_bytes([a, b, c, d]));
    let indexes: Vec<_> = records.iter().map(index).collect();
    ensure!(
        rest.is_empty() && indexes.is_sorted_by(|a, b| a < b),
        "it is not a list of pages"
    );
    let mut pages = Pages::with_indexes(indexes);
    for ((_, page), record) in pages.iter_mut().zip(records) {
        page.copy_from_slice(&record[size_of::<u32>()..]);
    }
    Ok(pages)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_come_back_from_whole_records_only() {
        let mut pages = Pages::with_indexes([3, 70_000].map(PageIndex).to_vec());
        let mut rng = fastrand::Rng::with_seed(0);
        pages.runs_mut().for_each(|(_, run)| rng.fill(run));
        let records = to_records(&pages);
        assert_eq!(from_records(&records).unwrap(), pages);
        assert!(from_records(&records[..records.len() - 1]).is_err());
        assert!(from_records(&records.repeat(2)).is_err());
    }
}
