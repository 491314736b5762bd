//! Rewinding, against the other ways to isolate requests and against its targets.

mod comparison;
mod emulator;
mod endurance;
mod faults;
mod footprint;
mod function;
mod pages;
mod report;
mod services;
pub mod subject;
mod targets;
mod turns;
mod workloads;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use self::comparison::{Comparison, Pace};
pub use self::function::GROUNDHOG_VARIABLE;
pub(crate) use self::function::Mode;
use self::workloads::{Weight, Workload};
use crate::client::{Client, Host};
use crate::daemon::Daemon;
use crate::findings::Findings;
use crate::processes::descendants;
use crate::rig::{Rig, Setup, require_root};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Use a running daemon instead, which has no `groundhog` and whose processes are not watched
    #[arg(long, value_name = "URL")]
    // Not named `endpoint`, as clap would then give it the default of the global `--endpoint`.
    attach: Option<String>,
    /// Run only these experiments
    #[arg(long, value_delimiter = ',', value_name = "EXPERIMENT")]
    only: Vec<Experiment>,
    /// Compare only on these workloads
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(workloads::all().iter().map(|it| it.name)))]
    workload: Vec<String>,
    /// Of the AWS calls, make only those to these services
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(services::names()))]
    service: Vec<String>,
    /// Compare only these modes with plain reuse
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Only download the workloads' packages, for a later run without a network
    #[arg(long)]
    fetch: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Experiment {
    /// The time of each request when the next follows at once
    BackToBack,
    /// The latency of longer handlers, on an idle instance
    Latency,
    /// The latency of one AWS call, with and without a warm-up
    Services,
    /// The latency of a call with no warm-up, in both languages, for the other services that
    /// Node.js bundles
    OtherServices,
    /// The latency of a FastAPI and an Express service that also query PostgreSQL
    Applications,
    /// A no-op beside AWS's runtime interface emulator, if aws-lambda-rie is on PATH
    Emulator,
    /// Back to back, by dirty pages and by the size of the address space
    Sweep,
    /// A rewind of 1,000 pages, under this kernel and without a daemon
    Pages,
    /// Page faults in the first request and in later ones
    Faults,
    /// The memory that rewinding adds
    Memory,
    /// Growth over 100,000 requests
    Endurance,
}

/// The daemon and the settings that all experiments use.
struct Testbed {
    client: Client,
    host: Host,
    daemon: Option<Daemon>,
    is_quick: bool,
}

impl Testbed {
    fn start(args: &Args, setup: &Setup) -> Result<Self> {
        let (client, daemon) = match &args.attach {
            Some(endpoint) => (Client::new(endpoint), None),
            None => {
                // Allow a pool, so that the restart mode has one as it would in production.
                let Rig { client, daemon, .. } = Rig::start(setup, "max_pooled = 4")?;
                (client, Some(daemon))
            }
        };
        let host = client.host()?;
        Ok(Self {
            is_quick: setup.quick,
            client,
            host,
            daemon,
        })
    }

    /// Picks the count for a full, a quick or an emulated run.
    fn count(&self, [full, quick, emulated]: [u32; 3]) -> u32 {
        match (self.host.emulated, self.is_quick) {
            (true, _) => emulated,
            (false, true) => quick,
            (false, false) => full,
        }
    }

    /// The daemon's descendants. Those of an attached daemon are not known.
    fn processes(&self) -> Vec<u32> {
        Vec::from_iter(self.daemon.iter().flat_map(|it| descendants(it.pid())))
    }

    fn processes_since(&self, earlier: &[u32]) -> impl Iterator<Item = u32> {
        let now = self.processes().into_iter();
        now.filter(|pid| !earlier.contains(pid))
    }

    fn temp_function(&self, label: &str) -> TempFunction<'_> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let number = CREATED.fetch_add(1, Ordering::Relaxed);
        TempFunction {
            name: format!("bench-{}-{number}-{label}", std::process::id()),
            client: &self.client,
        }
    }
}

/// A unique name for a function. Dropping this deletes the function.
struct TempFunction<'a> {
    name: String,
    client: &'a Client,
}

impl Drop for TempFunction<'_> {
    fn drop(&mut self) {
        // This fails only if the deploy or the daemon failed, which is already reported.
        let _ = self.client.delete(&self.name);
    }
}

/// Finds a free loopback port, for a program that cannot be given a listening socket.
fn free_port() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok(listener.local_addr()?.port())
}

#[derive(Serialize)]
struct Results {
    host: Host,
    back_to_back: Vec<Comparison>,
    latency: Vec<Comparison>,
    emulator: Option<emulator::Times>,
    services: Vec<services::Calls>,
    sweep: Vec<Comparison>,
    pages: Option<pages::Pages>,
    faults: Vec<faults::Faults>,
    memory: Option<footprint::Footprint>,
    endurance: Option<endurance::Endurance>,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    if args.fetch {
        for workload in workloads::all() {
            workload.wheel()?;
        }
        services::fetch()?;
        let mut findings = Findings::default();
        findings.unless_unavailable("AWS's emulator", emulator::fetch())?;
        return Ok(findings);
    }
    let testbed = Testbed::start(args, setup)?;
    let mut findings = Findings::on(&testbed.host);
    let results = measure(&testbed, args, &mut findings)?;
    report::add(&results, &mut findings);
    findings.targets = targets::judge(&results);
    findings.samples = serde_json::to_value(&results)?;
    Ok(findings)
}

/// Runs the chosen experiments. Parts that this host cannot build or run are noted in `findings`.
fn measure(testbed: &Testbed, args: &Args, findings: &mut Findings) -> Result<Results> {
    let has_groundhog = args.attach.is_none();
    let runs = |experiment| {
        (args.only.is_empty() || args.only.contains(&experiment))
            && (has_groundhog || experiment != Experiment::Faults)
    };
    let is_wanted =
        |mode: &Mode| *mode == Mode::Reuse || args.mode.is_empty() || args.mode.contains(mode);
    let mut modes = Mode::value_variants().to_vec();
    modes.retain(|mode| is_wanted(mode) && (has_groundhog || *mode != Mode::Groundhog));
    let chosen = |experiment, suits: fn(&Workload) -> bool| {
        let is_named = |it: &Workload| {
            args.workload.is_empty() || args.workload.iter().any(|name| name == it.name)
        };
        let all = workloads::all().into_iter();
        all.filter(move |it| runs(experiment) && suits(it) && is_named(it))
    };
    let mut compare = |pace, modes: &[Mode], workloads: Vec<Workload>| -> Result<Vec<_>> {
        let each = |it: &Workload| {
            let comparison = Comparison::measure(testbed, it, modes, pace);
            findings.unless_unavailable(it.name, comparison).transpose()
        };
        workloads.iter().filter_map(each).collect()
    };
    let light = chosen(Experiment::BackToBack, |it| {
        it.weight == Weight::Light || it.name == workloads::FILL
    });
    let back_to_back = compare(Pace::BackToBack, &modes, light.collect())?;
    let heavy = chosen(Experiment::Latency, |it| it.weight == Weight::Heavy);
    let latency = compare(Pace::Idle, &modes, heavy.collect())?;

    let mut points = Vec::from(workloads::sweep());
    points.retain(|_| runs(Experiment::Sweep));
    let mut swept = modes.clone();
    swept.retain(|&it| it != Mode::Caller);
    if testbed.is_quick {
        points.truncate(3);
        swept.retain(|it| !matches!(it, Mode::Fork | Mode::Restart));
    }
    let sweep = compare(Pace::BackToBack, &swept, points)?;
    let pages = runs(Experiment::Pages).then(|| {
        let pages = require_root().and_then(|()| pages::measure(testbed));
        findings.unless_unavailable("the bare rewind of 1,000 pages", pages)
    });
    Ok(Results {
        host: testbed.host.clone(),
        back_to_back,
        latency,
        emulator: runs(Experiment::Emulator)
            .then(|| findings.unless_unavailable("AWS's emulator", emulator::measure(testbed)))
            .transpose()?
            .flatten(),
        services: services::measure(testbed, runs, &args.service, findings)?,
        sweep,
        pages: pages.transpose()?.flatten(),
        faults: chosen(Experiment::Faults, faults::suits)
            .map(|workload| faults::measure(testbed, &workload))
            .collect::<Result<_>>()?,
        memory: runs(Experiment::Memory)
            .then(|| footprint::measure(testbed))
            .transpose()?
            .flatten(),
        endurance: runs(Experiment::Endurance)
            .then(|| endurance::measure(testbed))
            .transpose()?,
    })
}
