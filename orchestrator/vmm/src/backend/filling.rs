//! Writes and prefetches pages in a loaded guest's memory before the guest runs.

use std::sync::Arc;

use fcfaas_dedup::{PageIndex, Pages};
use fcfaas_model::Result;

use super::pagemap::Presence;
use super::{GuestMemory, MemoryFile};
use crate::background::blocking;

/// Pages beyond this count are more likely one request's data than needed by every request.
const MAX_PREFETCHED_PAGES: usize = 4096;

/// The pages that a guest touched, which the next guest is likely to touch too.
#[derive(Debug)]
pub struct WorkingSet {
    read: Vec<PageIndex>,
    written: Vec<PageIndex>,
}

#[derive(Default)]
pub struct Filling {
    /// Pages to write over the memory file, in order.
    pub layers: Vec<Arc<Pages>>,
    /// Pages to fault in on the host before the guest runs.
    pub working_set: Option<Arc<WorkingSet>>,
}

impl WorkingSet {
    /// Collects the pages that a guest has touched since it was loaded. This call blocks.
    pub fn of(memory: &GuestMemory) -> Result<Self> {
        let few = |presence| -> Result<_> {
            let mut indexes = memory.indexes(presence)?;
            indexes.truncate(MAX_PREFETCHED_PAGES);
            indexes.shrink_to_fit();
            Ok(indexes)
        };
        Ok(Self {
            read: few(Presence::Shared)?,
            written: few(Presence::Private)?,
        })
    }
}

impl Filling {
    pub fn of(pages: Arc<Pages>) -> Self {
        Self {
            layers: vec![pages],
            working_set: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.layers.is_empty() && self.working_set.is_none()
    }

    /// Fills `memory`, which maps `file`, and returns the pages that the VMM had already written.
    /// Neither the guest nor its devices may run meanwhile.
    pub(super) async fn apply(self, memory: &GuestMemory, file: Arc<MemoryFile>) -> Result<Pages> {
        let memory = memory.clone();
        let fill = blocking(move || Ok((self.write(&memory, &file)?, self.layers)));
        let (written_by_vmm, layers) = fill.await?;
        if !layers.is_empty() {
            // Freeing megabytes takes a while, and the guest need not wait.
            tokio::task::spawn_blocking(|| drop(layers));
        }
        Ok(written_by_vmm)
    }

    fn write(&self, memory: &GuestMemory, file: &MemoryFile) -> Result<Pages> {
        let written_by_vmm = memory.read_private()?;
        (self.layers.iter()).try_for_each(|pages| memory.write(pages))?;
        if let Some(set) = &self.working_set {
            let is_untouched = |index: &PageIndex| {
                let mut written = self.layers.iter().map(|it| &**it).chain([&written_by_vmm]);
                written.all(|pages| pages.get(*index).is_none())
            };
            let untouched = |all: &[PageIndex]| all.iter().copied().filter(is_untouched).collect();
            let [written, read]: [Vec<_>; 2] = [untouched(&set.written), untouched(&set.read)];
            // Copy first: writing to a page that is already mapped costs another fault and a flush.
            memory.unshare(&written, file)?;
            memory.map_in(&read)?;
        }
        Ok(written_by_vmm)
    }
}

#[cfg(test)]
mod tests {
    use fcfaas_dedup::PAGE_SIZE;

    use super::*;
    use crate::backend::process_id::ProcessId;
    use crate::host::Scratch;

    fn filled(indexes: impl IntoIterator<Item = u32>, byte: u8) -> Pages {
        let mut pages = Pages::with_indexes(indexes.into_iter().map(PageIndex).collect());
        pages.iter_mut().for_each(|(_, page)| page.fill(byte));
        pages
    }

    #[test]
    #[allow(unsafe_code)]
    fn a_prefetch_copies_and_maps_pages_and_changes_no_byte() {
        const PAGES: usize = 2048;
        let folder = tempfile::tempdir().unwrap();
        let scratch = Scratch::in_folder(folder.path());
        let bytes = (PAGES * PAGE_SIZE) as u64;
        let file = MemoryFile::new(&scratch, bytes, &filled(0..1500, 1)).unwrap();
        let opened = std::fs::File::open(file.path()).unwrap();
        // SAFETY: a memory file never changes.
        let mut ram = unsafe { memmap2::MmapOptions::new().map_copy(&opened) }.unwrap();
        let memory = GuestMemory::at(
            ProcessId::new(rustix::process::getpid()),
            ram.as_mut_ptr(),
            ram.len(),
        );
        ram[3 * PAGE_SIZE..][..PAGE_SIZE].fill(2);

        let indexes = |range: std::ops::Range<u32>| range.map(PageIndex).collect::<Vec<_>>();
        let filling = Filling {
            layers: vec![filled([5, 6], 3).into(), filled([6, 1000], 4).into()],
            working_set: Some(Arc::new(WorkingSet {
                written: [indexes(0..700), indexes(1600..1602)].concat(),
                read: indexes(1000..1100),
            })),
        };
        assert_eq!(filling.write(&memory, &file).unwrap(), filled([3], 2));

        let found = WorkingSet::of(&memory).unwrap();
        let private = [indexes(0..700), indexes(1000..1001), indexes(1600..1602)].concat();
        assert_eq!(found.written, private);
        assert!(found.read.contains(&PageIndex(1001)));
        for (index, page) in std::hint::black_box(&ram).chunks(PAGE_SIZE).enumerate() {
            let expected = match index {
                3 => 2,
                5 => 3,
                6 | 1000 => 4,
                _ => u8::from(index < 1500),
            };
            assert!(page == [expected; PAGE_SIZE], "page {index}");
        }
    }
}
