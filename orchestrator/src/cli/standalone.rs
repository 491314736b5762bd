//! Boots guests for a single command, without a daemon.

use anyhow::{Result, bail};
use fcfaas_engine::answer::Origin;
use fcfaas_engine::launcher::{Booted, Launcher, new_instance_id};
use fcfaas_engine::logs::FunctionLog;
use fcfaas_engine::network::HostNetwork;
use fcfaas_engine::program::Program;
use fcfaas_model::catalog::{DEFAULT_TENANT, Settings, VersionId};
use fcfaas_rootfs::Progress;
use fcfaas_vmm::backend::{self, BackendKind};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::output;
use super::signals::Signals;
use fcfaas_config::Config;

/// Fields are dropped in order: guests must end before their cgroups and folder are removed.
pub struct Standalone {
    runtime: Runtime,
    signals: Signals,
    pub launcher: Launcher,
    _state: TempDir,
}

/// Boots a guest for a function of the default tenant.
pub async fn boot(
    launcher: &Launcher,
    settings: &Settings,
    program: &Program,
    log: FunctionLog,
) -> Result<(Booted, Origin)> {
    let network = launcher.network.of_function(DEFAULT_TENANT, settings, log);
    let origin = Origin::of_boot(new_instance_id(), VersionId::Latest);
    let booted = launcher.boot(&origin.instance, program, &network).await?;
    Ok((booted, origin))
}

impl Standalone {
    pub fn start(config: &Config, progress: &dyn Progress) -> Result<Self> {
        let (kind, why) = backend::choose(config.backend)?;
        why.inspect(|why| output::remark(why));
        Self::start_on(kind, config, progress)
    }

    /// Starts with the backend `kind`, without checking that this host can run it.
    pub fn start_on(kind: BackendKind, config: &Config, progress: &dyn Progress) -> Result<Self> {
        // Catch signals before there is anything to clean up. `claim_host` allows no other threads.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let signals = runtime.block_on(async { Signals::listen() })?;
        let state = tempfile::Builder::new().prefix("fcfaas-").tempdir()?;
        let host = config.claim_host(state.path())?;
        let (network, _) = HostNetwork::new(config.network_rules(None))?;
        let launcher = config.launcher(kind, host, network, None, progress)?;
        Ok(Self {
            runtime,
            signals,
            launcher,
            _state: state,
        })
    }

    /// Runs `work`, unless a signal comes first.
    pub fn run<T>(&mut self, work: impl AsyncFnOnce(&Launcher) -> Result<T>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                outcome = work(&self.launcher) => outcome,
                () = self.signals.next() => bail!("interrupted"),
            }
        })
    }
}
