//! The firewall, resolver and log that one function's flows share.

use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::DuplexStream;

use crate::resolver::Resolver;
use crate::{Firewall, lock};

const REPORTS_PER_PERIOD: usize = 10;
const REPORT_PERIOD: Duration = Duration::from_secs(10);

/// The daemon's services to a gateway, for one function. Neither method may block.
pub trait Hooks: Send + Sync + 'static {
    /// Takes a connection to the gateway's API port. Spawn a task, and return.
    fn serve_api(&self, stream: DuplexStream);

    /// Takes a line for the function's log, such as
    /// `tcp 10.0.0.1:22: not on the function's allow-list`. At most ten come in ten seconds,
    /// all different.
    fn refused(&self, what: &str);
}

pub(crate) struct Function {
    pub(crate) firewall: Arc<Firewall>,
    pub(crate) hooks: Arc<dyn Hooks>,
    pub(crate) resolver: Resolver,
    /// When the current reporting period began, and the lines reported in it.
    reported: Mutex<(Instant, Vec<String>)>,
}

impl Function {
    pub(crate) fn new(firewall: Arc<Firewall>, hooks: Arc<dyn Hooks>) -> Arc<Self> {
        Arc::new(Self {
            resolver: Resolver::new(firewall.lookups.clone()),
            firewall,
            hooks,
            reported: Mutex::new((Instant::now(), Vec::new())),
        })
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
