//! The layers of a guest's RAM: a file, the diffs that the file lacks, and the guest's own pages.

use std::sync::Arc;

use fcfaas_dedup::{Image, Page, PageIndex, Pages, Parent};
use fcfaas_model::Result;
use fcfaas_vmm::backend::{Layers, MemoryFile};
use fcfaas_vmm::host::Scratch;

use crate::decode;

/// A snapshot's memory: the nearest file at or below its tier, and the pages that go on top.
pub(crate) struct Memory {
    pub file: Arc<MemoryFile>,
    pub layers: Layers,
}

/// One guest's pages on top of its function's memory.
pub(crate) enum Own {
    Nothing,
    Pages(Arc<Pages>),
    Patches(Image),
}

impl Memory {
    pub fn of(file: Arc<MemoryFile>) -> Self {
        let layers = Layers::new();
        Self { file, layers }
    }

    /// Writes all of it to one file, with `top` last. It blocks.
    pub fn merged(&self, scratch: &Scratch, top: Option<&Pages>) -> Result<MemoryFile> {
        let layers = Vec::from_iter(self.layers.iter().map(|it| &**it).chain(top));
        self.file.merged(scratch, &layers)
    }
}

impl Parent for Memory {
    fn page(&self, index: PageIndex) -> &Page {
        let on_top = self.layers.iter().rev().find_map(|pages| pages.get(index));
        on_top.unwrap_or_else(|| self.file.page(index))
    }
}

impl Own {
    /// The pages that must be written over `memory`'s file. It blocks if there are patches.
    pub fn over(self, memory: Memory) -> Result<Layers> {
        let pages = match self {
            Self::Nothing => None,
            Self::Pages(pages) => Some(pages),
            Self::Patches(image) => Some(Arc::new(decode(&image, &memory)?)),
        };
        Ok(memory.layers.into_iter().chain(pages).collect())
    }
}
