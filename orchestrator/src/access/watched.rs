//! A small file that is read again whenever it has changed. Each use costs one `stat`, so a
//! change holds from the very next request.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// `None` if there is no file.
type Stamp = Option<(u64, u64, i64, i64)>;

pub struct Watched<T> {
    path: PathBuf,
    /// Is given what it last made, if anything.
    read: fn(&Path, Option<Arc<T>>) -> Arc<T>,
    latest: Mutex<(Stamp, Arc<T>)>,
}

impl<T> Watched<T> {
    pub fn new(path: PathBuf, read: fn(&Path, Option<Arc<T>>) -> Arc<T>) -> Self {
        let latest = Mutex::new((stamp(&path), read(&path, None)));
        Self { path, read, latest }
    }

    pub fn get(&self) -> Arc<T> {
        let stamp = stamp(&self.path);
        let mut latest = self.latest.lock();
        if latest.0 != stamp {
            *latest = (stamp, (self.read)(&self.path, Some(latest.1.clone())));
        }
        latest.1.clone()
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
