//! Starts functions and workflows from queues and schedules.
//!
//! Each mapping and each schedule has a task on every host, which follows its record.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

pub mod mappings;
pub mod schedules;

use std::sync::Arc;

use fcfaas_control::Control;
use fcfaas_control::catalog::{Catalog, Following};
use fcfaas_model::catalog::Name;
use fcfaas_store::Record;
use mappings::Mappings;
use schedules::Schedules;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub struct Triggers {
    pub mappings: Mappings,
    pub schedules: Schedules,
    tasks: TaskTracker,
}

impl Triggers {
    pub fn new(control: &Arc<Control>) -> Self {
        Self {
            mappings: Mappings::new(control.clone()),
            schedules: Schedules::new(control.clone()),
            tasks: TaskTracker::new(),
        }
    }

    /// No batch or tick begins once `stopping` is cancelled.
    pub fn start(&self, stopping: &CancellationToken) {
        self.mappings.start(&self.tasks, stopping);
        self.schedules.start(&self.tasks, stopping);
    }

    /// After `stopping`, waits until the running batches have ended and their messages are deleted.
    pub async fn drain(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Runs the future that `follow` makes for each record of `catalog`, now or later.
fn follow_each<R, F>(
    catalog: &Catalog<R>,
    (tasks, stopping): (&TaskTracker, &CancellationToken),
    follow: impl Fn(Name, Following<R>) -> F + Send + 'static,
) where
    R: Record + Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let (mut added, spawner, stopping) = (catalog.follow(), tasks.clone(), stopping.clone());
    tasks.spawn(async move {
        while let Some(Some((key, record))) = stopping.run_until_cancelled(added.recv()).await {
            spawner.spawn(follow(key, record));
        }
    });
}
