//! Having a launcher open the warm-up's keep-alive connections before a request needs them.

use std::time::{Duration, Instant};

use super::program::Program;
use crate::error::Result;
use crate::runtime_api::Chore;
use crate::waiter::Waiter;

/// The instance takes no request meanwhile.
const TIME: Duration = Duration::from_secs(1);
/// How long a server that has not answered in time is left to the requests themselves.
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Preconnect {
    is_open: bool,
    paused_until: Option<Instant>,
}

impl Preconnect {
    /// Returns false if the launcher did not finish, and so must be rewound.
    pub fn run(&mut self, program: &mut Program, waiter: &mut Waiter) -> Result<bool> {
        let is_paused = self.paused_until.is_some_and(|at| Instant::now() < at);
        if is_paused || !program.api.launcher_state().wants_preconnect {
            return Ok(true);
        }
        self.is_open = program.do_chore(Chore::Preconnect, TIME, waiter)?.is_ok();
        self.paused_until = (!self.is_open).then(|| Instant::now() + PAUSE);
        Ok(self.is_open)
    }

    /// Whether the program holds connections that no request has had.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Call it when a request or a rewind takes the connections.
    pub fn forget(&mut self) {
        self.is_open = false;
    }
}
