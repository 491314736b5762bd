//! A running request, as the budget sees it: its owner, its largest size, and its callers.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The most that waits for memory can add to a request's time-out, so that every request ends.
pub const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// The function or workflow that a request is counted against.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub tenant: Arc<str>,
    pub function: Arc<str>,
}

#[derive(Debug, Clone)]
pub struct Claim {
    pub owner: Owner,
    /// The most memory that the request may come to need before it can end.
    pub most_bytes: u64,
    /// Set if no client waits for the result.
    pub is_event: bool,
    pub lineage: Lineage,
}

/// A request's place in a chain: a client's request, and all the calls that stem from it.
#[derive(Debug, Clone, Default)]
pub struct Lineage(Arc<Link>);

#[derive(Debug, Default)]
struct Link {
    chain: Arc<Mutex<Waits>>,
    is_call: bool,
    unanswered_calls: AtomicU32,
}

/// The time during which any of a chain's requests has waited for memory.
#[derive(Debug, Default)]
struct Waits {
    ended: Duration,
    /// The start of the present wait, and the number of requests in it.
    present: Option<(Instant, u32)>,
}

/// Counts a call as unanswered until it is dropped.
#[derive(Debug)]
pub struct Call(Lineage);

/// Counts a chain as waiting for memory until it is dropped.
#[derive(Debug)]
pub(super) struct Waiting(Lineage);

impl Lineage {
    pub fn call(&self) -> Call {
        self.0.unanswered_calls.fetch_add(1, Relaxed);
        Call(self.clone())
    }

    /// Whether another request made this one, and waits for it.
    pub fn is_call(&self) -> bool {
        self.0.is_call
    }

    /// How long the chain has waited for memory since its first request began.
    pub fn waited(&self) -> Duration {
        let waits = self.0.chain.lock();
        let present = waits.present.map(|(since, _)| since.elapsed());
        (waits.ended + present.unwrap_or_default()).min(LONGEST_WAIT)
    }

    pub(super) fn awaits_a_call(&self) -> bool {
        self.0.unanswered_calls.load(Relaxed) > 0
    }

    pub(super) fn shares_chain_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.chain, &other.0.chain)
    }

    pub(super) fn wait(&self) -> Waiting {
        let mut waits = self.0.chain.lock();
        waits.present.get_or_insert_with(|| (Instant::now(), 0)).1 += 1;
        Waiting(self.clone())
    }
}

impl Call {
    /// The lineage of the request that answers the call.
    pub fn callee(&self) -> Lineage {
        Lineage(Arc::new(Link {
            chain: self.0.0.chain.clone(),
            is_call: true,
            unanswered_calls: AtomicU32::new(0),
        }))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.0.unanswered_calls.fetch_sub(1, Relaxed);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut waits = self.0.0.chain.lock();
        match waits.present.take() {
            Some((since, 1)) => waits.ended += since.elapsed(),
            others => waits.present = others.map(|(since, count)| (since, count - 1)),
        }
    }
}
