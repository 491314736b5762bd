//! The bytes that wait in a pipe.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use rustix::event::PollFlags;

use super::{path_of, readiness, take_queued};

pub(super) struct Backlog {
    bytes: Vec<u8>,
    /// A writing end, kept open to save time, unless it would be the pipe's only writer.
    writer: Option<File>,
}

impl Backlog {
    pub fn capture(reader: &OwnedFd) -> io::Result<Self> {
        let mut backlog = Self {
            bytes: take_queued(reader)?,
            writer: None,
        };
        backlog.restore(reader)?;
        if !backlog.is_empty() && !readiness(reader)?.contains(PollFlags::HUP) {
            backlog.writer = Some(open_writer(reader)?);
        }
        Ok(backlog)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn restore(&self, reader: &OwnedFd) -> io::Result<()> {
        take_queued(reader)?;
        match self.writer.as_ref() {
            Some(mut writer) => writer.write_all(&self.bytes),
            None if self.is_empty() => Ok(()),
            None => open_writer(reader)?.write_all(&self.bytes),
        }
    }
}

fn open_writer(reader: &OwnedFd) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    options.open(path_of(reader))
}
