//! A daemon that changes no instance unasked, and requests that are checked and timed.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{Client, Deployed, Host, Instance, Reply, Start};
use crate::daemon::Daemon;
use crate::findings::Unavailable;
use crate::processes::Activity;
use crate::stats::millis;

/// Unless a benchmark says otherwise.
const STILL: &str =
    "idle_seconds = 86400\nkeep_alive_seconds = 86400\nkeep_dedup_seconds = 86400\nmax_pooled = 0";
/// Ten ticks of the kernel's accounts of processor time.
const QUIET_SPELL: Duration = Duration::from_millis(100);
const SETTLING: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(60);
/// What a daemon may hold itself: its bases and snapshots.
const DAEMON_BYTES: u64 = 512 << 20;

/// What every benchmark takes.
#[derive(Debug, clap::Args)]
pub(crate) struct Setup {
    /// Take few samples, so that the suite ends in minutes
    #[arg(long, global = true)]
    pub quick: bool,
    /// What runs the guests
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
        let lines = STILL
            .lines()
            .chain(settings.lines())
            .chain(setup.set.iter().map(String::as_str));
        let daemon = Daemon::start(setup.program()?, &setup.backend, snapshot, lines)?;
        let client = Client::new(&daemon.endpoint);
        Ok(Self {
            host: client.host()?,
            is_quick: setup.quick,
            unsettled: AtomicU32::new(0),
            client,
            daemon,
        })
    }

    /// The same, for a benchmark that needs snapshots.
    pub fn with_vms(setup: &Setup, settings: &str) -> Result<Self> {
        let why = "the process backend has no snapshots; pass --backend firecracker or qemu";
        ensure!(setup.backend != "process", Unavailable(why.to_owned()));
        Self::start(setup, settings)
    }

    /// The number that suits this run. Four is the least that gives a confidence interval.
    pub fn rounds(&self, native: u32, emulated: u32) -> u32 {
        match (self.is_quick, self.host.emulated) {
            (true, true) => 4,
            (true, false) => native.min(8),
            (false, true) => emulated,
            (false, false) => native,
        }
    }

    pub fn budget_mib(&self) -> Result<usize> {
        Ok((self.client.capacity()?.memory.budget_bytes >> 20).try_into()?)
    }

    /// About how many instances of 128 MB can run at once.
    pub fn room_for_instances(&self) -> Result<usize> {
        let capacity = self.client.capacity()?;
        let room = capacity.memory.budget_bytes.saturating_sub(DAEMON_BYTES);
        let count = room.checked_div(capacity.small_instance_bytes);
        Ok(count.context("an instance reserves nothing")?.try_into()?)
    }

    /// Each has connected.
    pub fn clients(&self, count: usize) -> Result<Vec<Client>> {
        let connect = |client: Client| client.host().map(|_| client);
        (0..count)
            .map(|_| connect(Client::new(&self.daemon.endpoint)))
            .collect()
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

    /// The milliseconds that `work` takes once the daemon is at rest.
    pub fn time<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
        self.settle();
        // So that no sample pays for a new connection.
        self.client.host()?;
        let started = Instant::now();
        let outcome = work()?;
        Ok((millis(started.elapsed()), outcome))
    }

    /// Waits for background work to end: refills, merges and the teardown of VMMs.
    pub fn settle(&self) {
        let started = Instant::now();
        let mut earlier = Activity::under(self.daemon.pid());
        while started.elapsed() < SETTLING {
            sleep(QUIET_SPELL);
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

    /// How often the daemon did not come to rest in time.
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
        ensure!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(QUIET_SPELL);
    }
    Ok(())
}

pub(crate) fn require_root() -> Result<()> {
    let why = "it looks into other processes, which needs root";
    ensure!(
        rustix::process::geteuid().is_root(),
        Unavailable(why.to_owned())
    );
    Ok(())
}
