//! Unprivileged ids, so that no two VMMs or sandboxes run as the same user.

use std::collections::BTreeSet;
use std::sync::Arc;

use fcfaas_model::{Context, Result, ensure};
use parking_lot::Mutex;

/// Above the id ranges that distributions, container runtimes and systemd hand out.
const FIRST_BLOCK: u32 = 0x7000_0000;
const BLOCK_IDS: u32 = 0x8000;

/// One daemon's block of ids.
#[derive(Debug)]
pub struct Users {
    free: Arc<Mutex<BTreeSet<u32>>>,
}

/// One or more consecutive ids, each used as both uid and gid, and held until this is dropped.
#[derive(Debug)]
pub struct User {
    /// The first of the ids.
    pub id: u32,
    count: u32,
    free: Arc<Mutex<BTreeSet<u32>>>,
}

impl Users {
    /// Starts at `first`, or else at block number `block`, which is below 4096.
    pub(super) fn new(first: Option<u32>, block: u32) -> Result<Self> {
        let first = first.unwrap_or(FIRST_BLOCK + block * BLOCK_IDS);
        ensure!(
            (1000..u32::MAX - BLOCK_IDS).contains(&first),
            "first_uid must be at least 1000, and leave room for {BLOCK_IDS} ids"
        );
        let ids = first..first + BLOCK_IDS;
        Ok(Self {
            free: Arc::new(Mutex::new(ids.collect())),
        })
    }

    pub fn take(&self) -> Result<User> {
        self.take_run(1)
    }

    pub fn take_run(&self, count: u32) -> Result<User> {
        let mut free = self.free.lock();
        let lasts = free.iter().skip(count as usize - 1);
        let run = free
            .iter()
            .zip(lasts)
            .find(|&(first, last)| last - first < count);
        let id = *run.context("every user id of this daemon is in use")?.0;
        for taken in id..id + count {
            free.remove(&taken);
        }
        let free = self.free.clone();
        Ok(User { id, count, free })
    }
}

impl Drop for User {
    fn drop(&mut self) {
        self.free.lock().extend(self.id..self.id + self.count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_passes_over_a_gap_that_is_too_small_and_comes_back_whole() {
        let users = Users::new(Some(1000), 0).unwrap();
        let [gap, _kept] = [(); 2].map(|()| users.take().unwrap());
        drop(gap);
        let run = users.take_run(3).unwrap();
        assert_eq!([run.id, users.take_run(2).unwrap().id], [1002, 1005]);
        drop(run);
        assert_eq!(users.take_run(4).unwrap().id, 1002);
    }
}
