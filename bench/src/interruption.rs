//! Ctrl-C as an error, so that daemons end and their folders go.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static HAS_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From here on the first signal only fails [`check`]. A second ends the process.
pub(crate) fn catch() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, HAS_COME.clone())?;
        flag::register(signal, HAS_COME.clone())?;
    }
    Ok(())
}

pub(crate) fn check() -> Result<()> {
    ensure!(!HAS_COME.load(Relaxed), "interrupted");
    Ok(())
}
