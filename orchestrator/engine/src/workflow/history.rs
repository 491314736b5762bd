//! An execution's events, as its guest reports them.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use fcfaas_model::{Result, ensure};
use fcfaas_workflow::history::Limits;
use fcfaas_workflow::{Event, MachineType};
use parking_lot::Mutex;

/// More than a Standard execution's guest records between two steps.
const MAX_UNSAVED_BYTES: usize = 32 << 20;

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

    pub fn add(&self, encoded: &[u8], of_type: MachineType) -> Result<()> {
        let mut all = self.encoded.lock();
        // The interpreter does not count the encoding's own bytes.
        ensure!(
            all.len() + encoded.len() <= 2 * Limits::of(of_type).bytes.min(MAX_UNSAVED_BYTES),
            "the guest sent too long a history"
        );
        all.extend_from_slice(encoded);
        Ok(())
    }

    pub fn events(&self) -> Vec<Event> {
        let all = self.encoded.lock().clone();
        decode(&all, MachineType::Express)
    }

    /// Removes the events, for a step of a Standard execution.
    pub fn take_events(&self) -> Vec<Event> {
        let all = std::mem::take(&mut *self.encoded.lock());
        decode(&all, MachineType::Standard)
    }
}

/// Decodes events, as far as the first that is malformed.
fn decode(mut rest: &[u8], of_type: MachineType) -> Vec<Event> {
    let next = || {
        let event;
        (event, rest) = postcard::take_from_bytes(rest).ok()?;
        Some(event)
    };
    std::iter::from_fn(next)
        .take(Limits::of(of_type).events)
        .collect()
}
