//! The conditions that end a wait for a function with a failure.

use std::time::{Duration, Instant};

use fcfaas_protocol::FunctionSpec;

use crate::channel::Channel;
use crate::error::Result;

/// While a callee waits for memory, its caller's time left stands still. Ask no more often than
/// this.
const ASKING_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Limit {
    pub started: Instant,
    pub length: Duration,
    /// When the limit passes, unless the host extends it.
    pub due: Instant,
    /// Whether the host's `Cancel` ends the wait too.
    pub is_cancellable: bool,
    /// Whether time spent waiting for the host's memory extends the limit.
    is_extensible: bool,
}

impl Limit {
    /// A limit that is expected to pass, and that nothing extends.
    pub fn brief(length: Duration) -> Self {
        Self {
            is_extensible: false,
            ..Self::uncancellable(length)
        }
    }

    pub fn uncancellable(length: Duration) -> Self {
        Self::since(Instant::now(), length)
    }

    pub fn of_request(spec: &FunctionSpec, started: Instant) -> Self {
        Self {
            is_cancellable: true,
            ..Self::since(started, spec.timeout)
        }
    }

    fn since(started: Instant, length: Duration) -> Self {
        Self {
            due: started + length,
            is_cancellable: false,
            is_extensible: true,
            started,
            length,
        }
    }

    pub fn has_passed(&mut self, channel: &mut Channel) -> Result<bool> {
        // Read before asking, so that the answer covers every pause up to this moment.
        let now = Instant::now();
        if now >= self.due && self.is_extensible {
            let extended = self.started + self.length + channel.time_waited()?;
            if extended > now {
                self.due = extended.max(now + ASKING_PERIOD);
            }
        }
        Ok(now >= self.due)
    }
}
