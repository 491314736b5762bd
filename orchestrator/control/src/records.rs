//! Async access to the store, whose own methods block.

use std::sync::Arc;

use fcfaas_model::catalog::Code;
use fcfaas_model::{Context, Error, Result};
use fcfaas_store::{Bucket, Lease, Member, Record, Store, Table};
use fcfaas_vmm::background::blocking;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Each write waits on a thread, and a slow disk or bucket must leave some for starting guests.
const MAX_WRITERS: usize = 128;

#[derive(Clone)]
pub struct Records {
    pub store: Arc<Store>,
    writers: Arc<Semaphore>,
}

impl Records {
    pub fn new(store: Arc<Store>) -> Self {
        let writers = Arc::new(Semaphore::new(MAX_WRITERS));
        Self { store, writers }
    }

    /// Runs `work` on a thread that may block. The work starts without being awaited.
    pub fn with_store<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Store) -> Result<T> + Send + 'static,
    {
        let store = self.store.clone();
        blocking(move || work(&store))
    }

    /// Like [`Self::with_store`], for work that waits for the disk or the bucket.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _place = self.writers.acquire().await;
        self.with_store(work).await
    }

    /// Like [`Self::write`], but a local write blocks the calling task's own thread. On a busy host,
    /// waking another thread takes longer than a fast disk's sync.
    pub async fn write_at_once<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let may_block = Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        if !may_block || self.store.bucket().is_some() {
            return self.write(work).await;
        }
        let _place = self.writers.acquire().await;
        tokio::task::block_in_place(|| work(&self.store))
    }

    pub async fn with_bucket<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Bucket) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let work = |store: &Store| work(store.bucket().context("there is no bucket")?);
        self.with_store(work).await
    }

    /// False if there is no bucket.
    pub fn is_bucket_reachable(&self) -> bool {
        self.store.bucket().is_some_and(Bucket::is_reachable)
    }

    /// Whether some member of the bucket passes `test`, as of the last poll.
    pub fn has_member(&self, test: impl Fn(&str, &Member) -> bool) -> bool {
        self.store.bucket().is_some_and(|it| it.has_member(test))
    }

    pub async fn get<R: Record + Send + 'static>(&self, key: impl ToString) -> Result<Option<R>> {
        let key = key.to_string();
        self.with_store(move |store| Ok(store.get(&key)?)).await
    }

    pub async fn put<R: Record + Send + 'static>(
        &self,
        key: impl ToString,
        record: R,
    ) -> Result<R> {
        let key = key.to_string();
        self.write(move |store| Ok(store.put(&key, &record).map(|()| record)?))
            .await
    }

    /// True even if the record is damaged.
    pub async fn has(&self, table: Table, key: impl ToString) -> Result<bool> {
        let key = key.to_string();
        self.with_store(move |store| Ok(store.has(table, &key)))
            .await
    }

    pub async fn remove(&self, table: Table, key: impl ToString) -> Result<()> {
        let key = key.to_string();
        self.write(move |store| Ok(store.remove(table, &key)?))
            .await
    }

    /// The removal starts without being awaited.
    pub fn remove_many(
        &self,
        table: Table,
        keys: Vec<String>,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.with_store(move |store| Ok(store.remove_many(table, &keys)?))
    }

    /// Stores an upload that passes `check`. The blob stays while a lease or record refers to it.
    pub async fn store_code(
        &self,
        bytes: impl AsRef<[u8]> + Send + 'static,
        check: fn(&[u8]) -> Result<(), fcfaas_package::Error>,
    ) -> Result<(Code, Lease)> {
        self.with_store(move |store| {
            check(bytes.as_ref())?;
            let lease = store.put_blob(bytes.as_ref())?;
            Ok((Code::describe(lease.digest(), bytes.as_ref()), lease))
        })
        .await
    }

    /// Runs [`Self::collect_garbage`] in the background.
    pub fn tidy(&self) {
        let this = self.clone();
        tokio::task::spawn_blocking(move || this.collect_garbage());
    }

    /// Frees the blobs that nothing refers to any more. It blocks.
    pub fn collect_garbage(&self) {
        if let Err(error) = self.store.collect_garbage() {
            tracing::warn!("cannot free unused blobs: {}", Error::from(error));
        }
    }
}
