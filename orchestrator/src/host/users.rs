//! Unprivileged ids, so that no two VMMs or sandboxes run as the same user.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

/// Above the ranges that distributions, container runtimes and systemd hand out.
const FIRST_BLOCK: u32 = 0x7000_0000;
const BLOCK_IDS: u32 = 0x8000;

/// One daemon's block of ids.
#[derive(Debug)]
pub struct Users {
    free: Arc<Mutex<BTreeSet<u32>>>,
}

/// An id, as both user and group, until this is dropped.
#[derive(Debug)]
pub struct User {
    pub id: u32,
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
        let id = self.free.lock().pop_first();
        Ok(User {
            id: id.context("every user id of this daemon is in use")?,
            free: self.free.clone(),
        })
    }
}

impl Drop for User {
    fn drop(&mut self) {
        self.free.lock().insert(self.id);
    }
}
