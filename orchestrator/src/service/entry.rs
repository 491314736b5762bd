//! A function as the daemon has it at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::catalog::{FunctionRecord, VersionId};
use crate::logs::FunctionLog;
use crate::refusal::Throttled;
use crate::scheduler::Pool;

/// It never changes: a change makes another.
#[derive(Clone)]
pub struct Entry {
    pub record: FunctionRecord,
    /// One for each active version.
    pub pools: BTreeMap<VersionId, Arc<Pool>>,
    pub log: FunctionLog,
    pub(super) in_flight: Arc<AtomicU32>,
}

/// A request's place within its function's reserved concurrency.
#[derive(Debug)]
pub struct Permit(Arc<AtomicU32>);

impl Entry {
    pub(super) fn requests_in_flight(&self) -> usize {
        self.in_flight.load(Relaxed) as usize
    }

    /// Requests are counted even with no limit, since one may be set while they run.
    pub(super) fn admit(&self) -> Result<Permit, Throttled> {
        let limit = self.record.reserved_concurrency.unwrap_or(u32::MAX);
        let within_limit = |count| (count < limit).then(|| count + 1);
        match self.in_flight.fetch_update(Relaxed, Relaxed, within_limit) {
            Ok(_) => Ok(Permit(self.in_flight.clone())),
            Err(_) => Err(Throttled::AtReservedConcurrency),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
