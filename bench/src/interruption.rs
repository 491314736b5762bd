//! Turns Ctrl-C into an error, so that daemons are stopped and their folders removed.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Installs handlers, after which a signal only makes [`check`] fail. A second Ctrl-C ends the
/// process.
pub(crate) fn catch() -> Result<()> {
    // Under `nohup` no stream is a terminal, and a hang-up must stay ignored.
    let hang_up = std::io::stderr().is_terminal().then_some(SIGHUP);
    // Only a second SIGINT is fatal: `timeout` and a closing terminal send their signals twice.
    flag::register_conditional_default(SIGINT, IS_INTERRUPTED.clone())?;
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        flag::register(signal, IS_INTERRUPTED.clone())?;
    }
    Ok(())
}

pub(crate) fn check() -> Result<()> {
    ensure!(!IS_INTERRUPTED.load(Relaxed), "interrupted");
    Ok(())
}
