//! The one place where the agent sleeps.

use std::os::fd::AsFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::channel::Channel;
use crate::error::{Result, Step};

/// Sleeps on the host, the agent's children and whatever else the caller names.
pub(crate) struct Waiter {
    pub channel: Channel,
    child_signals: SignalFd,
}

/// What ended a sleep.
pub(crate) struct Wakeup {
    /// A child or a traced task changed state.
    pub children: bool,
    /// For each of the caller's descriptors, whether it is ready.
    pub ready: Vec<bool>,
}

impl Waiter {
    pub fn new(channel: Channel) -> Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block().step("block SIGCHLD")?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        Ok(Self {
            channel,
            child_signals: SignalFd::with_flags(&signals, flags).step("watch children")?,
        })
    }

    /// Sleeps until something happens or `deadline` passes, and keeps the channel moving.
    pub fn wait<'fd>(
        &mut self,
        others: impl Iterator<Item = PollFd<'fd>>,
        deadline: Option<Instant>,
    ) -> Result<Wakeup> {
        let now = Instant::now();
        let due = self.channel.keep_moving(now)?;
        let wake_at = deadline.into_iter().chain(due).min();
        let timeout = wake_at.map(|at| at.saturating_duration_since(now).into());

        let mut watched = Vec::with_capacity(8);
        for other in others {
            watched.push(other);
        }
        watched.push(PollFd::new(self.channel.as_fd(), PollFlags::POLLIN));
        watched.push(PollFd::new(self.child_signals.as_fd(), PollFlags::POLLIN));
        match ppoll(&mut watched, timeout, None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno).step("wait for events"),
        }
        let mut ready: Vec<_> = watched.iter().map(|fd| fd.any() != Some(false)).collect();

        let children = ready.pop() == Some(true);
        if children {
            self.child_signals.read_signal().step("read SIGCHLD")?;
        }
        if ready.pop() == Some(true) {
            self.channel.fill()?;
        }
        Ok(Wakeup { children, ready })
    }
}
