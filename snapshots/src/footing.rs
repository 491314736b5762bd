//! The snapshot that a function's init starts from: a base, or a started runtime on one.

use std::sync::Arc;

use fcfaas_dedup::PageIndex;
use fcfaas_model::Result;
use fcfaas_vmm::backend::{Filling, MemoryFile, Restore};

use crate::memory::Memory;
use crate::{Base, RuntimeSnapshot};

#[derive(Clone)]
pub struct Footing {
    pub base: Arc<Base>,
    pub runtime: Option<Arc<RuntimeSnapshot>>,
}

/// A footing's memory as it is held at one moment: a file, and any diff that the file lacks.
pub(crate) struct Held {
    pub file: Arc<MemoryFile>,
    lacking: Option<Arc<RuntimeSnapshot>>,
}

impl Footing {
    pub fn of(base: Arc<Base>) -> Self {
        let runtime = None;
        Self { base, runtime }
    }

    /// The means to load a clone. It blocks.
    pub fn restore(&self) -> Result<Restore> {
        self.note_use();
        let Memory { file, layers } = self.held().decode()?;
        Ok(Restore {
            device_state: self.device_state()?,
            filling: Filling::of(layers),
            memory: file,
        })
    }

    pub(crate) fn note_use(&self) {
        self.runtime.iter().for_each(RuntimeSnapshot::note_use);
    }

    pub(crate) fn held(&self) -> Held {
        match self.runtime.as_ref().and_then(|it| it.merged.get()) {
            Some(file) => Held {
                file,
                lacking: None,
            },
            None => Held {
                file: self.base.memory.clone(),
                lacking: self.runtime.clone(),
            },
        }
    }

    pub(crate) fn device_state(&self) -> Result<Vec<u8>> {
        let of_base = || Ok(self.base.device_state.clone());
        (self.runtime.as_ref()).map_or_else(of_base, |it| it.device_state())
    }

    /// An upper bound on the size of one file with all of its memory.
    pub fn merged_bytes(&self) -> u64 {
        let of_base = self.base.memory.written_bytes();
        self.runtime
            .as_ref()
            .map_or(of_base, |it| it.merged_bytes())
    }

    /// The pages that a guest may copy to other addresses. It blocks.
    pub(crate) fn movable(&self) -> Result<Vec<PageIndex>> {
        (self.runtime.as_ref()).map_or(Ok(Vec::new()), |it| it.diff.movable())
    }
}

impl Held {
    /// The size of the pages that go over the file.
    pub fn lacking_bytes(&self) -> u64 {
        self.lacking.as_ref().map_or(0, |it| it.diff.bytes())
    }

    /// It blocks.
    pub fn decode(self) -> Result<Memory> {
        (self.lacking).map_or(Ok(Memory::of(self.file)), |it| it.decode())
    }
}
