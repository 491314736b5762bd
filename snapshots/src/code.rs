//! A snapshot's code drive: in memory while the function is busy, else only in the store.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use fcfaas_model::{Context, Result};
use fcfaas_store::{Digest, Lease};
use fcfaas_vmm::backend::code_drive;
use fcfaas_vmm::host::Staged;
use parking_lot::Mutex;

use crate::Snapshots;

pub(crate) struct CodeDrive {
    /// The drive's size in memory.
    pub bytes: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    kept: Option<Arc<Staged>>,
    /// Finds a released drive that VMs still use.
    in_use: Weak<Staged>,
    stored: Option<Lease>,
}

impl CodeDrive {
    pub fn staged(drive: Arc<Staged>) -> Result<Self> {
        Ok(Self {
            bytes: drive.metadata()?.blocks() * 512,
            state: Mutex::new(State {
                in_use: Arc::downgrade(&drive),
                kept: Some(drive),
                stored: None,
            }),
        })
    }

    pub fn stored(image: Lease, bytes: u64) -> Self {
        let state = Mutex::new(State {
            stored: Some(image),
            ..State::default()
        });
        Self { bytes, state }
    }

    /// The drive, if it is in memory and its lock is free.
    pub fn at_hand(&self) -> Option<Arc<Staged>> {
        self.state.try_lock()?.kept.clone()
    }

    /// The drive, read from the store if it is not in memory. It blocks.
    pub fn get(&self, snapshots: &Snapshots) -> Result<Arc<Staged>> {
        let mut state = self.state.lock();
        let drive = match state.in_use.upgrade() {
            Some(drive) => drive,
            None => {
                let stored = state.stored.as_ref().context("the code image is lost")?;
                let image = snapshots.store.blob(stored.digest())?;
                Arc::new(code_drive::holding(&snapshots.host.scratch, &image)?)
            }
        };
        state.in_use = Arc::downgrade(&drive);
        Ok(state.kept.insert(drive).clone())
    }

    /// Writes the image to the store. It blocks.
    pub fn persist(&self, snapshots: &Snapshots) -> Result<Digest> {
        let image = code_drive::read_image(&self.get(snapshots)?)?;
        let lease = snapshots.store.put_cached_blob(&image)?;
        Ok(self.state.lock().stored.insert(lease).digest())
    }

    /// The memory that [`Self::release`] would free.
    pub fn releasable_bytes(&self) -> u64 {
        let state = self.state.try_lock();
        let is_releasable = state.is_some_and(|it| it.kept.is_some() && it.stored.is_some());
        if is_releasable { self.bytes } else { 0 }
    }

    /// Drops the drive from memory, if the store has it. It blocks.
    pub fn release(&self) {
        let mut state = self.state.lock();
        if state.stored.is_some() {
            state.kept = None;
        }
    }
}
