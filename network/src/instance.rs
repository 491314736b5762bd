//! What all of one instance's flows share.

use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::DuplexStream;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::dns::Resolver;
use crate::port::Port;
use crate::{Firewall, lock};

const REPORTS_PER_PERIOD: usize = 10;
const REPORT_PERIOD: Duration = Duration::from_secs(10);

/// What a gateway needs from the daemon. Neither method may block.
pub trait Hooks: Send + Sync + 'static {
    /// Takes a connection to the gateway's API port. Spawn a task, and return.
    fn serve_api(&self, stream: DuplexStream);

    /// Takes a line for the function's log, such as
    /// `tcp 10.0.0.1:22: not on the function's allow-list`. At most ten come in ten seconds,
    /// all different.
    fn refused(&self, what: &str);
}

pub(crate) struct Instance {
    pub(crate) firewall: Arc<Firewall>,
    pub(crate) hooks: Arc<dyn Hooks>,
    pub(crate) port: Port,
    pub(crate) resolver: Resolver,
    pub(crate) runtime: Handle,
    closed: watch::Sender<bool>,
    /// When the period began, and its lines.
    reported: Mutex<(Instant, Vec<String>)>,
}

impl Instance {
    pub(crate) fn new(firewall: Arc<Firewall>, hooks: Arc<dyn Hooks>) -> Self {
        Self {
            resolver: Resolver::new(firewall.lookups.clone()),
            firewall,
            hooks,
            port: Port::default(),
            runtime: Handle::current(),
            closed: watch::Sender::new(false),
            reported: Mutex::new((Instant::now(), Vec::new())),
        }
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

    /// Asks the firewall, and reports a denial.
    pub(crate) async fn admits(&self, protocol: &str, to: SocketAddrV4) -> bool {
        let verdict = self.firewall.admit(to, &self.resolver).await;
        verdict
            .map_err(|why| self.report(format!("{protocol} {to}: {why}")))
            .is_ok()
    }

    pub(crate) fn report(&self, refusal: String) {
        {
            let (since, lines) = &mut *lock(&self.reported);
            if since.elapsed() >= REPORT_PERIOD {
                *since = Instant::now();
                lines.clear();
            }
            if lines.len() >= REPORTS_PER_PERIOD || lines.contains(&refusal) {
                return;
            }
            lines.push(refusal.clone());
        }
        self.hooks.refused(&refusal);
    }
}
