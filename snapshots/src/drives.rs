//! Pages that equal a block of one of the guest's drives, and so are stored as its number.
//!
//! Drives are uncompressed, so nearly all of a guest's page cache is such pages.

use std::fs::File;
use std::io::{BufReader, IoSliceMut, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use fcfaas_dedup::{PAGE_SIZE, Page, PageIndex, Pages, checksum};
use fcfaas_model::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const BLOCK_BYTES: u64 = PAGE_SIZE as u64;
/// One `preadv` takes at most this many buffers.
const BLOCKS_PER_READ: usize = 1024;
const ZEROS: Page = [0; PAGE_SIZE];

/// Finds a drive's blocks by their content. It holds hashes and block numbers, sorted.
pub(crate) struct BlockIndex(Box<[(u32, u32)]>);

/// A drive, with the means to search it.
pub(crate) struct Searchable {
    pub file: File,
    pub index: Arc<BlockIndex>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DrivePages {
    /// For each page in order: its index, its drive's position and its block.
    places: Vec<(u32, u8, u32)>,
    checksum: u64,
}

impl BlockIndex {
    /// Reads the first `bytes` of a drive.
    pub fn of(mut drive: &File, bytes: u64) -> Result<Self> {
        drive.rewind()?;
        let (mut reader, mut block) = (BufReader::with_capacity(1 << 18, drive), ZEROS);
        let mut entries = Vec::new();
        for number in 0..u32::try_from(bytes / BLOCK_BYTES)? {
            reader.read_exact(&mut block)?;
            if block != ZEROS {
                entries.push((hash(&block), number));
            }
        }
        entries.sort_unstable();
        entries.dedup_by_key(|it| it.0);
        Ok(Self(entries.into()))
    }
}

#[expect(clippy::cast_possible_truncation, reason = "a hash only suggests")]
fn hash(page: &Page) -> u32 {
    checksum(page) as u32
}

impl Searchable {
    fn find(&self, page: &Page, hash: u32) -> Option<u32> {
        let entries = &self.index.0;
        let (_, number) = entries[entries.binary_search_by_key(&hash, |it| it.0).ok()?];
        let mut block = ZEROS;
        let offset = u64::from(number) * BLOCK_BYTES;
        self.file.read_exact_at(&mut block, offset).ok()?;
        (block == *page).then_some(number)
    }
}

impl DrivePages {
    /// Moves the pages that `drives` have out of `pages`.
    pub fn take_from(pages: &mut Pages, drives: &[Searchable]) -> Self {
        let mut found = Self::default();
        pages.retain(|index, page| {
            let (hash, mut drives) = (hash(page), (0..=u8::MAX).zip(drives));
            let place = drives.find_map(|(drive, it)| Some((index.0, drive, it.find(page, hash)?)));
            if let Some(place) = place {
                found.places.push(place);
                found.checksum = extended(found.checksum, page);
            }
            place.is_none()
        });
        found.places.shrink_to_fit();
        found
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn stored_bytes(&self) -> usize {
        size_of_val(&*self.places)
    }

    /// Reads the pages back. `open` gives the drive at a position, and is called once for each.
    pub fn read(&self, open: impl Fn(usize) -> Result<File>) -> Result<Pages> {
        let mut pages = Pages::with_indexes(self.places.iter().map(|it| PageIndex(it.0)).collect());
        let targets = self.places.iter().zip(pages.iter_mut());
        let mut targets = Vec::from_iter(targets.map(|(it, (_, page))| (it.1, it.2, page)));
        targets.sort_unstable_by_key(|it| (it.0, it.1));
        for targets in targets.chunk_by_mut(|a, b| a.0 == b.0) {
            let drive = open(targets[0].0.into())?;
            let runs = targets.chunk_by_mut(|a, b| a.1.checked_add(1) == Some(b.1));
            for run in runs.flat_map(|run| run.chunks_mut(BLOCKS_PER_READ)) {
                let offset = u64::from(run[0].1) * BLOCK_BYTES;
                let mut buffers = Vec::from_iter(run.iter_mut().map(|it| IoSliceMut::new(it.2)));
                rustix::io::preadv(&drive, &mut buffers, offset).context("cannot read a drive")?;
            }
        }
        // This also catches a short read.
        let found = pages.iter().fold(0, |sum, (_, page)| extended(sum, page));
        ensure!(found == self.checksum, "a drive has changed");
        Ok(pages)
    }
}

fn extended(sum: u64, page: &Page) -> u64 {
    sum.rotate_left(1).wrapping_add(checksum(page))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A drive whose blocks each repeat one of `bytes`.
    fn drive(bytes: &[u8]) -> Searchable {
        let mut file = tempfile::tempfile().unwrap();
        for &byte in bytes {
            file.write_all(&[byte; PAGE_SIZE]).unwrap();
        }
        let index = BlockIndex::of(&file, bytes.len() as u64 * BLOCK_BYTES).unwrap();
        let index = Arc::new(index);
        Searchable { file, index }
    }

    fn pages(contents: &[(u32, u8)]) -> Pages {
        let mut pages = Pages::with_indexes(contents.iter().map(|it| PageIndex(it.0)).collect());
        (pages.iter_mut().zip(contents)).for_each(|((_, page), it)| page.fill(it.1));
        pages
    }

    #[test]
    fn pages_come_back_from_their_drives_unless_a_drive_has_changed() {
        let drives = [drive(&[1, 2, 3, 0]), drive(&[7, 8])];
        let mut rest = pages(&[(10, 3), (11, 2), (12, 0), (20, 8), (21, 9), (30, 2)]);
        let taken = DrivePages::take_from(&mut rest, &drives);
        assert_eq!(rest, pages(&[(12, 0), (21, 9)]));

        let read = || taken.read(|position| Ok(drives[position].file.try_clone()?));
        let expected = pages(&[(10, 3), (11, 2), (20, 8), (30, 2)]);
        assert_eq!(read().unwrap(), expected);
        drives[1].file.write_all_at(b"x", 5000).unwrap();
        assert!(read().is_err());
        drives[1].file.set_len(0).unwrap();
        assert!(read().is_err());
    }
}
