//! Rewinding, against the other ways to isolate requests and against its targets.

mod comparison;
mod endurance;
mod faults;
mod footprint;
mod function;
mod pages;
mod report;
pub mod subject;
mod targets;
mod workloads;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use self::comparison::{Comparison, Pace};
use self::function::Mode;
use self::workloads::{Weight, Workload};
use crate::client::{Client, Host};
use crate::daemon::Daemon;

/// What to measure, and on what.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The daemon to start [default: the fcfaas beside this program]
    #[arg(long, value_name = "PATH")]
    fcfaas: Option<PathBuf>,
    /// Its backend
    #[arg(long, default_value = "process")]
    backend: String,
    /// Use a running daemon instead; its processes are then not watched
    #[arg(long, value_name = "URL", conflicts_with_all = ["fcfaas", "backend"])]
    // Not `endpoint`, which under `fcfaas bench` would inherit the clients' default.
    attach: Option<String>,
    /// Run only these experiments
    #[arg(long, value_delimiter = ',', value_name = "EXPERIMENT")]
    only: Vec<Experiment>,
    /// Compare only on these workloads
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(workloads::all().iter().map(|it| it.name)))]
    workload: Vec<String>,
    /// Compare only these modes with plain reuse
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Take fewer samples; an emulated daemon always gets fewer still
    #[arg(long)]
    quick: bool,
    /// Print the raw samples as JSON
    #[arg(long)]
    json: bool,
    /// Only download the Python packages, for a later run without a network
    #[arg(long)]
    fetch: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Experiment {
    /// The time of each request when the next follows at once
    BackToBack,
    /// The latency of longer handlers, on an idle instance
    Latency,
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

/// What the experiments share.
struct Bench {
    client: Client,
    host: Host,
    daemon: Option<Daemon>,
    is_quick: bool,
}

impl Bench {
    fn start(args: &Args) -> Result<Self> {
        let (client, daemon) = match &args.attach {
            Some(endpoint) => (Client::new(endpoint), None),
            None => {
                let daemon = Daemon::start(args.fcfaas.as_deref(), &args.backend, "")?;
                (Client::new(&daemon.endpoint), Some(daemon))
            }
        };
        let host = client.host()?;
        Ok(Self {
            is_quick: args.quick,
            client,
            host,
            daemon,
        })
    }

    /// The count that suits this run.
    fn count(&self, [full, quick, emulated]: [u32; 3]) -> u32 {
        match (self.host.emulated, self.is_quick) {
            (true, _) => emulated,
            (false, true) => quick,
            (false, false) => full,
        }
    }

    fn has_vms(&self) -> bool {
        self.host.backend != "process"
    }
}

/// Every sample of a run.
#[derive(Serialize)]
struct Results {
    host: Host,
    back_to_back: Vec<Comparison>,
    latency: Vec<Comparison>,
    sweep: Vec<Comparison>,
    pages: Option<pages::Pages>,
    faults: Vec<faults::Faults>,
    memory: Option<footprint::Footprint>,
    endurance: Option<endurance::Endurance>,
}

/// Runs the benchmark, and prints its report. A missed target is no error; a wrong
/// answer is, and so is a mode that did not isolate as it should.
pub fn run(args: &Args) -> Result<()> {
    if args.fetch {
        return workloads::all().iter().try_for_each(Workload::fetch);
    }
    ensure!(
        !args.only.contains(&Experiment::Pages) || rustix::process::geteuid().is_root(),
        "the pages experiment traces a process, so run it as root"
    );
    let bench = Bench::start(args)?;
    let results = measure(&bench, args).inspect_err(|_| {
        if let Some(daemon) = &bench.daemon {
            eprintln!("The daemon's log:\n{}", daemon.log());
        }
    })?;
    let targets = targets::judge(&results);
    if args.json {
        println!(
            "{}",
            serde_json::json!({"samples": results, "targets": targets})
        );
    } else {
        print!("{}", report::render(&results, &targets));
    }
    Ok(())
}

fn measure(bench: &Bench, args: &Args) -> Result<Results> {
    let runs = |experiment| args.only.is_empty() || args.only.contains(&experiment);
    let is_wanted =
        |mode: &Mode| *mode == Mode::Reuse || args.mode.is_empty() || args.mode.contains(mode);
    let modes: Vec<_> = Mode::value_variants()
        .iter()
        .copied()
        .filter(is_wanted)
        .collect();
    let chosen = |experiment, suits: fn(&Workload) -> bool| {
        let is_named = |it: &Workload| {
            args.workload.is_empty() || args.workload.iter().any(|name| name == it.name)
        };
        let all = workloads::all().into_iter();
        all.filter(move |it| runs(experiment) && suits(it) && is_named(it))
    };
    let compare = |pace, workload| Comparison::measure(bench, &workload, &modes, pace);
    let sweep = workloads::sweep()
        .into_iter()
        .filter(|_| runs(Experiment::Sweep));
    let is_root = rustix::process::geteuid().is_root();
    Ok(Results {
        host: bench.host.clone(),
        back_to_back: chosen(Experiment::BackToBack, |it| {
            it.weight == Weight::Light || it.name == workloads::FILL
        })
        .map(|workload| compare(Pace::BackToBack, workload))
        .collect::<Result<_>>()?,
        latency: chosen(Experiment::Latency, |it| it.weight == Weight::Heavy)
            .map(|workload| compare(Pace::Idle, workload))
            .collect::<Result<_>>()?,
        sweep: sweep
            .map(|workload| compare(Pace::BackToBack, workload))
            .collect::<Result<_>>()?,
        pages: (runs(Experiment::Pages) && is_root)
            .then(|| pages::measure(bench))
            .transpose()?,
        faults: chosen(Experiment::Faults, faults::suits)
            .map(|workload| faults::measure(bench, &workload))
            .collect::<Result<_>>()?,
        memory: runs(Experiment::Memory)
            .then(|| footprint::measure(bench))
            .transpose()?
            .flatten(),
        endurance: runs(Experiment::Endurance)
            .then(|| endurance::measure(bench))
            .transpose()?,
    })
}
