//! The one place where the agent sleeps.

use std::fs::File;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::channel::Channel;
use crate::error::{Result, Step};
use crate::sys;

/// Sleeps on the host, the agent's children and whatever else the caller names.
pub(crate) struct Waiter {
    pub channel: Channel,
    child_signals: File,
}

/// The events that ended a sleep.
pub(crate) struct Wakeup {
    /// Whether a child or a traced task changed state.
    pub children: bool,
    /// For each of the caller's descriptors, whether it is ready.
    pub ready: Vec<bool>,
}

impl Waiter {
    pub fn new(channel: Channel) -> Result<Self> {
        Ok(Self {
            channel,
            child_signals: sys::watch_children().step("watch children")?,
        })
    }

    /// Sleeps until something happens or `deadline` passes. It also reads and flushes the channel.
    pub fn wait<'fd>(
        &mut self,
        others: impl Iterator<Item = PollFd<'fd>>,
        deadline: Option<Instant>,
    ) -> Result<Wakeup> {
        let now = Instant::now();
        let due = self.channel.send_due(now)?;
        let wake_at = deadline.into_iter().chain(due).min();
        let timeout = wake_at.and_then(|at| at.saturating_duration_since(now).try_into().ok());

        let mut watched = Vec::with_capacity(8);
        for other in others {
            watched.push(other);
        }
        watched.push(PollFd::new(&self.channel, PollFlags::IN));
        watched.push(PollFd::new(&self.child_signals, PollFlags::IN));
        match poll(&mut watched, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno).step("wait for events"),
        }
        let mut ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();

        let children = ready.pop() == Some(true);
        if children {
            let mut signal = [0; size_of::<libc::signalfd_siginfo>()];
            match rustix::io::read(&self.child_signals, &mut signal) {
                Ok(_) | Err(Errno::AGAIN) => {}
                Err(errno) => return Err(errno).step("read SIGCHLD"),
            }
        }
        if ready.pop() == Some(true) {
            self.channel.fill()?;
        }
        Ok(Wakeup { children, ready })
    }
}
