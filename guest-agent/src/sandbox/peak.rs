//! The most memory that the sandbox has held.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// A cgroup's peak memory. It reads as 0 with version 2 of cgroups before Linux 5.19.
pub(crate) struct MemoryPeak {
    /// Kept open, as version 2 resets the peak only for the descriptor that asks.
    counter: Option<File>,
    /// Init's peak, which is part of every request's.
    floor_mib: u32,
}

impl MemoryPeak {
    pub(super) fn open(path: &Path) -> Self {
        let resettable = File::options().read(true).write(true).open(path);
        Self {
            counter: resettable.or_else(|_| File::open(path)).ok(),
            floor_mib: 0,
        }
    }

    pub fn mib(&self) -> u32 {
        self.read_mib().unwrap_or(0).max(self.floor_mib)
    }

    /// Notes the peak that a [`Self::rewind`] goes back to.
    pub fn checkpoint(&mut self) {
        self.floor_mib = self.mib();
    }

    /// Resets the peak to init's. Version 2 of cgroups supports that from Linux 6.12.
    pub fn rewind(&self) {
        if let Some(counter) = &self.counter {
            let _unsupported = counter.write_at(b"0", 0);
        }
    }

    fn read_mib(&self) -> Option<u32> {
        let mut digits = [0; 24];
        let length = self.counter.as_ref()?.read_at(&mut digits, 0).ok()?;
        let text = str::from_utf8(&digits[..length]).ok()?;
        let bytes: u64 = text.trim().parse().ok()?;
        bytes.div_ceil(1 << 20).try_into().ok()
    }
}
