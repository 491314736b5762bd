//! The layers of a guest's RAM: its function's, and its own.

use std::sync::Arc;

use fcfaas_dedup::{Image, Overlay, Pages, Parent};
use fcfaas_model::Result;
use fcfaas_vmm::backend::{Filling, MemoryFile, WorkingSet};

use crate::decode;

/// The function's memory: the merged file, or the base's file and a diff.
pub(crate) struct Memory {
    pub file: Arc<MemoryFile>,
    /// The function's pages, if `file` is the base's file.
    pub diff: Option<Arc<Pages>>,
}

/// One guest's pages on top of its function's memory.
pub(crate) enum Own {
    /// A new instance has no pages, but may have a list of the pages that it is likely to touch.
    Nothing(Option<Arc<WorkingSet>>),
    Pages(Arc<Pages>),
    Patches(Image),
}

impl Memory {
    pub fn as_parent<T>(&self, read: impl FnOnce(&dyn Parent) -> T) -> T {
        let below = &*self.file;
        match &self.diff {
            None => read(below),
            Some(pages) => read(&Overlay { pages, below }),
        }
    }
}

impl Own {
    /// The pages that must be written over `memory`'s file. It blocks if there are patches.
    pub fn over(self, memory: Memory) -> Result<Filling> {
        let (pages, working_set) = match self {
            Self::Nothing(working_set) => (None, working_set),
            Self::Pages(pages) => (Some(pages), None),
            Self::Patches(image) => {
                let pages = memory.as_parent(|parent| decode(&image, parent))?;
                (Some(Arc::new(pages)), None)
            }
        };
        Ok(Filling {
            layers: memory.diff.into_iter().chain(pages).collect(),
            working_set,
        })
    }
}
