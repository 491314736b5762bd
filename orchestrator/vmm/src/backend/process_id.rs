//! A child's pid, for work that may outlast the child.

use std::sync::Arc;

use fcfaas_model::{Context, Result};
use parking_lot::RwLock;
use rustix::process::Pid;

/// A reaped child's pid can be reused, so each use either delays the reaping or fails after it.
#[derive(Debug, Clone)]
pub struct ProcessId(Arc<RwLock<Option<Pid>>>);

impl ProcessId {
    pub fn new(pid: Pid) -> Self {
        Self(Arc::new(RwLock::new(Some(pid))))
    }

    /// Runs `work` under a lock. `work` must be brief, and must not call `with` again.
    pub fn with<T>(&self, work: impl FnOnce(Pid) -> Result<T>) -> Result<T> {
        let pid = self.0.read();
        work(pid.context("the process has ended")?)
    }

    /// Waits for the calls to `with` in progress, and makes later calls fail.
    pub(super) fn retire(&self) {
        *self.0.write() = None;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_id_is_retired_only_after_its_use_and_then_for_good() {
        let id = ProcessId::new(rustix::process::getpid());
        let is_retired = AtomicBool::new(false);
        let was_retired_meanwhile = thread::scope(|scope| {
            id.with(|_| {
                scope.spawn(|| {
                    id.retire();
                    is_retired.store(true, SeqCst);
                });
                thread::sleep(Duration::from_millis(20));
                Ok(is_retired.load(SeqCst))
            })
        });
        assert!(!was_retired_meanwhile.unwrap());
        assert!(id.with(Ok).is_err());
    }
}
