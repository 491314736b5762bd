//! One cgroup's folder, which is emptied and removed when it is dropped.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fcfaas_model::{Context, Result};

use crate::host::kill_if;

/// How long killed processes may take to leave a cgroup.
const EMPTYING: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub fn create(dir: PathBuf) -> Result<Self> {
        fs::create_dir(&dir)
            .with_context(|| format!("cannot create the cgroup {}", dir.display()))?;
        Ok(Self(dir))
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Self::create(self.0.join(name))
    }

    pub fn set(&self, file: &str, value: impl ToString) -> Result<()> {
        let path = self.0.join(file);
        fs::write(&path, value.to_string())
            .with_context(|| format!("cannot set {}", path.display()))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = destroy(&self.0) {
            tracing::warn!("cannot remove the cgroup {}: {error}", self.0.display());
        }
    }
}

pub(super) fn destroy(dir: &Path) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match fs::remove_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error)
                if error.kind() == ErrorKind::ResourceBusy && started.elapsed() < EMPTYING => {}
            outcome => return outcome,
        }
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                destroy(&entry.path())?;
            }
        }
        for pid in members(dir) {
            kill_if(pid, || members(dir).contains(&pid));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub(super) fn members(dir: &Path) -> Vec<i32> {
    let listed = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).collect()
}
