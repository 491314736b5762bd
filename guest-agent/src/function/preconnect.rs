//! Has a launcher open the warm-up's keep-alive connections before a request needs them.

use std::time::{Duration, Instant};

use super::program::Program;
use crate::error::Result;
use crate::runtime_api::Chore;
use crate::waiter::Waiter;

/// The time limit on connecting, during which the instance takes no request.
const TIME: Duration = Duration::from_secs(1);
/// After a time-out, how long requests are left to open their own connections.
const PAUSE: Duration = Duration::from_secs(60);

/// The age at which an idle connection is closed, as a NAT or a server may drop it silently.
const MAX_AGE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Preconnect {
    opened: Option<Instant>,
    paused_until: Option<Instant>,
}

impl Preconnect {
    pub fn is_wanted(&self, program: &Program) -> bool {
        let is_paused = self.paused_until.is_some_and(|at| Instant::now() < at);
        !is_paused && program.api.launcher_state().wants_preconnect
    }

    /// Returns false if the launcher did not finish, and so must be rewound.
    pub fn run(&mut self, program: &mut Program, waiter: &mut Waiter) -> Result<bool> {
        let is_done = program.do_chore(Chore::Preconnect, TIME, waiter)?.is_ok();
        self.opened = is_done.then(Instant::now);
        self.paused_until = (!is_done).then(|| Instant::now() + PAUSE);
        Ok(is_done)
    }

    /// Whether the program holds connections that no request has used yet.
    pub fn is_open(&self) -> bool {
        self.opened.is_some()
    }

    /// Whether the connections opened ahead are too old to give to a request.
    pub fn is_stale(&self) -> bool {
        self.opened.is_some_and(|at| at.elapsed() > MAX_AGE)
    }

    /// Call it when a request or a rewind takes the connections.
    pub fn forget(&mut self) {
        self.opened = None;
    }
}
