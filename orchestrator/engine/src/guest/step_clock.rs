//! The clock for a guest's deadlines, which stands still while its request waits for memory.

use std::pin::pin;
use std::time::Duration;

use fcfaas_memory::budget::{Lineage, RETRY_PERIOD};
use tokio::time::{Instant, timeout};

#[derive(Clone, Default)]
pub(super) struct StepClock {
    pub lineage: Lineage,
    /// How long the request and its callees had waited before this step began.
    waited_before: Duration,
    /// The request's own part of that.
    paused_before: Duration,
}

impl StepClock {
    pub fn of(lineage: Lineage) -> Self {
        Self {
            waited_before: lineage.waited(),
            paused_before: lineage.waited_itself(),
            lineage,
        }
    }

    pub fn waited(&self) -> Duration {
        self.lineage.waited().saturating_sub(self.waited_before)
    }

    pub fn paused(&self) -> Duration {
        (self.lineage.waited_itself()).saturating_sub(self.paused_before)
    }

    pub fn now(&self) -> Instant {
        let now = Instant::now();
        now.checked_sub(self.waited()).unwrap_or(now)
    }

    /// `None` if `work` takes longer than `limit`.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (deadline, mut left, mut work) = (self.now() + limit, limit, pin!(work));
        loop {
            if let Ok(outcome) = timeout(left, &mut work).await {
                return Some(outcome);
            }
            let rest = deadline.checked_duration_since(self.now());
            left = rest.filter(|it| !it.is_zero())?.max(RETRY_PERIOD);
        }
    }

    pub async fn sleep(&self, time: Duration) {
        self.within(time, std::future::pending::<()>()).await;
    }
}
