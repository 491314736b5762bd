//! Keeps a memory file sparse while VMMs map it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::MemoryFile;

const PERIOD: Duration = Duration::from_millis(100);
/// The bytes of filled holes to tolerate, because a trim disturbs running guests.
pub const SLACK_WHILE_MAPPED: u64 = 16 << 20;
pub const SLACK_AFTERWARDS: u64 = 2 << 20;

/// Shared by the VMMs that map one file. The file is trimmed periodically while this value lives.
#[derive(Debug)]
pub struct Trimmer(Arc<MemoryFile>);

/// One VMM's use of a memory file. Dropping this may block to trim the file.
#[derive(Debug)]
pub struct MappedFile(Arc<Trimmer>);

impl MappedFile {
    pub fn new(file: &Arc<MemoryFile>) -> Self {
        let mut shared = file.trimmer.lock();
        Self(shared.upgrade().unwrap_or_else(|| {
            let trimmer = Arc::new(Trimmer(file.clone()));
            *shared = Arc::downgrade(&trimmer);
            tokio::spawn(trim_periodically(shared.clone()));
            trimmer
        }))
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        let Trimmer(file) = &*self.0;
        if file.filled_hole_bytes() > file.slack {
            file.trim();
        }
    }
}

async fn trim_periodically(trimmer: Weak<Trimmer>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        let Some(file) = trimmer.upgrade().map(|trimmer| trimmer.0.clone()) else {
            return;
        };
        if file.filled_hole_bytes() > SLACK_WHILE_MAPPED {
            let _ = tokio::task::spawn_blocking(move || file.trim()).await;
        }
    }
}
