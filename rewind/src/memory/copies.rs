//! Copies of the memory that neither the frozen fork nor a tracker covers.
//!
//! Shared mappings change in the frozen fork too, even without a write by this process. So do
//! private pages over a writable file, which truncating the file destroys. Regions marked
//! `MADV_WIPEONFORK` go back to zeros, so that random generators reseed.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::regions::{Region, select};
use crate::PAGE;
use crate::error::{Result, Step, irreversible};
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
            let in_scratch = region
                .file
                .is_some_and(|(device, _)| scratch_devices.contains(&device));
            in_scratch || region.name.starts_with("/memfd:")
        });
        let wiped = select(regions, Region::is_wiped);
        let mut kept = select(regions, |region| region.is_shared() && !region.is_special());
        kept.extend(over_writable_file.intersection(private_pages).iter());
        let covered: Ranges = kept.iter().chain(wiped.iter()).collect();
        if covered.page_count() * PAGE > MAX_BYTES {
            irreversible!(
                "init mapped more than {} MiB of shared memory",
                MAX_BYTES >> 20
            );
        }
        let mut copies = Vec::new();
        for span in kept
            .iter()
            .chain(wiped.iter())
            .flat_map(|span| pieces(span, PIECE_BYTES))
        {
            let mut bytes = vec![0; span.len()];
            if !wiped.contains(span.start) {
                memory
                    .read_exact_at(&mut bytes, span.start as u64)
                    .step("copy shared memory")?;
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
            memory
                .read_exact_at(&mut current, *start as u64)
                .step("read shared memory")?;
            let pairs = current.chunks(PAGE).zip(pristine.chunks(PAGE));
            for (page, (now, then)) in (*start..).step_by(PAGE).zip(pairs) {
                if now != then {
                    memory
                        .write_all_at(then, page as u64)
                        .step("restore shared memory")?;
                    restored += 1;
                }
            }
        }
        Ok(restored)
    }
}
