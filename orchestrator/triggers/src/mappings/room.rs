//! Limits the memory of the messages that one tenant's mappings have received.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A message's size is known only once it has come, so the polls under way may pass the limit.
pub struct Room {
    limit_bytes: u64,
    held_bytes: AtomicU64,
}

/// Bytes that count against a room until this is dropped.
pub struct Held {
    room: Arc<Room>,
    bytes: u64,
}

impl Room {
    pub fn new(limit_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            held_bytes: 0.into(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.held_bytes.load(Relaxed) >= self.limit_bytes
    }

    pub fn hold(self: &Arc<Self>, bytes: u64) -> Held {
        self.held_bytes.fetch_add(bytes, Relaxed);
        let room = self.clone();
        Held { room, bytes }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.room.held_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
