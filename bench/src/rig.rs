//! A daemon whose instances change only when a benchmark asks, with checked and timed requests.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use serde_json::{Value, json};

use crate::client::{Client, Deployed, Host, Instance, Reply, Start};
use crate::daemon::Daemon;
use crate::findings::Unavailable;
use crate::processes::Activity;
use crate::stats::millis;

/// Settings that keep the policy from changing instances. A benchmark may override them.
const PASSIVE_SETTINGS: &str =
    "idle_seconds = 86400\nkeep_alive_seconds = 86400\nkeep_dedup_seconds = 86400\nmax_pooled = 0";
/// The period over which idleness is judged: ten ticks of the kernel's processor-time accounting.
const IDLE_PERIOD: Duration = Duration::from_millis(100);
const MAX_SETTLING: Duration = Duration::from_secs(20);
const MAX_WAIT: Duration = Duration::from_secs(60);
/// The memory set aside for the daemon's bases and snapshots, and kept back for a request's growth.
const DAEMON_BYTES: u64 = 2 << 30;

/// The options that every benchmark takes.
#[derive(Debug, clap::Args)]
pub(crate) struct Setup {
    /// Take few samples, so that the suite ends in minutes
    #[arg(long, global = true)]
    pub quick: bool,
    /// The backend that runs the guests
    #[arg(long, global = true, env = "FCFAAS_BACKEND", default_value = "auto")]
    #[arg(value_parser = ["auto", "firecracker", "qemu", "process"])]
    pub backend: String,
    /// Add a line to each daemon's configuration, such as memory_budget_mib=4096
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The daemon to measure [default: this program]
    #[arg(long, global = true, value_name = "PATH")]
    fcfaas: Option<PathBuf>,
}

impl Setup {
    pub fn program(&self) -> Result<PathBuf> {
        Ok(self.fcfaas.clone().map_or_else(std::env::current_exe, Ok)?)
    }
}

/// A request, and its right answer.
pub(crate) struct Call {
    pub function: String,
    pub event: Value,
    pub answer: u64,
}

pub(crate) struct Rig {
    pub client: Client,
    pub host: Host,
    pub daemon: Daemon,
    pub is_quick: bool,
    unsettled: AtomicU32,
}

impl Rig {
    /// `settings` are whole lines of the configuration file.
    pub fn start(setup: &Setup, settings: &str) -> Result<Self> {
        Self::start_from(setup, "function", settings)
    }

    /// Starts a daemon whose instances start from the `function`'s snapshot, a `base` or `nothing`.
    pub fn start_from(setup: &Setup, snapshot: &str, settings: &str) -> Result<Self> {
        Self::start_with(
            setup,
            &["--start-from", snapshot],
            &format!("{PASSIVE_SETTINGS}\n{settings}"),
        )
    }

    /// Starts a daemon whose policy acts as it does for a user.
    pub fn with_defaults(setup: &Setup, settings: &str) -> Result<Self> {
        Self::start_with(setup, &[], settings)
    }

    pub fn start_with(setup: &Setup, flags: &[&str], settings: &str) -> Result<Self> {
        let lines = settings.lines().chain(setup.set.iter().map(String::as_str));
        let daemon = Daemon::start(setup.program()?, &setup.backend, flags, lines)?;
        let client = Client::new(&daemon.endpoint);
        Ok(Self {
            host: client.host()?,
            is_quick: setup.quick,
            unsettled: AtomicU32::new(0),
            client,
            daemon,
        })
    }

    /// As [`Daemon::restart_after`].
    pub fn restart_after(&mut self, change: impl FnOnce(&Path) -> Result<()>) -> Result<Duration> {
        let took = self.daemon.restart_after(change)?;
        self.client = Client::new(&self.daemon.endpoint);
        Ok(took)
    }

    /// Like [`Self::start`], for a benchmark that needs snapshots.
    pub fn with_vms(setup: &Setup, settings: &str) -> Result<Self> {
        let why = "the process backend has no snapshots; pass --backend firecracker or qemu";
        ensure!(setup.backend != "process", Unavailable(why.to_owned()));
        Self::start(setup, settings)
    }

    /// The number of rounds for this run. Four is the fewest that give a confidence interval.
    pub fn rounds(&self, native: u32, emulated: u32) -> u32 {
        match (self.is_quick, self.host.emulated) {
            (true, true) => 4,
            (true, false) => native.min(8),
            (false, true) => emulated,
            (false, false) => native,
        }
    }

    pub fn takes_few_samples(&self) -> bool {
        self.is_quick || self.host.emulated
    }

    pub fn budget_mib(&self) -> Result<usize> {
        Ok((self.client.capacity()?.memory.budget_bytes >> 20).try_into()?)
    }

    /// About how many instances of 128 MB can run at once.
    pub fn room_for_instances(&self) -> Result<usize> {
        let capacity = self.client.capacity()?;
        let room = capacity.memory.budget_bytes.saturating_sub(DAEMON_BYTES);
        let count = room.checked_div(2 * capacity.small_instance_bytes);
        Ok(count.context("an instance reserves nothing")?.try_into()?)
    }

    /// Creates clients that have each already connected.
    pub fn clients(&self, count: usize) -> Result<Vec<Client>> {
        let connect = |client: Client| client.host().map(|_| client);
        let clients = (0..count).map(|_| Client::new(&self.daemon.endpoint));
        clients.map(connect).collect()
    }

    /// Deploys a Python package whose handler is `app.handler`.
    pub fn deploy(&self, name: &str, zip: &[u8], isolation: &str) -> Result<Deployed> {
        let settings = json!({
            "runtime": "python3",
            "handler": "app.handler",
            "memory_mb": 128,
            "timeout_seconds": 300,
            "isolation": isolation,
        });
        let deployed = self.client.deploy(name, zip, &settings);
        let deployed = deployed.with_context(|| format!("cannot deploy {name}"))?;
        ensure!(
            deployed.isolation == isolation,
            "{name} cannot have {isolation} isolation: {:?}",
            deployed.warnings
        );
        Ok(deployed)
    }

    /// Fails on a wrong answer, and on a start of another kind.
    pub fn call(&self, call: &Call, start: Start) -> Result<Reply<u64>> {
        let (name, answer) = (&call.function, call.answer);
        let reply = self.client.invoke(name, &call.event.to_string());
        let reply: Reply<u64> = reply.with_context(|| self.explain(name))?;
        let (result, kind) = (reply.result, reply.start);
        ensure!(result == answer, "{name} answered {result}, not {answer}");
        ensure!(
            kind == start,
            "{}: the start was {kind:?}, not {start:?}",
            self.explain(name)
        );
        Ok(reply)
    }

    /// Waits until the daemon is idle, and returns the milliseconds that `work` then takes.
    pub fn time<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
        self.settle();
        // Connect first, so that no sample includes a new connection.
        self.client.host()?;
        let started = Instant::now();
        let outcome = work()?;
        Ok((millis(started.elapsed()), outcome))
    }

    /// Waits for background work to end: refills, merges and the teardown of VMMs.
    pub fn settle(&self) {
        let started = Instant::now();
        let mut earlier = Activity::under(self.daemon.pid());
        while started.elapsed() < MAX_SETTLING {
            sleep(IDLE_PERIOD);
            let now = Activity::under(self.daemon.pid());
            // A refill begins with a pause, in which the daemon looks quiet.
            let is_refilling = || self.client.capacity().is_ok_and(|it| it.is_refilling);
            if now.is_quiet_since(&earlier) && !is_refilling() {
                return;
            }
            earlier = now;
        }
        self.unsettled.fetch_add(1, Ordering::Relaxed);
    }

    /// How often the daemon did not become idle in time.
    pub fn unsettled(&self) -> u32 {
        self.unsettled.load(Ordering::Relaxed)
    }

    pub fn instances_of(&self, function: &str) -> Result<Vec<Instance>> {
        let mut instances = self.client.instances()?;
        instances.retain(|it| it.function == function);
        Ok(instances)
    }

    fn explain(&self, function: &str) -> String {
        let log = self.daemon.log();
        let complaints = log.lines().filter(|line| !line.contains("INFO"));
        let lines: Vec<_> = complaints.rev().take(5).collect();
        format!("a request to {function} went wrong (last logged: {lines:?})")
    }
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds()? {
        ensure!(started.elapsed() < MAX_WAIT, "gave up waiting until {what}");
        sleep(IDLE_PERIOD);
    }
    Ok(())
}

pub(crate) fn require_root() -> Result<()> {
    let why = "it looks into other processes, which needs root";
    ensure!(geteuid().is_root(), Unavailable(why.to_owned()));
    Ok(())
}
