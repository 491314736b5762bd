//! Keeps this host in step with the other hosts that share its S3 bucket.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fcfaas_engine::scheduler::Pool;
use fcfaas_model::Result;
use fcfaas_snapshots::Snapshots;
use fcfaas_store::{Bucket, Error as StoreError, Garbage, Table, Use};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::deployer::Deployer;
use crate::installer::Installer;
use crate::keys::KeyFile;
use crate::records::Records;
use crate::registry::Registry;

/// How long a request waits for a poll before it uses the records that this host has.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time between two polls, however many requests ask for one.
const LEAST_PAUSE: Duration = Duration::from_millis(10);
/// How long another host has to run a pending version's init before this host tries too.
const TAKE_OVER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub struct BucketTiming {
    /// The time between polls when no request asks for one.
    pub poll: Duration,
    /// The time between collections of the bucket's garbage.
    pub epoch: Duration,
    /// How long a host may be silent before another takes over its work.
    pub lease: Duration,
}

pub struct Cluster {
    records: Records,
    registry: Arc<Registry>,
    installer: Arc<Installer>,
    deployer: Arc<Deployer>,
    snapshots: Arc<Snapshots>,
    key_file: KeyFile,
    /// `None` if there is no bucket.
    timing: Option<BucketTiming>,
    poll_wanted: Notify,
    /// The start time of the latest finished poll, and whether it succeeded.
    latest_poll: watch::Sender<(Instant, bool)>,
}

impl Cluster {
    pub fn new(
        installer: Arc<Installer>,
        deployer: Arc<Deployer>,
        snapshots: Arc<Snapshots>,
        key_file: KeyFile,
        timing: Option<BucketTiming>,
    ) -> Arc<Self> {
        Arc::new(Self {
            records: installer.records.clone(),
            registry: installer.registry.clone(),
            poll_wanted: Notify::new(),
            latest_poll: watch::Sender::new((Instant::now(), false)),
            installer,
            deployer,
            snapshots,
            key_file,
            timing,
        })
    }

    /// Installs other hosts' changes and maintains the bucket, for ever.
    pub async fn follow_bucket(self: Arc<Self>) {
        let Some(timing) = self.timing else {
            return;
        };
        tokio::spawn(self.clone().tend_bucket(timing));
        let mut was_in_step = true;
        loop {
            let began = Instant::now();
            let outcome = self.poll_bucket(timing.poll).await;
            self.latest_poll.send_replace((began, outcome.is_ok()));
            match (&outcome, was_in_step) {
                (Err(error), true) => tracing::warn!("serving what is cached: {error}"),
                (Ok(()), false) => tracing::info!("in step with the S3 bucket again"),
                _ => {}
            }
            was_in_step = outcome.is_ok();
            sleep(LEAST_PAUSE).await;
            let _due = timeout(timing.poll, self.poll_wanted.notified()).await;
        }
    }

    /// Waits briefly, if the bucket is reachable, for every change that other hosts have made.
    pub async fn catch_up(&self) {
        if self.records.is_bucket_reachable() {
            let (asked, mut latest) = (Instant::now(), self.latest_poll.subscribe());
            self.poll_wanted.notify_one();
            let _late = timeout(PATIENCE, latest.wait_for(|(began, _)| *began >= asked)).await;
        }
    }

    /// Catches up, and returns whether this host then has every change that other hosts have made.
    pub async fn is_up_to_date(&self) -> bool {
        let asked = Instant::now();
        self.catch_up().await;
        self.records.store.bucket().is_none() || self.is_in_step_since(asked)
    }

    /// Whether this host has every change that other hosts made before `time`.
    pub fn is_in_step_since(&self, time: Instant) -> bool {
        let (began, has_succeeded) = *self.latest_poll.borrow();
        self.timing.is_none() || has_succeeded && began >= time
    }

    /// Calls `find` and, if that fails, catches up with the bucket and calls it again.
    pub async fn find_anywhere<T, E>(&self, find: impl Fn() -> Result<T, E>) -> Result<T, E> {
        if let Ok(found) = find() {
            return Ok(found);
        }
        self.catch_up().await;
        find()
    }

    /// Keys are shared at least every `pause`, even while a long upload holds up other changes.
    async fn poll_bucket(self: &Arc<Self>, pause: Duration) -> Result<()> {
        loop {
            let this = self.clone();
            let poll = self.records.with_bucket(move |bucket| {
                bucket.poll()?;
                Ok((this.key_file.share(bucket), this.records.store.is_behind()))
            });
            let (shared, is_behind) = poll.await?;
            if !is_behind {
                return shared;
            }
            if let Ok(_changing) = timeout(pause, self.registry.lock_for_change()).await {
                return self.installer.install_others_changes().await.and(shared);
            }
        }
    }

    /// Trims the cache, takes over abandoned inits, and reviews the offered snapshots once in each
    /// epoch. The host that begins an epoch also collects garbage.
    async fn tend_bucket(self: Arc<Self>, BucketTiming { poll, epoch, .. }: BucketTiming) {
        let mut reviewed = None;
        loop {
            sleep(poll).await;
            self.deployer.prove_pending(TAKE_OVER);
            let this = self.clone();
            let tend = self.records.with_bucket(move |bucket| {
                if !bucket.is_reachable() {
                    return Ok(reviewed);
                }
                let uses =
                    || Vec::from_iter(this.registry.pools().iter().flat_map(|it| uses_of(it)));
                this.records.store.trim_cache(uses)?;
                bucket.checkpoint_if_due()?;
                if bucket.advance_epoch(epoch)? {
                    tokio::spawn(collect_garbage(this.records.clone(), epoch));
                }
                let now = bucket.epoch();
                if now != reviewed {
                    bucket.tidy();
                    let pools = this.registry.pools();
                    let workloads = pools.iter().map(|it| &it.deployment.workload);
                    let deployed = workloads.map(|it| (it.key(), it.revision().to_owned()));
                    this.snapshots.review_offers(&deployed.collect())?;
                }
                Ok(now)
            });
            match tend.await {
                Ok(now) => reviewed = now,
                Err(error) => tracing::warn!("cannot tend the S3 bucket: {error}"),
            }
        }
    }
}

/// Tells the cache when a pool last used its records. A pool that serves from memory never reads
/// them again, but they must be the last to leave the cache.
fn uses_of(pool: &Pool) -> Vec<Use> {
    let workload = &pool.deployment.workload;
    let at = SystemTime::now() - pool.unused_for();
    let snapshot = pool.deployment.snapshot();
    let base = snapshot.map(|it| (Table::Bases, it.base_key().to_owned()));
    let own = [
        (Table::Functions, workload.name().to_string()),
        (Table::Snapshots, workload.key()),
    ];
    let all = own.into_iter().chain(base);
    all.map(|(table, key)| Use { table, key, at }).collect()
}

/// Deletes the bucket's unused objects after `grace`. The delay protects hosts that lag, and a backup
/// that has copied an earlier index.
async fn collect_garbage(records: Records, grace: Duration) {
    let collect = async |find: fn(&Bucket) -> Result<Garbage, StoreError>| {
        let garbage = records.with_bucket(move |it| Ok(find(it)?)).await?;
        sleep(grace).await;
        records.with_bucket(|it| Ok(it.delete(garbage)?)).await
    };
    let outcomes = tokio::join!(
        collect(Bucket::find_garbage),
        collect(Bucket::find_old_versions)
    );
    for (outcome, what) in [(outcomes.0, "garbage"), (outcomes.1, "old versions")] {
        match outcome {
            Ok(0) => {}
            Ok(objects) => tracing::info!(objects, "collected the S3 bucket's {what}"),
            Err(error) => tracing::warn!("cannot collect the S3 bucket's {what}: {error}"),
        }
    }
}
