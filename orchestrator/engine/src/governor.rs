//! Applies the memory policy: surveys every pool, makes a plan, and carries out its steps.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_memory::policy::{Action, Host, Settings, plan};
use fcfaas_vmm::host::memory;
use tokio::time::{Instant, sleep, timeout};

use crate::scheduler::{Pool, Scheduler};

const LONGEST_PERIOD: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// The ratio of pause to work, which keeps planning within a tenth of one core.
const PAUSE_PER_WORK: u32 = 9;
/// The change in the heap's size, in bytes, after which its free pages are returned to the kernel.
const TRIM_STEP: u64 = 1 << 20;

pub async fn govern(
    scheduler: Arc<Scheduler>,
    settings: Settings,
    all_pools: impl Fn() -> Vec<Arc<Pool>>,
) {
    let budget = &scheduler.budget;
    let period = (settings.idle.min(settings.keep_alive) / 4).min(LONGEST_PERIOD);
    let mut trimmed_heap = 0;
    loop {
        let _ = timeout(period, budget.attention.notified()).await;
        let started = Instant::now();
        let pools = all_pools();
        let functions: Vec<_> = pools.iter().map(|pool| pool.survey()).collect();
        let accounts = budget.audit();
        let host = Host {
            now: scheduler.clock(),
            used: accounts.shared_bytes + accounts.charged_bytes - accounts.leaving_bytes,
            wanted: accounts.wanted_bytes,
            wanted_first: accounts.wanted_first_bytes,
            is_freeing: accounts.leaving_bytes > 0,
        };
        let actions = plan(&settings, &host, &functions);
        let pause = (started.elapsed() * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PERIOD);
        for Action { function, step } in actions {
            let pool = &pools[function];
            tracing::debug!(function = %pool.deployment.workload.name(), "{step:?}");
            pool.carry_out(step).await;
        }
        drop(pools);

        if memory::held_by_daemon().abs_diff(trimmed_heap) > TRIM_STEP {
            let _ = tokio::task::spawn_blocking(memory::trim_heap).await;
            trimmed_heap = memory::held_by_daemon();
        }
        sleep(pause).await;
    }
}
