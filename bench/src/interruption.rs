//! Ctrl-C as an error, so that daemons end and their folders go.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

static HAS_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From here on a signal only fails [`check`]. A Ctrl-C after that ends the process.
pub(crate) fn catch() -> Result<()> {
    // Under `nohup` no stream is a terminal, and a hang-up must stay ignored.
    let hang_up = std::io::stderr().is_terminal().then_some(SIGHUP);
    // Not for the others, which `timeout` and a closing terminal send twice.
    flag::register_conditional_default(SIGINT, HAS_COME.clone())?;
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        flag::register(signal, HAS_COME.clone())?;
    }
    Ok(())
}

pub(crate) fn check() -> Result<()> {
    ensure!(!HAS_COME.load(Relaxed), "interrupted");
    Ok(())
}
