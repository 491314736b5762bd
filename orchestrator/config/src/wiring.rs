//! Gives each lower layer its part of the configuration.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use fcfaas_control::Options;
use fcfaas_control::cluster::BucketTiming;
use fcfaas_control::executions::ExecutionLimits;
use fcfaas_engine::launcher::Launcher;
use fcfaas_engine::network::{HostNetwork, NetworkRules};
use fcfaas_engine::scheduler::PoolLimits;
use fcfaas_fake::{FakeBackend, FakeImages};
use fcfaas_model::catalog::{EVERY_TENANT, check_name_of};
use fcfaas_model::principal::Tenancy;
use fcfaas_rootfs::Progress;
use fcfaas_vmm::backend::{self, BackendKind, BackendOptions};
use fcfaas_vmm::host::Host;

use super::Config;

impl Config {
    /// Call with `state_dir` locked, and before any thread starts.
    pub fn claim_host(&self, state_dir: &Path) -> Result<Arc<Host>> {
        Ok(Arc::new(Host::claim(state_dir, self.hang, self.first_uid)?))
    }

    pub fn network_rules(&self, tenancy: Option<Arc<dyn Tenancy>>) -> NetworkRules {
        NetworkRules {
            denied: self.denied_networks.clone(),
            api_port: self.listen.port(),
            host_ports: self.host_ports.clone(),
            private_networks: self.private_networks.clone(),
            tenancy,
            roles: self.roles.clone(),
        }
    }

    /// Builds the kernel and the initramfs if they are missing. This call blocks.
    pub fn launcher(
        &self,
        kind: BackendKind,
        host: Arc<Host>,
        network: HostNetwork,
        tenancy: Option<Arc<dyn Tenancy>>,
        progress: &dyn Progress,
    ) -> Result<Launcher> {
        if self.is_fake {
            let backend = Arc::new(FakeBackend(Arc::default()));
            return Ok(Launcher::new(
                backend,
                host,
                network,
                Box::new(FakeImages),
                None,
            ));
        }
        let assets = self.assets()?;
        // Pin the assets, so that a later `setup` cannot pair a new root image with this kernel.
        let choice = assets.choice()?;
        let assets = assets.trying(Some(choice));
        let options = BackendOptions {
            firecracker: &self.firecracker,
            spare_vmms: self.spare_vmms,
            guest_kernel_args: &self.guest_kernel_args,
            untrusted: tenancy.filter(|_| !self.trust_tenants),
        };
        let backend = backend::create(kind, &options, &host, &assets, progress)?;
        Ok(Launcher::new(
            backend,
            host,
            network,
            Box::new(assets),
            self.baselines,
        ))
    }

    pub fn control_options(&self) -> Result<Options> {
        let bytes = |mib: NonZeroU32| u64::from(mib.get()) << 20;
        let tenants = self.quotas.keys().chain(self.private_networks.keys());
        for tenant in tenants.filter(|&it| it != EVERY_TENANT) {
            check_name_of("tenant", tenant)
                .context("[quotas] or [private_networks] names no possible tenant")?;
        }
        let pools = PoolLimits {
            max_instances: self.max_instances.get(),
            max_queue: self.max_queue,
        };
        Ok(Options {
            quotas: self.quotas.clone(),
            state_dir: self.state_dir()?,
            policy: self.policy()?,
            pools,
            executions: ExecutionLimits {
                max_running: pools.max_events(),
                backlog_bytes: bytes(self.execution_backlog_mib),
                retention: self.execution_retention,
                retention_bytes: bytes(self.execution_retention_mib),
                drain: self.drain,
            },
            event_backlog_bytes: bytes(self.event_backlog_mib),
            event_retry: self.event_retry,
            logs_requests: self.log_requests,
            log_file_bytes: u64::from(self.log_file_mib) << 20,
            bucket: self.s3.as_ref().map(|s3| BucketTiming {
                poll: s3.poll,
                epoch: s3.collect,
                lease: s3.lease,
            }),
        })
    }
}
