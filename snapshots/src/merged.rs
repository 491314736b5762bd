//! The memory file that a snapshot's clones share, for as long as that is worth its memory.

use std::sync::Arc;

use fcfaas_memory::budget::Budget;
use fcfaas_model::Result;
use fcfaas_vmm::backend::MemoryFile;
use fcfaas_vmm::background::at_low_priority;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct MergedFile(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Absent,
    InProgress,
    Present(Arc<MemoryFile>),
}

impl MergedFile {
    pub fn get(&self) -> Option<Arc<MemoryFile>> {
        match &*self.0.lock() {
            State::Present(file) => Some(file.clone()),
            State::Absent | State::InProgress => None,
        }
    }

    /// Whether there is neither a file nor a merge in progress.
    pub fn is_absent(&self) -> bool {
        matches!(*self.0.lock(), State::Absent)
    }

    /// Claims the merge. If this returns true, the caller must call [`Self::make`] or [`Self::fill`].
    pub fn claim(&self) -> bool {
        let mut state = self.0.lock();
        let is_absent = matches!(*state, State::Absent);
        if is_absent {
            *state = State::InProgress;
        }
        is_absent
    }

    /// Keeps the outcome of a merge, unless the file was released meanwhile.
    pub fn fill(&self, merged: Option<MemoryFile>) {
        let mut state = self.0.lock();
        if matches!(*state, State::InProgress) {
            *state = merged.map_or(State::Absent, |file| State::Present(Arc::new(file)));
        }
    }

    /// Makes the claimed file, if `budget` has `room_bytes` to spare for the work. It blocks.
    pub fn make(
        &self,
        budget: &Arc<Budget>,
        room_bytes: u64,
        merge: impl FnOnce() -> Result<MemoryFile>,
    ) {
        let room = budget.reserve_if_free(room_bytes);
        let warn = |error| tracing::warn!("cannot merge a snapshot: {error}");
        self.fill(room.as_ref().and_then(|_| merge().map_err(warn).ok()));
    }

    /// Runs `make`, which calls [`Self::make`], at low priority. If it is lost, so is the claim.
    pub async fn in_background(&self, make: impl FnOnce() + Send + 'static) {
        let made = at_low_priority(move || {
            make();
            Ok(())
        });
        if let Err(error) = made.await {
            tracing::warn!("cannot merge a snapshot: {error}");
            self.fill(None);
        }
    }

    /// Lets go of the file, which is freed when no VM maps it. It blocks.
    pub fn release(&self) {
        let released = std::mem::take(&mut *self.0.lock());
        drop(released);
    }
}
