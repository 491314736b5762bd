//! A daemon that lasts as long as a benchmark.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::processes::ChildGuard;
use crate::{interruption, processes};

/// The arguments that precede a worker's own.
pub(crate) const WORKER: [&str; 3] = ["bench", "worker", "--"];

pub(crate) struct Daemon {
    pub endpoint: String,
    pub program: PathBuf,
    command: Command,
    process: ChildGuard,
    folder: TempDir,
}

impl Daemon {
    /// Starts `program` on a free loopback port, and with a state folder of its own. `settings`
    /// are lines of its [`configuration`].
    pub fn start<'a>(
        program: PathBuf,
        backend: &str,
        flags: &[&str],
        settings: impl Iterator<Item = &'a str>,
    ) -> Result<Self> {
        processes::check_kernel()?;
        let folder = TempDir::with_prefix_in("fcfaas-bench-", disk_folder())?;
        let [config, state, log] = ["config.toml", "state", "log"].map(|it| folder.path().join(it));
        fs::write(&config, configuration(settings))?;
        let mut serve = Command::new(&program);
        serve.args(WORKER).arg("serve");
        serve.args(["--backend", backend]).args(flags);
        serve.arg("--config").arg(config);
        serve.arg("--state-dir").arg(state);
        serve.env("FCFAAS_LOG", "info");
        // In the container, that cgroup belongs to the service.
        serve.env_remove("FCFAAS_DELEGATED_CGROUP");
        serve.stdin(Stdio::null()).stderr(File::create(log)?);
        let process = serve
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let mut daemon = Self {
            endpoint: String::new(),
            program,
            command: serve,
            process: ChildGuard(process, Signal::TERM),
            folder,
        };
        daemon.wait_until_listening().map(|()| daemon)
    }

    /// Stops the daemon, lets `change` edit its state folder, and returns how long a start takes.
    pub fn restart_after(&mut self, change: impl FnOnce(&Path) -> Result<()>) -> Result<Duration> {
        kill_process(Pid::from_child(&self.process.0), Signal::TERM)?;
        self.process.0.wait()?;
        change(&self.state_dir())?;
        self.command
            .stderr(File::create(self.folder.path().join("log"))?);
        let began = Instant::now();
        self.process.0 = self.command.spawn()?;
        self.wait_until_listening().map(|()| began.elapsed())
    }

    /// The variable takes effect at the next restart.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.command.env(name, value);
    }

    fn wait_until_listening(&mut self) -> Result<()> {
        loop {
            interruption::check()?;
            let has_ended = self.process.0.try_wait()?.is_some();
            let log = self.log();
            ensure!(!has_ended, "the daemon ended: {}", log.trim());
            let announcement = log.split_once("listening on ");
            if let Some((endpoint, _)) = announcement.and_then(|(_, rest)| rest.split_once(' ')) {
                endpoint.clone_into(&mut self.endpoint);
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

/// Where state folders go. `/tmp` is often in memory, where a daemon's state never is.
pub(crate) fn disk_folder() -> PathBuf {
    let chosen = std::env::var_os("TMPDIR").filter(|it| !it.is_empty());
    chosen.map_or("/var/tmp".into(), PathBuf::from)
}

/// Joins `lines` into a configuration file. If a key is repeated, its last line is used.
pub(crate) fn configuration<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let by_key = BTreeMap::from_iter(lines.map(|it| (it.split('=').next().map(str::trim), it)));
    Vec::from_iter(by_key.into_values()).join("\n")
}
