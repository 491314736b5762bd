//! A request's place in a chain: a client's request, and all the calls that stem from it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Debug, Clone, Default)]
pub struct Lineage(Arc<Link>);

#[derive(Debug, Default)]
struct Link {
    caller: Option<Lineage>,
    appetite: Arc<Appetite>,
    unanswered_calls: AtomicU32,
    own_waits: Mutex<Waits>,
    /// The request's own waits, and those of all that it has called.
    all_waits: Mutex<Waits>,
}

/// The most memory that one function's requests can need, by what they have called so far.
#[derive(Debug, Default)]
pub struct Appetite {
    own_bytes: u64,
    /// The largest sum of `own_bytes` over one line of calls.
    callee_bytes: AtomicU64,
}

/// The time during which at least one wait for memory was under way.
#[derive(Debug, Default)]
struct Waits {
    ended: Duration,
    /// The start of the present wait, and the number of requests in it.
    present: Option<(Instant, u32)>,
}

/// Counts a call as unanswered until it is dropped.
#[derive(Debug)]
pub struct Call(Lineage);

/// Counts a request and its callers as waiting for memory until it is dropped.
#[derive(Debug)]
pub(super) struct Waiting(Lineage);

impl Appetite {
    pub fn new(own_bytes: u64) -> Arc<Self> {
        let callee_bytes = AtomicU64::new(0);
        Arc::new(Self {
            own_bytes,
            callee_bytes,
        })
    }

    pub fn most_bytes(&self) -> u64 {
        self.own_bytes + self.callee_bytes.load(Relaxed)
    }
}

impl Lineage {
    /// The lineage of a request that answers `call`, or a client. It teaches its callers its size.
    pub fn new(call: Option<&Call>, appetite: Arc<Appetite>) -> Self {
        let mut below_bytes = appetite.own_bytes;
        for caller in call.iter().flat_map(|it| it.0.and_callers()) {
            let appetite = &caller.0.appetite;
            appetite.callee_bytes.fetch_max(below_bytes, Relaxed);
            below_bytes += appetite.own_bytes;
        }
        Self(Arc::new(Link {
            caller: call.map(|it| it.0.clone()),
            appetite,
            unanswered_calls: AtomicU32::new(0),
            own_waits: Mutex::default(),
            all_waits: Mutex::default(),
        }))
    }

    pub fn call(&self) -> Call {
        self.0.unanswered_calls.fetch_add(1, Relaxed);
        Call(self.clone())
    }

    /// Whether another request made this one, and waits for it.
    pub fn is_call(&self) -> bool {
        self.0.caller.is_some()
    }

    /// How long the request, or any that it has called, has waited for memory.
    pub fn waited(&self) -> Duration {
        self.0.all_waits.lock().total()
    }

    pub fn waited_itself(&self) -> Duration {
        self.0.own_waits.lock().total()
    }

    pub(super) fn awaits_a_call(&self) -> bool {
        self.0.unanswered_calls.load(Relaxed) > 0
    }

    pub(super) fn caller(&self) -> Option<&Self> {
        self.0.caller.as_ref()
    }

    /// This lineage, its caller's, and so on up to the client's request.
    pub(super) fn and_callers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |it| it.caller())
    }

    pub(super) fn wait(&self) -> Waiting {
        self.counted_waits().for_each(|it| it.lock().begin());
        Waiting(self.clone())
    }

    fn counted_waits(&self) -> impl Iterator<Item = &Mutex<Waits>> {
        let all = self.and_callers().map(|it| &it.0.all_waits);
        all.chain([&self.0.own_waits])
    }
}

impl PartialEq for Lineage {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Waits {
    fn begin(&mut self) {
        self.present.get_or_insert_with(|| (Instant::now(), 0)).1 += 1;
    }

    fn end(&mut self) {
        match self.present.take() {
            Some((since, 1)) => self.ended += since.elapsed(),
            others => self.present = others.map(|(since, count)| (since, count - 1)),
        }
    }

    fn total(&self) -> Duration {
        let present = self.present.map(|(since, _)| since.elapsed());
        self.ended + present.unwrap_or_default()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.0.unanswered_calls.fetch_sub(1, Relaxed);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.counted_waits().for_each(|it| it.lock().end());
    }
}
