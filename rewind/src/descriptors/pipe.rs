//! The bytes that wait in a pipe.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use rustix::event::PollFlags;

use super::{path_of, readiness, take_queued};

pub(super) struct Backlog {
    bytes: Vec<u8>,
    /// Kept open to save time, unless it would be the pipe's only writer.
    inlet: Option<File>,
}

impl Backlog {
    /// `outlet` is the reading end.
    pub fn capture(outlet: &OwnedFd) -> io::Result<Self> {
        let mut backlog = Self {
            bytes: take_queued(outlet)?,
            inlet: None,
        };
        backlog.restore(outlet)?;
        if !backlog.is_empty() && !readiness(outlet)?.contains(PollFlags::HUP) {
            backlog.inlet = Some(open_inlet(outlet)?);
        }
        Ok(backlog)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn restore(&self, outlet: &OwnedFd) -> io::Result<()> {
        take_queued(outlet)?;
        match self.inlet.as_ref() {
            Some(mut inlet) => inlet.write_all(&self.bytes),
            None if self.is_empty() => Ok(()),
            None => open_inlet(outlet)?.write_all(&self.bytes),
        }
    }
}

fn open_inlet(outlet: &OwnedFd) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    options.open(path_of(outlet))
}
