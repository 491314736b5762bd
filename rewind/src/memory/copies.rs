//! Copies of the memory that neither the frozen fork nor a tracker covers.
//!
//! Shared mappings change in the frozen fork too, even without a write by this process. So do
//! private pages over a writable file, which truncating the file destroys. Regions marked
//! `MADV_WIPEONFORK` go back to zeros, so that random generators reseed.

use std::fs::File;

use super::regions::{Region, select};
use crate::PAGE;
use crate::error::{Result, irreversible};
use crate::procfs::{read_at, write_at};
use crate::ranges::{Ranges, pieces};

/// The most bytes to copy, since every rewind compares all of them.
const MAX_BYTES: usize = 16 * 1024 * 1024;
const PIECE_BYTES: usize = 16 * PAGE;

pub(super) struct Copies {
    pub covered: Ranges,
    pieces: Vec<(usize, Vec<u8>)>,
}

impl Copies {
    pub fn capture(
        regions: &[Region],
        private_pages: &Ranges,
        scratch_devices: &[u64],
        memory: &File,
    ) -> Result<Self> {
        let over_writable_file = select(regions, |region| {
            let device = region.file.map(|(device, _)| device);
            let in_scratch = device.is_some_and(|it| scratch_devices.contains(&it));
            in_scratch || region.name.starts_with("/memfd:")
        });
        let wiped = select(regions, Region::is_wiped);
        let mut kept = select(regions, |region| region.is_shared() && !region.is_special());
        kept.extend(over_writable_file.intersection(private_pages).iter());
        let covered: Ranges = kept.iter().chain(wiped.iter()).collect();
        if covered.page_count() * PAGE > MAX_BYTES {
            let most_mib = MAX_BYTES >> 20;
            irreversible!("init mapped more than {most_mib} MiB of shared memory");
        }
        let mut copies = Vec::new();
        let spans = kept.iter().chain(wiped.iter());
        for span in spans.flat_map(|span| pieces(span, PIECE_BYTES)) {
            let mut bytes = vec![0; span.len()];
            if !wiped.contains(span.start) {
                read_at(memory, span.start, &mut bytes, "copy shared memory")?;
            }
            copies.push((span.start, bytes));
        }
        Ok(Self {
            covered,
            pieces: copies,
        })
    }

    /// Returns the number of pages that had changed.
    pub fn restore(&self, memory: &File) -> Result<usize> {
        let (mut restored, mut current) = (0, Vec::new());
        for (start, pristine) in &self.pieces {
            current.resize(pristine.len(), 0);
            read_at(memory, *start, &mut current, "read shared memory")?;
            let pairs = current.chunks(PAGE).zip(pristine.chunks(PAGE));
            for (page, (now, then)) in (*start..).step_by(PAGE).zip(pairs) {
                if now != then {
                    write_at(memory, page, then, "restore shared memory")?;
                    restored += 1;
                }
            }
        }
        Ok(restored)
    }
}
