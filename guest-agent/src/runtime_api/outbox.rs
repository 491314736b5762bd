//! The bytes that a client has yet to be sent.

use std::io::{self, IoSlice, Write};

/// A body below this size is cheaper to copy than to keep apart.
const SMALL_BYTES: usize = 16 * 1024;
const IDLE_CAPACITY: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Outbox {
    front: Vec<u8>,
    /// A large body in the buffer that it came in, and whatever was queued after it.
    back: Vec<u8>,
    sent: usize,
}

impl Outbox {
    /// Includes what was sent, until all of it has been.
    pub fn len(&self) -> usize {
        self.front.len() + self.back.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.back.is_empty() {
            self.front.extend_from_slice(bytes);
        } else {
            self.back.extend_from_slice(bytes);
        }
    }

    pub fn push_owned(&mut self, bytes: Vec<u8>) {
        if self.back.is_empty() && bytes.len() >= SMALL_BYTES {
            self.back = bytes;
        } else {
            self.push(&bytes);
        }
    }

    /// Writes until nothing is left, or `stream` fails or would block.
    pub fn send(&mut self, mut stream: impl Write) -> io::Result<()> {
        while self.sent < self.len() {
            let front = self.front.get(self.sent..).unwrap_or_default();
            let back = &self.back[self.sent.saturating_sub(self.front.len())..];
            self.sent += match back {
                [] => stream.write(front)?,
                _ => stream.write_vectored(&[front, back].map(IoSlice::new))?,
            };
        }
        self.clear();
        Ok(())
    }

    pub fn clear(&mut self) {
        self.front.clear();
        self.front.shrink_to(IDLE_CAPACITY);
        self.back = Vec::new();
        self.sent = 0;
    }
}
