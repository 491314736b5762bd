//! Proves that a `sendmsg` passes no descriptor.
//!
//! Its header is in memory that another thread can change after the tracer has looked. So the
//! call is given a copy of the header, in a page that the process cannot write.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;

use syscalls::Sysno;

use crate::Pid;
use crate::ranges::Span;
use crate::sys::memory::write_vectored;
use crate::sys::ptrace::Registers;

const HEADER_BYTES: usize = size_of::<libc::msghdr>();
const CONTROL_LENGTH: Span = 40..48;

/// The read-only area of the process that holds the copies of headers.
pub(crate) struct HeaderCopies {
    memory: File,
    span: Span,
    /// Whether any copy has been written since the last [`Self::wipe`].
    is_used: bool,
}

/// A call that is under way with a copy of its header.
#[derive(Debug, Clone, Copy)]
pub(super) struct PlainMessage {
    pub copy: usize,
    number: u64,
    header: u64,
    rdx: u64,
}

impl HeaderCopies {
    pub fn new(memory: File, span: Span) -> Self {
        Self {
            memory,
            span,
            is_used: false,
        }
    }

    /// Turns a `sendmsg` or a `sendmmsg` into a `sendmsg` of a copy, unless it has control data.
    /// `sendmmsg` then sends only its first message, as it always may.
    pub(super) fn redirect(
        &mut self,
        call: &mut Registers,
        is_taken: impl Fn(usize) -> bool,
    ) -> Option<PlainMessage> {
        let is_several = call.orig_rax == Sysno::sendmmsg as u64;
        let mut header = [0; HEADER_BYTES];
        self.memory.read_exact_at(&mut header, call.rsi).ok()?;
        if header[CONTROL_LENGTH] != [0; 8] || (is_several && call.rdx & 0xffff_ffff == 0) {
            return None;
        }
        let mut places = (self.span.start..=self.span.end - HEADER_BYTES).step_by(HEADER_BYTES);
        let copy = places.find(|&place| !is_taken(place))?;
        self.is_used = true;
        self.memory.write_all_at(&header, copy as u64).ok()?;
        let message = PlainMessage {
            copy,
            number: call.orig_rax,
            header: call.rsi,
            rdx: call.rdx,
        };
        let flags = if is_several { call.r10 } else { call.rdx };
        (call.orig_rax, call.rsi, call.rdx) = (Sysno::sendmsg as u64, copy as u64, flags);
        Some(message)
    }

    /// Zeroes the copies. They describe the last request, so the next must not find them.
    pub fn wipe(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.is_used) {
            true => (self.memory).write_all_at(&vec![0; self.span.len()], self.span.start as u64),
            false => Ok(()),
        }
    }
}

impl PlainMessage {
    /// Makes the call that has just ended look like the one that was asked for.
    pub fn conclude(self, pid: Pid, call: &mut Registers) {
        (call.orig_rax, call.rsi, call.rdx) = (self.number, self.header, self.rdx);
        if self.number == Sysno::sendmmsg as u64
            && let Ok(sent) = u32::try_from(call.rax)
            && let Ok(header) = usize::try_from(self.header)
        {
            let start = header.saturating_add(HEADER_BYTES);
            let place = start..start.saturating_add(4);
            let stored = write_vectored(pid, &[IoSlice::new(&sent.to_ne_bytes())], &[place]);
            call.rax = stored.map_or(i64::from(-libc::EFAULT).cast_unsigned(), |()| 1);
        }
    }
}
