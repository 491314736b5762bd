//! The memory file that a busy function's clones share, for as long as it is busy.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use crate::backend::MemoryFile;

pub(super) struct MergedFile {
    state: Mutex<State>,
    /// How long the file is kept unused.
    idle: Duration,
}

enum State {
    Absent,
    InProgress,
    Present {
        file: Arc<MemoryFile>,
        used: Instant,
    },
}

impl MergedFile {
    pub fn absent(idle: Duration) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State::Absent),
            idle,
        })
    }

    /// The file, if it is there. This counts as a use.
    pub fn get(&self) -> Option<Arc<MemoryFile>> {
        let State::Present { file, used } = &mut *self.state.lock() else {
            return None;
        };
        *used = Instant::now();
        Some(file.clone())
    }

    pub fn allocated_bytes(&self) -> u64 {
        match &*self.state.lock() {
            State::Present { file, .. } => file.allocated_bytes(),
            State::Absent | State::InProgress => 0,
        }
    }

    /// Whether the caller is the one who must now call [`Self::fill`].
    pub fn claim(&self) -> bool {
        let mut state = self.state.lock();
        let is_absent = matches!(*state, State::Absent);
        if is_absent {
            *state = State::InProgress;
        }
        is_absent
    }

    /// Keeps the outcome of a merge, unless the function was deduplicated meanwhile.
    pub fn fill(self: &Arc<Self>, merged: Result<MemoryFile>) -> Result<()> {
        let file = Arc::new(merged.inspect_err(|_| self.release())?);
        let mut state = self.state.lock();
        if matches!(*state, State::InProgress) {
            tokio::spawn(Self::release_when_idle(
                Arc::downgrade(self),
                Arc::downgrade(&file),
            ));
            *state = State::Present {
                file,
                used: Instant::now(),
            };
        }
        Ok(())
    }

    /// Lets go of the file. It is freed when no VM maps it.
    pub fn release(&self) {
        let released = std::mem::replace(&mut *self.state.lock(), State::Absent);
        tokio::task::spawn_blocking(|| drop(released));
    }

    async fn release_when_idle(this: Weak<Self>, watched: Weak<MemoryFile>) {
        while let Some(wait) = this
            .upgrade()
            .and_then(|this| this.release_if_idle(&watched))
        {
            tokio::time::sleep(wait).await;
        }
    }

    /// Returns when to look again, unless `watched` has been let go.
    fn release_if_idle(&self, watched: &Weak<MemoryFile>) -> Option<Duration> {
        let remaining = match &*self.state.lock() {
            State::Present { file, .. } if Arc::as_ptr(file) != watched.as_ptr() => return None,
            // Every VM that maps the file holds it.
            State::Present { file, .. } if Arc::strong_count(file) > 1 => Some(self.idle),
            State::Present { used, .. } => self.idle.checked_sub(used.elapsed()),
            State::Absent | State::InProgress => return None,
        };
        if remaining.is_none() {
            self.release();
        }
        remaining
    }
}
