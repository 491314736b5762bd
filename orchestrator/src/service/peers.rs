//! Keeping in step with the other hosts on a bucket.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use fcfaas_store::{Bucket, Change, Table, Use};
use tokio::sync::{MutexGuard, Notify, watch};
use tokio::time::{sleep, timeout};

use super::{Service, read_function};
use crate::access::KeyFile;
use crate::background::blocking;
use crate::bucket::report_loss;
use crate::catalog::Name;

/// How long a request waits for news, before it makes do with what this host knows.
const PATIENCE: Duration = Duration::from_secs(2);
/// Between two polls, however many requests ask for one.
const LEAST_PAUSE: Duration = Duration::from_millis(10);
/// How long another host has to prove a pending version, before this one tries too.
const TAKE_OVER: Duration = Duration::from_secs(60);

/// The polls of the bucket.
pub(super) struct Rounds {
    wanted: Notify,
    /// When the last one that has ended began.
    latest: watch::Sender<Instant>,
}

impl Default for Rounds {
    fn default() -> Self {
        Self {
            wanted: Notify::new(),
            latest: watch::Sender::new(Instant::now()),
        }
    }
}

impl Service {
    /// Takes up other hosts' changes, and looks after the bucket, for ever.
    pub async fn follow_bucket(self: Arc<Self>) {
        let Some(config) = &self.config.s3 else {
            return;
        };
        tokio::spawn(self.clone().tend_bucket(config.poll, config.collect));
        let mut trouble = None;
        loop {
            let began = Instant::now();
            let outcome = self
                .poll_bucket(config.poll)
                .await
                .err()
                .map(|it| format!("{it:#}"));
            self.rounds.latest.send_replace(began);
            match (&trouble, &outcome) {
                (None, Some(error)) => tracing::warn!("serving what is cached: {error}"),
                (Some(_), None) => tracing::info!("in step with the S3 bucket again"),
                _ => {}
            }
            trouble = outcome;
            sleep(LEAST_PAUSE).await;
            let _due = timeout(config.poll, self.rounds.wanted.notified()).await;
        }
    }

    /// Waits until this host has all that any other has acknowledged, if the bucket is in reach.
    pub async fn catch_up(&self) {
        if self
            .workshop
            .store
            .bucket()
            .is_some_and(Bucket::is_reachable)
        {
            let (asked, mut latest) = (Instant::now(), self.rounds.latest.subscribe());
            self.rounds.wanted.notify_one();
            let _late = timeout(PATIENCE, latest.wait_for(|began| *began >= asked)).await;
        }
    }

    /// Tries `find` again after catching up, if it fails.
    pub async fn find_anywhere<T, E>(&self, find: impl Fn() -> Result<T, E>) -> Result<T, E> {
        if let Ok(found) = find() {
            return Ok(found);
        }
        self.catch_up().await;
        find()
    }

    /// Takes the turn to change a record, with every record up to date.
    pub(super) async fn begin_change(self: &Arc<Self>) -> Result<MutexGuard<'_, ()>> {
        if self.workshop.store.bucket().is_none() {
            return Ok(self.changing.lock().await);
        }
        // First, so that a bucket that is down holds up nobody else.
        self.with_bucket(|_, bucket| Ok(bucket.poll()?)).await?;
        let changing = self.changing.lock().await;
        self.take_up_changes().await.map(|()| changing)
    }

    /// Keys are shared at least every `pause`, even while a long upload holds up other changes.
    async fn poll_bucket(self: &Arc<Self>, pause: Duration) -> Result<()> {
        loop {
            let poll = self.with_bucket(|this, bucket| {
                bucket.poll()?;
                let shared = KeyFile::of(&this.config.state_dir()?).share(bucket);
                Ok((this.workshop.store.is_behind(), shared))
            });
            let (is_behind, shared) = poll.await?;
            if !is_behind {
                return shared;
            }
            if let Ok(_changing) = timeout(pause, self.changing.lock()).await {
                return self.take_up_changes().await.and(shared);
            }
        }
    }

    /// The caller is `changing`.
    async fn take_up_changes(self: &Arc<Self>) -> Result<()> {
        let take_up = |this: &Arc<Self>, change: Change| {
            let name = Name::from(change.key.clone());
            let outcome = match change.table {
                _ if change.is_lost => return report_loss(change),
                Table::Functions => this.take_up_function(&name),
                Table::Workflows => this.take_up_workflow(&name),
                _ => return this.tidy(),
            };
            if let Err(error) = outcome {
                tracing::error!(%name, "cannot take up another host's change: {error:#}");
            }
        };
        self.with_bucket(move |this, _| Ok(this.workshop.store.catch_up(|it| take_up(this, it))?))
            .await
    }

    /// Its snapshots are fetched when a request comes. It blocks.
    fn take_up_function(self: &Arc<Self>, name: &Name) -> Result<()> {
        let (store, key) = (&self.workshop.store, name.to_string());
        if !store.has(Table::Functions, &key) {
            tokio::spawn(self.forget(name, false));
            return Ok(());
        }
        let (entry, replaced) = self.install(read_function(store, &key)?, None);
        self.refresh_workflows(name, false);
        self.workshop.ledger.attention.notify_one();
        let this = self.clone();
        tokio::spawn(async move {
            this.wind_up(replaced, Some(&entry)).await;
            let versions = entry.record.all_versions().map(|(id, _)| id);
            let pending: Vec<_> = versions
                .filter(|id| entry.record.pending(*id).is_some())
                .collect();
            if !pending.is_empty() {
                sleep(TAKE_OVER).await;
            }
            let is_unchanged = this
                .function(&entry.record.name)
                .is_ok_and(|it| Arc::ptr_eq(&it, &entry));
            for id in pending.into_iter().filter(|_| is_unchanged) {
                this.prove_if_pending(&entry, id, None);
            }
        });
        Ok(())
    }

    /// It blocks.
    fn take_up_workflow(self: &Arc<Self>, name: &Name) -> Result<()> {
        let removed = match self.read_workflow(&name.to_string())? {
            Some((record, outline)) => {
                self.replace_workflow(record, outline, None, false);
                None
            }
            None => self.unlist_workflow(name),
        };
        let (this, name) = (self.clone(), name.clone());
        tokio::spawn(async move {
            this.wind_up_workflow(removed).await;
            this.discard_orphaned_executions(&name).await
        });
        Ok(())
    }

    /// Trims the cache; and once in each epoch, reviews the offers. One host also collects.
    async fn tend_bucket(self: Arc<Self>, pause: Duration, epoch: Duration) {
        let mut reviewed = None;
        loop {
            sleep(pause).await;
            let tend = self.with_bucket(move |this, bucket| {
                if !bucket.is_reachable() {
                    return Ok(reviewed);
                }
                this.workshop.store.trim_cache(|| this.uses())?;
                if bucket.advance_epoch(epoch)? {
                    tokio::spawn(this.clone().collect_packs(epoch));
                }
                let now = bucket.epoch();
                if now != reviewed {
                    bucket.tidy();
                    let pools = this.pools();
                    this.workshop
                        .review_offers(pools.iter().map(|it| &it.deployment.workload))?;
                }
                Ok(now)
            });
            match tend.await {
                Ok(now) => reviewed = now,
                Err(error) => tracing::warn!("cannot tend the S3 bucket: {error:#}"),
            }
        }
    }

    /// What serves from memory is never read again, but must be the last to leave the cache.
    fn uses(&self) -> Vec<Use> {
        let mut uses = Vec::new();
        for pool in self.pools() {
            let (workload, at) = (
                &pool.deployment.workload,
                SystemTime::now() - pool.unused_for(),
            );
            let base = pool
                .deployment
                .snapshot()
                .map(|it| (Table::Bases, it.base_key().to_owned()));
            let own = [
                (Table::Functions, workload.name().to_string()),
                (Table::Snapshots, workload.key()),
            ];
            uses.extend(
                own.into_iter()
                    .chain(base)
                    .map(|(table, key)| Use { table, key, at }),
            );
        }
        uses
    }

    /// The `grace` is for hosts that lag, and for a backup that has copied an earlier index.
    async fn collect_packs(self: Arc<Self>, grace: Duration) {
        let collect = async {
            let garbage = self
                .with_bucket(|_, bucket| Ok(bucket.find_garbage()?))
                .await?;
            sleep(grace).await;
            self.with_bucket(|_, bucket| Ok(bucket.delete(garbage)?))
                .await
        };
        match collect.await {
            Ok(0) => {}
            Ok(packs) => tracing::info!(packs, "collected the S3 bucket's garbage"),
            Err(error) => tracing::warn!("cannot collect the S3 bucket's garbage: {error:#}"),
        }
    }

    async fn with_bucket<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>, &Bucket) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        blocking(move || {
            work(
                &this,
                this.workshop.store.bucket().context("there is no bucket")?,
            )
        })
        .await
    }
}
