//! Keeps a guest's network, credentials and clock up to date as the guest stops and resumes.

use std::time::{Duration, SystemTime};

use fcfaas_model::Result;
use fcfaas_network::Gateway;
use fcfaas_protocol::HostMessage;
use tokio::time::Instant;

use super::Guest;
use crate::network::InstanceNetwork;

/// How often a guest's clock is set, since it drifts and misses corrections to the host's clock.
const CLOCK_PERIOD: Duration = Duration::from_secs(10);

impl Guest {
    /// Only for a running guest. A frame sent earlier would land in the virtio rings as the
    /// snapshot's original VM left them.
    pub fn attach_network(&mut self, network: InstanceNetwork) -> Result<()> {
        network.calls.come_from(0, self.clock.lineage.clone());
        self.network = Some(network);
        self.connect()
    }

    pub fn detach_network(&mut self) -> Option<InstanceNetwork> {
        self.network.take()
    }

    pub fn gateway(&self) -> Option<&Gateway> {
        self.network.as_ref()?.gateway.as_ref()
    }

    pub(super) fn connect(&mut self) -> Result<()> {
        if let Some(gateway) = self.gateway() {
            gateway.attach(self.machine.link());
        }
        self.renew_credentials()
    }

    /// Processes the frames that the guest has sent, and sends it no more.
    pub async fn disconnect(&mut self) {
        if let Some(gateway) = self.gateway() {
            gateway.detach().await;
        }
        self.network
            .iter_mut()
            .for_each(InstanceNetwork::forget_credentials);
    }

    /// Refreshes the call depth, the clock and the credentials before a request.
    pub(super) fn update_network(&mut self, depth: u32) -> Result<()> {
        self.network
            .iter()
            .for_each(|network| network.calls.come_from(depth, self.clock.lineage.clone()));
        if self.clock_set.elapsed() >= CLOCK_PERIOD {
            self.clock_set = Instant::now();
            self.channel.queue(&HostMessage::Clock(SystemTime::now()))?;
        }
        self.renew_credentials()
    }

    fn renew_credentials(&mut self) -> Result<()> {
        let Some(network) = &mut self.network else {
            return Ok(());
        };
        let mut messages = network.new_credentials();
        messages.try_for_each(|message| self.channel.queue(&message))
    }
}
