//! A daemon with VMs that changes no instance unasked, and requests that are checked and timed.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{Client, Deployed, Host, Instance, Reply, Start};
use crate::daemon::Daemon;
use crate::processes::Activity;
use crate::stats::millis;

const KEEP_EVERYTHING: &str = "keep_alive_seconds = 86400\nkeep_dedup_seconds = 86400\n";
pub(crate) const NO_POOL: &str = "max_pooled = 0\n";
/// Ten ticks of the kernel's accounts of processor time.
const QUIET_SPELL: Duration = Duration::from_millis(100);
const SETTLING: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(60);

/// The daemons to start.
#[derive(Debug, clap::Args)]
pub(crate) struct RigArgs {
    /// The daemon to start [default: the fcfaas beside this program]
    #[arg(long, value_name = "PATH")]
    fcfaas: Option<PathBuf>,
    /// Its backend, which must have VMs
    #[arg(long, default_value = "auto")]
    backend: String,
    /// Add a line to its configuration, such as memory_budget_mib=4096
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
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
    unsettled: AtomicU32,
}

impl Rig {
    /// `settings` are whole lines of the configuration file.
    pub fn start(args: &RigArgs, settings: &str) -> Result<Self> {
        let settings = [KEEP_EVERYTHING, settings, &args.set.join("\n")].concat();
        let daemon = Daemon::start(args.fcfaas.as_deref(), &args.backend, &settings)?;
        let client = Client::new(&daemon.endpoint);
        let host = client.host()?;
        ensure!(
            host.backend != "process",
            "the process backend has no snapshots; pass --backend firecracker or qemu"
        );
        Ok(Self {
            client,
            host,
            daemon,
            unsettled: AtomicU32::new(0),
        })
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
            if now.is_quiet_since(&earlier) {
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

/// A report's warning, if some samples may have competed with background work.
pub(crate) fn unsettled_notice(count: u32) -> String {
    match count {
        0 => String::new(),
        _ => format!("Samples taken before the daemon had come to rest: {count}.\n"),
    }
}

/// Runs `work` on `count` threads.
pub(crate) fn at_once<T: Send>(count: u32, work: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        let outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes
            .map(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
