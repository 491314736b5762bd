//! A daemon that lasts as long as a benchmark.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Unless a benchmark says otherwise, no instance is deduplicated while it waits its turn.
const NEVER_IDLE: &str = "idle_seconds = 86400\n";

pub(crate) struct Daemon {
    pub endpoint: String,
    process: Child,
    folder: TempDir,
}

impl Daemon {
    /// Starts `binary`, or else the `fcfaas` beside this program, on a free loopback port
    /// and with a state folder of its own. `settings` are lines of its configuration file.
    pub fn start(binary: Option<&Path>, backend: &str, settings: &str) -> Result<Self> {
        let sibling = std::env::current_exe()?.with_file_name("fcfaas");
        let binary = binary.unwrap_or(&sibling);
        let folder = TempDir::with_prefix("fcfaas-bench-")?;
        let [config, state, log] = ["config.toml", "state", "log"].map(|it| folder.path().join(it));
        let sets_idle = settings.lines().any(|it| it.starts_with("idle_seconds"));
        let defaults = if sets_idle { "" } else { NEVER_IDLE };
        fs::write(&config, [defaults, settings].concat())?;
        let mut serve = Command::new(binary);
        serve.args(["serve", "--listen=127.0.0.1:0", "--backend", backend]);
        serve
            .arg("--config")
            .arg(config)
            .arg("--state-dir")
            .arg(state);
        serve
            .env("FCFAAS_LOG", "info")
            .stdin(Stdio::null())
            .stderr(File::create(log)?);
        let process = serve.spawn().with_context(|| {
            format!(
                "cannot start {}; build it, or pass --fcfaas",
                binary.display()
            )
        })?;
        let mut daemon = Self {
            endpoint: String::new(),
            process,
            folder,
        };
        loop {
            let has_ended = daemon.process.try_wait()?.is_some();
            let log = daemon.log();
            ensure!(!has_ended, "the daemon ended: {log}");
            let announcement = log.split_once("listening on ");
            if let Some((endpoint, _)) = announcement.and_then(|(_, rest)| rest.split_once(' ')) {
                endpoint.clone_into(&mut daemon.endpoint);
                return Ok(daemon);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}
