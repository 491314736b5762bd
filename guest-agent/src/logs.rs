//! The function's output, on its way to the host.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fcfaas_protocol::GuestMessage;
use rustix::fs::{Mode, OFlags, fchmod, fcntl_setfl};

use crate::channel::Channel;
use crate::error::{Result, Step};

/// The most bytes that one request, or init, may log.
const BUDGET_BYTES: usize = 1024 * 1024;
const TRUNCATED: &[u8] = b"\n[fcfaas] output over 1 MiB in one request is dropped\n";
const READ_BYTES: usize = 64 * 1024;
/// Enough to empty the largest pipe that an unprivileged process can ask for, even
/// in packet mode, where a read returns one of its 256 pages.
const READS_PER_TURN: usize = 256;

/// The pipe behind the function's standard output and error.
pub(crate) struct Logs {
    reader: PipeReader,
    /// Held so that the pipe never reads as hung up, whatever the function closes.
    writer: OwnedFd,
    buffer: Box<[u8]>,
    /// The bytes that may still be logged, or `None` once output is being dropped.
    budget: Option<usize>,
}

impl Logs {
    pub fn new() -> Result<Self> {
        let (reader, writer) = io::pipe().step("create the log pipe")?;
        fcntl_setfl(&reader, OFlags::NONBLOCK).step("set up the log pipe")?;
        // The function may open `/dev/stdout`, but only to write.
        fchmod(&writer, Mode::from_bits_truncate(0o622)).step("set up the log pipe")?;
        Ok(Self {
            reader,
            writer: writer.into(),
            buffer: vec![0; READ_BYTES].into(),
            budget: Some(BUDGET_BYTES),
        })
    }

    /// A descriptor for the function to write to.
    pub fn writer(&self) -> Result<OwnedFd> {
        self.writer.try_clone().step("share the log pipe")
    }

    /// Drops all output until the budget is renewed.
    pub fn mute(&mut self) {
        self.budget = None;
    }

    pub fn renew_budget(&mut self) {
        self.budget = Some(BUDGET_BYTES);
    }

    /// Forwards all that was written so far, and returns even if more keeps coming.
    pub fn forward(&mut self, channel: &mut Channel) -> Result<()> {
        self.forward_as(&GuestMessage::Log, channel)
    }

    pub fn forward_as(&mut self, message: &GuestMessage, channel: &mut Channel) -> Result<()> {
        for _ in 0..READS_PER_TURN {
            let count = match self.reader.read(&mut self.buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                read => read.step("read the function's output")?,
            };
            if let Some(budget) = self.budget {
                channel.send(message, &self.buffer[..count.min(budget)])?;
                self.budget = budget.checked_sub(count);
                if self.budget.is_none() {
                    channel.send(message, TRUNCATED)?;
                }
            }
        }
        Ok(())
    }
}

impl AsFd for Logs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
