//! Applies the memory policy: surveys pools, makes a plan, and carries out its steps.
//!
//! While memory is free, a pool is surveyed only when it has changed or has been idle for markedly
//! longer. A pool that holds no memory is never surveyed. So idle functions cost no CPU time.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fcfaas_memory::policy::{Action, Function, Host, Settings, Tier, is_short, plan};
use fcfaas_vmm::host::memory;
use tokio::time::{Instant, sleep, timeout};

use crate::scheduler::{Pool, Scheduler};

const LONGEST_PERIOD: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// The ratio of pause to work, which keeps planning within a tenth of one core.
const PAUSE_PER_WORK: u32 = 9;
/// An unchanged pool is surveyed again when its idle time has grown by this fraction.
const IDLE_TIME_DIVISOR: u32 = 8;
/// The change in the heap's size, in bytes, after which its free pages are returned to the kernel.
const TRIM_STEP: u64 = 1 << 20;

/// The pools that hold memory, or should. They are keyed by their addresses.
#[derive(Default)]
struct Residents {
    entries: HashMap<usize, Resident>,
    by_due: BTreeSet<(Instant, usize)>,
    expected_bytes: u64,
    cached_bytes: u64,
}

struct Resident {
    pool: Weak<Pool>,
    due: Instant,
    expected_bytes: u64,
    cached_bytes: u64,
}

pub async fn govern(scheduler: Arc<Scheduler>, settings: Settings) {
    let budget = &scheduler.budget;
    let period = (settings.shortest_period() / 4).min(LONGEST_PERIOD);
    let (mut residents, mut trimmed_heap) = (Residents::default(), 0);
    loop {
        let _ = timeout(period, budget.attention.notified()).await;
        let started = Instant::now();
        let host = |residents: &Residents, pools: &[Arc<Pool>]| {
            let accounts = budget.audit();
            Host {
                now: scheduler.clock(),
                used: accounts.shared_bytes + accounts.charged_bytes - accounts.leaving_bytes,
                wanted: accounts.wanted_bytes,
                wanted_first: accounts.wanted_first_bytes,
                expected: residents.expected_bytes,
                is_freeing: accounts.leaving_bytes > 0,
                deduplicating: pools.iter().map(|it| it.deduplicating_bytes()).sum(),
            }
        };
        let mut pools = scheduler.take_changed();
        let is_whole = is_short(&settings, &host(&residents, &[]));
        pools.extend(residents.take_due((!is_whole).then_some(started)));
        pools.sort_unstable_by_key(Arc::as_ptr);
        pools.dedup_by_key(|pool| Arc::as_ptr(pool));
        let mut functions = Vec::with_capacity(pools.len());
        pools.retain(|pool| {
            let function = (!pool.is_retired()).then(|| pool.survey());
            residents.update(pool, function.as_ref(), period);
            function.map(|it| functions.push(it)).is_some()
        });
        budget.set_cached_bytes(residents.cached_bytes);
        let host = host(&residents, &pools);
        if !is_whole && is_short(&settings, &host) {
            // What to free can be chosen only among all pools.
            pools.iter().for_each(Pool::note_change);
            budget.attention.notify_one();
            continue;
        }
        let actions = plan(&settings, &host, &functions);
        let pause = (started.elapsed() * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PERIOD);
        for Action { function, step } in actions {
            let pool = &pools[function];
            tracing::debug!(function = %pool.deployment.workload.name(), "{step:?}");
            pool.carry_out(step).await;
            pool.note_change();
        }
        drop(pools);

        if memory::held_by_daemon().abs_diff(trimmed_heap) > TRIM_STEP {
            let _ = tokio::task::spawn_blocking(memory::trim_heap).await;
            trimmed_heap = memory::held_by_daemon();
        }
        sleep(pause).await;
    }
}

impl Residents {
    /// Takes out the pools that are due by `until`, or all of them.
    fn take_due(&mut self, until: Option<Instant>) -> Vec<Arc<Pool>> {
        let is_due = |&&(due, _): &&(Instant, usize)| until.is_none_or(|it| due <= it);
        let keys = Vec::from_iter(self.by_due.iter().take_while(is_due).map(|it| it.1));
        keys.into_iter()
            .filter_map(|key| self.remove(key)?.upgrade())
            .collect()
    }

    fn remove(&mut self, key: usize) -> Option<Weak<Pool>> {
        let resident = self.entries.remove(&key)?;
        self.by_due.remove(&(resident.due, key));
        self.expected_bytes -= resident.expected_bytes;
        self.cached_bytes -= resident.cached_bytes;
        Some(resident.pool)
    }

    /// `function` is the pool's survey, or `None` if the pool is retired.
    fn update(&mut self, pool: &Arc<Pool>, function: Option<&Function>, period: Duration) {
        let key = Arc::as_ptr(pool).addr();
        self.remove(key);
        pool.set_cached_bytes(function.map_or(0, Function::cached_bytes));
        let is_resident = |it: &&Function| {
            it.tier != Tier::Disk || !it.instances.is_empty() || it.goal.min_warm > 0
        };
        let Some(function) = function.filter(is_resident) else {
            return;
        };
        let wait = match function.goal.min_warm {
            0 => function.unused_for / IDLE_TIME_DIVISOR,
            _ => Duration::ZERO,
        };
        let resident = Resident {
            pool: Arc::downgrade(pool),
            due: Instant::now() + wait.max(period),
            expected_bytes: function.expected_bytes(),
            cached_bytes: function.cached_bytes(),
        };
        self.expected_bytes += resident.expected_bytes;
        self.cached_bytes += resident.cached_bytes;
        self.by_due.insert((resident.due, key));
        self.entries.insert(key, resident);
    }
}
