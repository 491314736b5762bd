//! Writes pages into a guest's memory before the guest runs, and prefetches others.
//!
//! A prefetch changes no byte, so it may overlap the load, the devices and the guest itself.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fcfaas_dedup::{PageIndex, Pages};
use fcfaas_model::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::GuestMemory;
use super::pagemap::Presence;
use crate::background::blocking;

/// Written pages beyond this count are more likely one request's data than needed by every request.
const MAX_WRITTEN_PAGES: usize = 4096;
/// The kernel maps 16 pages at a read, so most of these were never used.
const MAX_READ_PAGES: usize = 4 * MAX_WRITTEN_PAGES;

/// Pages to write over a memory file, in order.
pub type Layers = Vec<Arc<Pages>>;

/// The runs of pages that a guest touched, which the next guest is likely to touch too.
#[derive(Debug, Default)]
pub struct WorkingSet {
    read: Vec<Range<u32>>,
    written: Vec<Range<u32>>,
    /// False if the guest had pages written into it, as its use of those does not show.
    is_complete: bool,
}

pub struct Filling {
    /// A future, so that the pages can be decoded while the VMM loads.
    pub layers: BoxFuture<'static, Result<Layers>>,
    /// Pages to fault in on the host. Nothing waits for that.
    pub working_set: Arc<WorkingSet>,
}

impl WorkingSet {
    /// Collects the pages that a guest has touched since it was loaded. This call blocks.
    pub fn of(memory: &GuestMemory) -> Result<Self> {
        let mut written = memory.indexes(Presence::Private)?;
        // The load's pages are left out, so that the next load's writes can be told from the prefetch.
        let is_given = |index| includes(&memory.layered, index) || memory.is_written_by_load(index);
        written.retain(|&index| !is_given(index));
        Ok(Self {
            read: runs_of(&memory.indexes(Presence::Shared)?, MAX_READ_PAGES),
            written: runs_of(&written, MAX_WRITTEN_PAGES),
            is_complete: memory.layered.is_empty(),
        })
    }

    /// Whether the guest of `memory` would show more than this set does.
    pub fn is_worse_than(&self, memory: &GuestMemory) -> bool {
        !self.is_complete && (self.read.is_empty() || memory.layered.is_empty())
    }

    fn prefetch(&self, memory: &GuestMemory) -> Result<()> {
        // Reads come last: writing to a page that is mapped costs another fault and a flush.
        memory.unshare(&self.written)?;
        memory.map_in(&self.read)
    }

    /// All runs, the surest first.
    pub fn runs(&self) -> Vec<Range<u32>> {
        [&self.written[..], &self.read].concat()
    }
}

fn includes(runs: &[Range<u32>], PageIndex(page): PageIndex) -> bool {
    let position = runs.partition_point(|run| run.end <= page);
    runs.get(position).is_some_and(|run| run.contains(&page))
}

fn runs_of(sorted: &[PageIndex], most_pages: usize) -> Vec<Range<u32>> {
    let runs = sorted[..sorted.len().min(most_pages)].chunk_by(|a, b| a.0 + 1 == b.0);
    let mut runs = Vec::from_iter(runs.map(|run| run[0].0..run[run.len() - 1].0 + 1));
    runs.shrink_to_fit();
    runs
}

impl Filling {
    pub fn of(layers: Layers) -> Self {
        Self {
            layers: async { Ok(layers) }.boxed(),
            working_set: Arc::default(),
        }
    }

    /// Writes the layers into the memory that `locate` finds, and begins the prefetch. `locate`
    /// may block.
    pub(super) async fn apply(
        self,
        locate: impl FnOnce() -> Result<GuestMemory> + Send + 'static,
    ) -> Result<GuestMemory> {
        let (runtime, (sender, written)) = (Handle::current(), oneshot::channel());
        let work = blocking(move || {
            let mut memory = locate()?;
            let layers = runtime.block_on(self.layers)?;
            layers.iter().try_for_each(|pages| memory.write(pages))?;
            let indexes = layers.iter().flat_map(|it| it.iter().map(|it| it.0));
            let indexes = Vec::from_iter(BTreeSet::from_iter(indexes));
            memory.layered = runs_of(&indexes, usize::MAX).into();
            let _ = sender.send(memory.clone());
            self.working_set.prefetch(&memory).map(|()| memory)
        });
        match written.await {
            Ok(memory) => Ok(memory),
            Err(_) => work.await,
        }
    }
}

/// Takes note of the pages that a load has written beside the filling with `working_set`.
pub(super) fn note_load(memory: &mut GuestMemory, working_set: &WorkingSet) -> Result<()> {
    let mut indexes = memory.indexes(Presence::Private)?;
    indexes.retain(|&it| !includes(&memory.layered, it) && !includes(&working_set.written, it));
    memory.set_written_by_load(indexes)
}

#[cfg(test)]
mod tests {
    use fcfaas_dedup::PAGE_SIZE;

    use super::*;
    use crate::backend::MemoryFile;
    use crate::backend::process_id::ProcessId;
    use crate::host::Scratch;

    fn filled(indexes: impl IntoIterator<Item = u32>, byte: u8) -> Pages {
        let mut pages = Pages::with_indexes(indexes.into_iter().map(PageIndex).collect());
        pages.iter_mut().for_each(|(_, page)| page.fill(byte));
        pages
    }

    #[tokio::test]
    #[allow(unsafe_code)]
    async fn a_prefetch_copies_and_maps_pages_and_changes_no_byte() {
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
        ram[800 * PAGE_SIZE..][..PAGE_SIZE].fill(2);

        let working_set = WorkingSet {
            written: vec![0..700, 1600..1602],
            read: vec![1000..1050, 1060..1100],
            is_complete: true,
        };
        let filling = Filling::of(vec![filled([5, 6], 3).into(), filled([6, 1000], 4).into()]);
        let mut memory = filling.apply(|| Ok(memory)).await.unwrap();
        working_set.prefetch(&memory).unwrap();
        note_load(&mut memory, &working_set).unwrap();
        assert_eq!(memory.read_private().unwrap().get(PageIndex(800)), None);

        let found = WorkingSet::of(&memory).unwrap();
        assert_eq!(found.written, [0..5, 7..700, 1600..1602]);
        assert!(!found.is_complete);
        assert!(found.read.iter().any(|run| run.contains(&1099)));
        for (index, page) in std::hint::black_box(&ram).chunks(PAGE_SIZE).enumerate() {
            let expected = match index {
                3 | 800 => 2,
                5 => 3,
                6 | 1000 => 4,
                _ => u8::from(index < 1500),
            };
            assert!(page == [expected; PAGE_SIZE], "page {index}");
        }
    }
}
