//! The memory that a fake guest pretends to hold.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use fcfaas_vmm::backend::Pausable;
use tokio::time::sleep;

use crate::Counters;

/// The memory that a guest holds before it grows.
pub const HELD_BYTES: u64 = 8 << 20;
/// A guest grows at about the rate of a real one.
const STEP_BYTES: u64 = 1 << 20;
const STEP_TIME: Duration = Duration::from_millis(1);

pub(crate) struct Memory {
    counters: Arc<Counters>,
    bytes: AtomicU64,
    is_paused: AtomicBool,
    is_killed: AtomicBool,
}

impl Memory {
    pub fn new(counters: Arc<Counters>) -> Arc<Self> {
        let memory = Arc::new(Self {
            bytes: AtomicU64::new(0),
            is_paused: AtomicBool::new(false),
            is_killed: AtomicBool::new(false),
            counters,
        });
        memory.add(HELD_BYTES);
        memory
    }

    /// `None` if the guest is killed meanwhile.
    pub async fn grow_by(&self, bytes: u64) -> Option<()> {
        let goal = self.bytes.load(Relaxed) + bytes;
        while self.bytes.load(Relaxed) < goal {
            sleep(STEP_TIME).await;
            if self.is_killed.load(Relaxed) {
                return None;
            }
            if !self.is_paused.load(Relaxed) {
                self.add(STEP_BYTES);
            }
        }
        Some(())
    }

    pub fn free(&self) {
        let bytes = self.bytes.swap(0, Relaxed);
        self.counters.held_bytes.fetch_sub(bytes, Relaxed);
    }

    fn add(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
        let total = self.counters.held_bytes.fetch_add(bytes, Relaxed) + bytes;
        self.counters.peak_bytes.fetch_max(total, Relaxed);
    }
}

impl Pausable for Memory {
    fn held_bytes(&self) -> Option<u64> {
        Some(self.bytes.load(Relaxed))
    }

    fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }

    fn kill(&self) {
        self.is_killed.store(true, Relaxed);
    }
}
