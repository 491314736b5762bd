//! The command line. Its comments are the help text.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::findings::Findings;
use crate::render::{svg, text};
use crate::rig::Setup;
use crate::suite::{self, compare};
use crate::{
    codec, density, interruption, invoke, libraries, memory, replay, rewind, start, throughput,
    workflow,
};

/// The arguments of `fcfaas bench`.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Bench {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    suite: suite::Args,
    #[command(flatten)]
    setup: Setup,
    /// Print JSON, with the raw samples
    #[arg(long, global = true)]
    json: bool,
    /// Also write each plot in this folder, as SVG
    #[arg(long, global = true, value_name = "DIR")]
    plots: Option<PathBuf>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show what changed between two runs of the suite, with confidence intervals
    Compare(compare::Args),
    /// A process that a benchmark starts
    #[command(hide = true)]
    Worker {
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    #[command(flatten)]
    One(Benchmark),
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Benchmark {
    /// Time each kind of start to its first response, by phase
    Start(start::Args),
    /// Time starts at 1, 10 and 100 at once
    Bursts(start::bursts::Args),
    /// Time starts by the guest's size, and by where its snapshot was taken
    Snapshots,
    /// Time the host's half of a start on Firecracker, where no guest need run
    Paused,
    /// Measure snapshots, dedup and copy-on-write, and memory beside plain clones and KSM
    Memory,
    /// Measure the memory of many idle functions, and how dedup and wake scale
    Density(density::Args),
    /// Measure the patch codec on real guest memory
    Codec(codec::Args),
    /// Time a warm request beside a bare HTTP echo, and by the size of its payload
    Invoke,
    /// Compare rewinding with other ways to isolate requests
    Rewind(rewind::Args),
    /// Check the results of 130 popular libraries, and how much of their init is shared
    Libraries(libraries::Args),
    /// Time a workflow's hops beside a VM for each function, and a Map of tasks that sleep
    Workflow(workflow::Args),
    /// Replay a trace under the memory policy and its alternatives
    Replay(replay::Args),
    /// Measure requests a second against cores, and latency against load
    Throughput,
}

impl Bench {
    /// Runs the command, and prints its result. It blocks, so call it outside a runtime.
    ///
    /// A benchmark starts this program again for its daemons, and `worker` is what those run.
    pub fn run(&self, worker: fn(&[OsString]) -> Result<()>) -> Result<()> {
        ensure!(
            self.command.is_none() || self.suite == suite::Args::default(),
            "--out, --only, --trace and --function are for the suite, and not for one command"
        );
        if !matches!(self.command, Some(Command::Worker { .. })) {
            interruption::catch()?;
        }
        let plots = self.plots.as_deref();
        plots.into_iter().try_for_each(make_folder)?;
        let result = match &self.command {
            Some(Command::Worker { arguments }) => return worker(arguments),
            None => suite::run(&self.suite, &self.setup, plots, self.json)?,
            Some(Command::Compare(args)) => compare::run(args, self.json)?,
            Some(Command::One(benchmark)) => {
                let findings = benchmark.run(&self.setup)?;
                write_plots(&findings, plots)?;
                match self.json {
                    true => serde_json::to_string(&findings)? + "\n",
                    false => text::findings(&findings),
                }
            }
        };
        match io::stdout().write_all(result.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

impl Benchmark {
    /// A missed target is no error. A wrong answer is, and so is a start of the wrong kind.
    pub fn run(&self, setup: &Setup) -> Result<Findings> {
        let outcome = match self {
            Self::Start(args) => start::run(args, setup),
            Self::Bursts(args) => start::bursts::run(args, setup),
            Self::Snapshots => start::snapshots::run(setup),
            Self::Paused => start::paused::run(setup),
            Self::Memory => memory::run(setup),
            Self::Density(args) => density::run(args, setup),
            Self::Codec(args) => codec::run(args, setup),
            Self::Invoke => invoke::run(setup),
            Self::Rewind(args) => rewind::run(args, setup),
            Self::Libraries(args) => libraries::run(args, setup),
            Self::Workflow(args) => workflow::run(args, setup),
            Self::Replay(args) => replay::run(args, setup),
            Self::Throughput => throughput::run(setup),
        };
        // Whatever failed after a signal, that was the cause.
        interruption::check().and(outcome)
    }
}

pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))
}

pub(crate) fn write_plots(findings: &Findings, folder: Option<&Path>) -> Result<()> {
    for (folder, chart) in folder
        .iter()
        .flat_map(|it| findings.charts.iter().map(move |c| (it, c)))
    {
        let path = folder.join(format!("{}.svg", chart.id));
        fs::write(&path, svg::draw(chart)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
