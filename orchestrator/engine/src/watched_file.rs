//! A small file that is read again whenever it has changed. Each use costs one `stat`, so a
//! change holds from the very next request.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How soon a file that could not be used is tried again, since the cause may pass.
const RETRY: Duration = Duration::from_secs(1);

/// A file's inode, size and change time; `None` if there is no file.
type Stamp = Option<(u64, u64, i64, i64)>;
/// Reads the file, given the previous value if any. `Err` holds the value to use until a retry.
type Read<T> = fn(&Path, Option<Arc<T>>) -> Result<Arc<T>, Arc<T>>;

pub struct WatchedFile<T> {
    path: PathBuf,
    read: Read<T>,
    latest: Mutex<Reading<T>>,
}

struct Reading<T> {
    stamp: Stamp,
    value: Arc<T>,
    failed: Option<Instant>,
}

impl<T> Reading<T> {
    fn new(stamp: Stamp, outcome: Result<Arc<T>, Arc<T>>) -> Self {
        let failed = outcome.is_err().then(Instant::now);
        let (Ok(value) | Err(value)) = outcome;
        Self {
            stamp,
            value,
            failed,
        }
    }
}

impl<T> WatchedFile<T> {
    pub fn new(path: PathBuf, read: Read<T>) -> Self {
        let latest = Mutex::new(Reading::new(stamp(&path), read(&path, None)));
        Self { path, read, latest }
    }

    pub fn get(&self) -> Arc<T> {
        let stamp = stamp(&self.path);
        let mut latest = self.latest.lock();
        if latest.stamp != stamp || latest.failed.is_some_and(|when| when.elapsed() >= RETRY) {
            *latest = Reading::new(stamp, (self.read)(&self.path, Some(latest.value.clone())));
        }
        latest.value.clone()
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
