//! An execution's events, as its guest reports them.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use fcfaas_model::{Result, ensure};
use fcfaas_workflow::Event;
use fcfaas_workflow::history::{MAX_BYTES, MAX_EVENTS};
use parking_lot::Mutex;

/// The events stay encoded, since most are never read.
#[derive(Clone, Default)]
pub struct History {
    encoded: Arc<Mutex<Vec<u8>>>,
    began: Arc<OnceLock<SystemTime>>,
}

impl History {
    pub(super) fn begin(&self) -> SystemTime {
        *self.began.get_or_init(SystemTime::now)
    }

    /// When the execution reached its instance. The events' times count from then.
    pub fn began(&self) -> Option<SystemTime> {
        self.began.get().copied()
    }

    pub fn add(&self, encoded: &[u8]) -> Result<()> {
        let mut all = self.encoded.lock();
        // The interpreter does not count the encoding's own bytes.
        ensure!(
            all.len() + encoded.len() <= 2 * MAX_BYTES,
            "the guest sent too long a history"
        );
        all.extend_from_slice(encoded);
        Ok(())
    }

    /// Decodes the events, as far as the first that is malformed.
    pub fn events(&self) -> Vec<Event> {
        let all = self.encoded.lock().clone();
        let mut rest = &all[..];
        let next = || {
            let event;
            (event, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(event)
        };
        std::iter::from_fn(next).take(MAX_EVENTS).collect()
    }
}
