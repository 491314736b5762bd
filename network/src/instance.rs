//! What all of one instance's flows share.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::dns;
use crate::port::Port;

pub(crate) struct Instance {
    pub(crate) port: Arc<Port>,
    pub(crate) dns_clients: dns::Clients,
    pub(crate) runtime: Handle,
    closed: watch::Sender<bool>,
}

impl Instance {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            port: Arc::default(),
            dns_clients: dns::Clients::default(),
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
