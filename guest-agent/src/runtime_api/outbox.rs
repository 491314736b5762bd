//! The bytes that a client has yet to be sent.

use std::io::{self, IoSlice, Write};
use std::net::TcpStream;

use crate::passing::{Body, MemoryFile};

/// A body below this size is cheaper to copy than to keep apart.
const SMALL_BYTES: usize = 16 * 1024;
const IDLE_CAPACITY: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Outbox {
    front: Vec<u8>,
    /// An event that is sent between `front` and `back`.
    file: Option<MemoryFile>,
    /// A large body in its original buffer, and any bytes queued after that body or after `file`.
    back: Vec<u8>,
    sent: usize,
}

impl Outbox {
    /// The bytes queued, including those already sent until the whole queue is.
    pub fn len(&self) -> usize {
        self.front.len() + self.file_len() + self.back.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn file_len(&self) -> usize {
        self.file.as_ref().map_or(0, |file| file.len)
    }

    fn has_only_front(&self) -> bool {
        self.file.is_none() && self.back.is_empty()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.has_only_front() {
            self.front.extend_from_slice(bytes);
        } else {
            self.back.extend_from_slice(bytes);
        }
    }

    /// Queues a body. A file is refused if the client has yet to read an earlier large body.
    pub fn push_body(&mut self, body: Body) -> io::Result<()> {
        match (body, self.has_only_front()) {
            (Body::Bytes(bytes), true) if bytes.len() >= SMALL_BYTES => self.back = bytes,
            (Body::Bytes(bytes), _) => self.push(&bytes),
            (Body::File(memfd), true) => self.file = Some(memfd),
            (Body::File(_), false) => return Err(io::ErrorKind::StorageFull.into()),
        }
        Ok(())
    }

    /// Writes until nothing is left, or `stream` fails or would block.
    pub fn send(&mut self, mut stream: &TcpStream) -> io::Result<()> {
        while self.sent < self.len() {
            let front = self.front.get(self.sent..).unwrap_or_default();
            let past_front = self.sent.saturating_sub(self.front.len());
            let back = &self.back[past_front.saturating_sub(self.file_len())..];
            self.sent += match (self.file.as_ref().filter(|it| past_front < it.len), front) {
                (Some(memfd), []) => {
                    let (mut offset, left) = (past_front as u64, memfd.len - past_front);
                    rustix::fs::sendfile(stream, &memfd.file, Some(&mut offset), left)?
                }
                (None, _) if !back.is_empty() => {
                    stream.write_vectored(&[front, back].map(IoSlice::new))?
                }
                _ => stream.write(front)?,
            };
        }
        self.clear();
        Ok(())
    }

    pub fn clear(&mut self) {
        self.front.clear();
        self.front.shrink_to(IDLE_CAPACITY);
        (self.file, self.back, self.sent) = (None, Vec::new(), 0);
    }
}
