//! What a session knows of other members' leases, and what it has taken over from them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use crate::Table;
use crate::work_log::FencedLog;

/// Each member's lease, if it has one, with the time since which it has had that ETag.
pub(crate) type Sightings = HashMap<String, (Option<String>, Instant)>;

/// The outcome of a takeover.
#[derive(Debug, Default)]
pub struct Inherited {
    /// The table and key of each record that this host must now run.
    pub records: Vec<(Table, String)>,
    /// How many batches were missing or damaged.
    pub lost_batches: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Inheritance {
    /// With the time of the last listing. `None` while the leases cannot be listed.
    pub sightings: Mutex<Option<(Sightings, Instant)>>,
    /// Whether the last attempt to inherit succeeded.
    pub has_succeeded: AtomicBool,
    /// The logs that have been copied, by their owners' ids.
    pub copied: Mutex<Vec<(String, FencedLog)>>,
    /// What has been copied, and the caller has not been told of.
    pub unreported: Mutex<Inherited>,
}
