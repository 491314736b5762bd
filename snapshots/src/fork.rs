//! A live instance's state, from which copies of it start.

use std::sync::Arc;

use fcfaas_dedup::{PAGE_SIZE, PageIndex, Pages, Parent};
use fcfaas_memory::budget::Reservation;
use fcfaas_model::Result;
use fcfaas_vmm::backend::{Machine, MemoryFile, Restore, Saved};
use fcfaas_vmm::background::blocking;

use crate::FunctionSnapshot;
use crate::memory::Own;

pub struct ForkPoint {
    function: Arc<FunctionSnapshot>,
    device_state: Vec<u8>,
    memory: ForkedMemory,
}

enum ForkedMemory {
    Shared(Arc<SharedForkMemory>),
    /// If the scratch folder is on a disk, each child gets its own copy of the pages instead.
    Copied(Arc<Pages>),
}

/// The memory file that a fork's children map, and its pages that differ from the function's.
pub struct SharedForkMemory {
    file: Arc<MemoryFile>,
    changed: Vec<PageIndex>,
}

impl ForkPoint {
    pub async fn new(function: Arc<FunctionSnapshot>, saved: Saved) -> Result<Self> {
        blocking(move || {
            let (device_state, pages) = (saved.device_state, saved.pages);
            let scratch = &function.snapshots.host.scratch;
            let memory = if scratch.is_in_memory() {
                ForkedMemory::Shared(Arc::new(SharedForkMemory {
                    file: Arc::new(function.memory()?.merged(scratch, Some(&pages))?),
                    changed: pages.iter().map(|(index, _)| index).collect(),
                }))
            } else {
                ForkedMemory::Copied(Arc::new(pages))
            };
            Ok(Self {
                function,
                device_state,
                memory,
            })
        })
        .await
    }

    pub async fn load(
        &self,
        id: &str,
        reservation: &Arc<Reservation>,
    ) -> Result<(Box<dyn Machine>, Option<Arc<SharedForkMemory>>)> {
        let device_state = self.device_state.clone();
        match &self.memory {
            ForkedMemory::Shared(fork_memory) => {
                let from = Restore::plain(fork_memory.file.clone(), device_state);
                let machine = self.function.load_from(id, reservation, from).await?;
                Ok((machine, Some(fork_memory.clone())))
            }
            ForkedMemory::Copied(pages) => {
                let own = Own::Pages(pages.clone());
                let load = self.function.load_with(id, reservation, device_state, own);
                Ok((load.await?.machine, None))
            }
        }
    }
}

impl SharedForkMemory {
    pub fn bytes(&self) -> u64 {
        (self.changed.len() * PAGE_SIZE) as u64
    }

    /// Adds the inherited pages to a child's `own`, giving its diff on the function. It blocks.
    pub fn merged_with(&self, own: &Pages) -> Pages {
        let written = own.iter().map(|(index, _)| index);
        let mut all = Pages::with_indexes(written.chain(self.changed.clone()).collect());
        for (index, page) in all.iter_mut() {
            *page = *own.get(index).unwrap_or_else(|| self.file.page(index));
        }
        all
    }
}
