//! Guests without a daemon, each booted for the occasion.

use std::sync::Arc;

use anyhow::{Result, bail};
use fcfaas_rootfs::Progress;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::output;
use super::signals::Signals;
use crate::backend::{self, BackendKind};
use crate::config::Config;
use crate::host::Host;
use crate::launcher::Launcher;
use crate::uplink::Uplink;

/// The order of its fields is that of their ends: a guest, then its cgroup, then its folder.
pub struct Solo {
    runtime: Runtime,
    signals: Signals,
    pub launcher: Launcher,
    _state: TempDir,
}

impl Solo {
    pub fn start(config: &Config, progress: &dyn Progress) -> Result<Self> {
        let (kind, why) = backend::choose(config.backend)?;
        why.inspect(|why| output::remark(why));
        Self::start_on(kind, config, progress)
    }

    /// The same, without asking whether this host can run that backend.
    pub fn start_on(kind: BackendKind, config: &Config, progress: &dyn Progress) -> Result<Self> {
        // From here on there is something to clear up. This runtime starts no thread.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let signals = runtime.block_on(async { Signals::listen() })?;
        let state = tempfile::Builder::new().prefix("fcfaas-").tempdir()?;
        let host = Arc::new(Host::claim(state.path(), config)?);
        let (uplink, _) = Uplink::new(config, false)?;
        let launcher = Launcher::new(kind, config, host, uplink, progress)?;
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
