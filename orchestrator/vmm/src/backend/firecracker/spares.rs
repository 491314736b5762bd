//! VMMs that are jailed ahead of need, for whichever function starts next. None is used twice.
//!
//! Without one, the jail and Firecracker's own start are half of the host's time for a clone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fcfaas_model::Result;
use parking_lot::Mutex;

use super::vmm::Vmm;

/// A guest answers in about so many times its load's time. Until then a refill would slow it.
const LOADS_TO_AN_ANSWER: u32 = 3;
/// A load that was held up says little of its guest.
const MAX_REFILL_DELAY: Duration = Duration::from_millis(500);

pub struct Spares {
    wanted: usize,
    ready: Mutex<Vec<Vmm>>,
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

    pub fn take(&self) -> Option<Vmm> {
        std::iter::from_fn(|| self.ready.lock().pop()).find(|vmm| !vmm.child.has_exited())
    }

    /// In the background and one at a time, after a load that took `load`.
    pub fn refill<F>(self: &Arc<Self>, load: Duration, start: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<Vmm>> + Send,
    {
        if self.is_full() || self.is_refilling.swap(true, SeqCst) {
            return;
        }
        let this = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep((LOADS_TO_AN_ANSWER * load).min(MAX_REFILL_DELAY)).await;
            while !this.is_full() {
                match start().await {
                    Ok(vmm) => this.ready.lock().push(vmm),
                    // The start that finds none gets the error too.
                    Err(error) => {
                        tracing::warn!("cannot start a spare VMM: {error}");
                        break;
                    }
                }
            }
            this.is_refilling.store(false, SeqCst);
        });
    }

    pub fn is_refilling(&self) -> bool {
        self.is_refilling.load(SeqCst)
    }

    fn is_full(&self) -> bool {
        self.ready.lock().len() >= self.wanted
    }
}
