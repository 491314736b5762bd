//! S3's operations, as blocking calls. They run on threads of their own, so any thread may wait.

use std::sync::{Arc, mpsc};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;

use super::BucketSettings;
use super::objects::{Objects, failed};
use crate::Error;

/// The most requests in flight for one call.
const MAX_IN_FLIGHT: usize = 16;

pub(super) struct S3 {
    /// `None` only during `drop`.
    runtime: Option<Runtime>,
    objects: Arc<Objects>,
}

impl S3 {
    pub fn new(settings: &BucketSettings) -> Result<Self, Error> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(2).thread_name("s3");
        let runtime = builder.enable_all().build();
        let runtime = runtime.map_err(|error| failed("start a client for", &error))?;
        let objects = wait_for(&runtime, Objects::new(settings.clone()))?;
        Ok(Self {
            runtime: Some(runtime),
            objects: Arc::new(objects),
        })
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn run<T, F>(&self, call: impl FnOnce(Arc<Objects>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let runtime = self.runtime.as_ref().ok_or_else(stopped)?;
        wait_for(runtime, call(self.objects.clone()))?
    }

    /// Runs `call` for many items concurrently, and returns the results in order. The first failure
    /// cancels the rest, so a hanging bucket costs only one time-out.
    pub fn run_all<I, T, F>(
        &self,
        items: impl IntoIterator<Item = I>,
        call: impl Fn(Arc<Objects>, I) -> F,
    ) -> Result<Vec<T>, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let start = |item| call(self.objects.clone(), item);
        let calls = Vec::from_iter(items.into_iter().map(start));
        let all = stream::iter(calls).buffered(MAX_IN_FLIGHT).try_collect();
        self.run(|_| all)
    }
}

impl Drop for S3 {
    /// Dropping a runtime normally would panic inside another runtime's task.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn wait_for<T: Send + 'static>(
    runtime: &Runtime,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, Error> {
    let (sender, outcome) = mpsc::sync_channel(1);
    runtime.spawn(async move { sender.send(work.await).is_ok() });
    outcome.recv().map_err(|_| stopped())
}

fn stopped() -> Error {
    Error::unavailable("ask", "its client has stopped")
}
