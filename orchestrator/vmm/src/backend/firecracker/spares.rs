//! Spare VMMs, jailed in advance for whichever function starts next. No VMM is used twice.
//!
//! Without a spare, starting the jail and Firecracker is half of the host's time for a clone.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fcfaas_model::Result;
use parking_lot::Mutex;

use super::vmm::Vmm;

/// A refill waits this multiple of a guest's load time, so that the guest can answer undisturbed.
const LOADS_TO_AN_ANSWER: u32 = 3;
/// Caps the wait before a refill, as a delayed load says little about when its guest will answer.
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

    /// Starts the missing spares in the background, one at a time. `load` is the last load's time.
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
                    // A request that finds no spare starts its own VMM, and so sees the error too.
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
