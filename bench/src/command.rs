//! The command line. Its comments are the help text.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::benchmark::Benchmark;
use crate::interruption;
use crate::render::{make_folder, text, write_plots};
use crate::rig::Setup;
use crate::suite::{self, compare};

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

impl Bench {
    /// Runs the command, and prints its result. It blocks, so call it outside a runtime.
    ///
    /// A benchmark starts its daemons by running this program again. Those processes call `worker`.
    pub fn run(&self, worker: fn(&[OsString]) -> Result<()>) -> Result<()> {
        ensure!(
            self.command.is_none() || self.suite == suite::Args::default(),
            "--out, --only, --trace and --function are for the suite, and not for one command"
        );
        if !matches!(self.command, Some(Command::Worker { .. })) {
            interruption::catch()?;
            // Hundreds of clients may run at once, each with the descriptors of its own runtime.
            let mut files = getrlimit(Resource::Nofile);
            files.current = files.maximum;
            setrlimit(Resource::Nofile, files)?;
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
