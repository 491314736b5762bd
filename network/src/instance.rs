//! The state that all of one instance's flows share.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use crate::port::Port;

const MAX_DNS_CLIENTS: usize = 128;
/// A fan-out's sandboxes all ask at once, each for `A` and `AAAA`, and a lost query costs seconds.
pub(crate) const DNS_CLIENTS_PER_STATION: usize = 4;

pub(crate) struct Instance {
    pub(crate) port: Arc<Port>,
    /// One permit for each DNS query over UDP, and for each DNS connection.
    pub(crate) dns_clients: Arc<Semaphore>,
    pub(crate) runtime: Handle,
    closed: watch::Sender<bool>,
}

impl Instance {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            port: Arc::default(),
            dns_clients: Arc::new(Semaphore::new(MAX_DNS_CLIENTS)),
            runtime: Handle::current(),
            closed: watch::Sender::new(false),
        })
    }

    /// Runs a task until it ends, or until [`Self::close`].
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut closed = self.closed.subscribe();
        self.runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = closed.wait_for(|closed| *closed) => {}
                () = task => {}
            }
        });
    }

    pub(crate) fn close(&self) {
        self.port.unplug();
        self.closed.send_replace(true);
    }
}
