//! A function on `lambda_runtime`. It answers with its count of requests.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::Value;

static COUNTER: AtomicU64 = AtomicU64::new(0);

/// Uses a task, a timer and the blocking pool, as real handlers do.
async fn handler(_: LambdaEvent<Value>) -> Result<u64, Error> {
    tokio::spawn(tokio::time::sleep(Duration::from_millis(1))).await?;
    Ok(tokio::task::spawn_blocking(|| COUNTER.fetch_add(1, Ordering::SeqCst) + 1).await?)
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    lambda_runtime::run(service_fn(handler)).await
}
