//! What one workflow's executions share: their register, their turns, and their tasks.

use std::collections::HashMap;
use std::sync::Arc;

use fcfaas_workflow::Failure;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::record::ExecutionRecord;
use super::register::Register;
use crate::catalog::{Name, WorkflowRecord};
use crate::service::History;

/// With the time of its creation, so that a later workflow of the same name inherits nothing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub name: Name,
    created: Timestamp,
}

impl From<&WorkflowRecord> for Owner {
    fn from(record: &WorkflowRecord) -> Self {
        Self {
            name: record.name.clone(),
            created: record.created,
        }
    }
}

pub struct Book {
    pub owner: Owner,
    pub pages: Mutex<Pages>,
    /// No more than can run at once, so that executions never fill the queue of requests.
    pub turns: Semaphore,
    /// Its workflow has been deleted.
    pub discarded: CancellationToken,
    /// All that may yet write a record.
    pub tasks: TaskTracker,
}

#[derive(Default)]
pub struct Pages {
    pub register: Register,
    /// By key, those that have yet to end.
    pub live: HashMap<String, Arc<Live>>,
}

/// How requests reach the task that runs an execution.
#[derive(Default)]
pub struct Live {
    /// Its first record is on disk, or never will be.
    pub accepted: CancellationToken,
    /// Its last record is on disk, or its task has left it.
    pub left: CancellationToken,
    pub stop: CancellationToken,
    /// Set before `stop`, if a client asked for that.
    pub stop_reason: Mutex<Option<Failure>>,
    /// That of the latest attempt, if this daemon has made one.
    pub history: Mutex<Option<History>>,
}

impl Book {
    pub fn new(owner: Owner, turns: usize) -> Self {
        Self {
            owner,
            pages: Mutex::default(),
            turns: Semaphore::new(turns.min(Semaphore::MAX_PERMITS)),
            discarded: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Notes an execution that has yet to end. A deletion stops it.
    pub fn enter(&self, pages: &mut Pages, key: &str, record: &ExecutionRecord) -> Arc<Live> {
        let live = Arc::new(Live {
            stop: self.discarded.child_token(),
            ..Live::default()
        });
        pages.register.put(key, record.into());
        pages.live.insert(key.to_owned(), live.clone());
        live
    }
}
