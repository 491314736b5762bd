//! Bounds the queries and connections that one instance has at the name server.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const PER_INSTANCE: usize = 128;
/// A fan-out's sandboxes all ask at once, each for `A` and `AAAA`, and a lost query costs seconds.
const MORE_PER_STATION: usize = 4;

pub(crate) struct Clients(Arc<Semaphore>);

impl Default for Clients {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PER_INSTANCE)))
    }
}

impl Clients {
    pub(crate) fn grow_for_station(&self) {
        self.0.add_permits(MORE_PER_STATION);
    }

    /// A place for one query over UDP, or one connection.
    pub(super) fn admit(&self) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_owned().ok()
    }
}
