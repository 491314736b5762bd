//! VMMs that are jailed ahead of need, for whichever function starts next. None is used twice.
//!
//! Without one, the jail and Firecracker's own start are half of the host's time for a clone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::vm::Vm;

/// So that a refill does not slow the start that made the gap.
const REFILL_DELAY: Duration = Duration::from_millis(50);

pub struct Spares {
    wanted: usize,
    ready: Mutex<Vec<Vm>>,
    is_refilling: AtomicBool,
}

impl Spares {
    pub fn new(wanted: usize) -> Arc<Self> {
        Arc::new(Self {
            wanted,
            ready: Mutex::default(),
            is_refilling: AtomicBool::new(false),
        })
    }

    pub fn take(&self) -> Option<Vm> {
        std::iter::from_fn(|| self.ready.lock().pop()).find(|vm| !vm.child.has_exited())
    }

    /// In the background, and one at a time.
    pub fn refill<F>(self: &Arc<Self>, start: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<Vm>> + Send,
    {
        if self.is_full() || self.is_refilling.swap(true, SeqCst) {
            return;
        }
        let this = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(REFILL_DELAY).await;
            while !this.is_full() {
                match start().await {
                    Ok(vm) => this.ready.lock().push(vm),
                    // The start that finds none gets the error too.
                    Err(error) => {
                        tracing::warn!("cannot start a spare VMM: {error:#}");
                        break;
                    }
                }
            }
            this.is_refilling.store(false, SeqCst);
        });
    }

    fn is_full(&self) -> bool {
        self.ready.lock().len() >= self.wanted
    }
}
