//! `bench`, and its worker processes, which measure things that fcfaas itself never does.

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;
use fcfaas_bench::{Bench, GROUNDHOG_VARIABLE};
use fcfaas_engine::launcher::{Baselines, StartFrom};

use super::args::{HostArgs, ServeArgs};
use super::{paused, serve};

#[derive(Parser)]
#[command(no_binary_name = true)]
enum Worker {
    /// A daemon on loopback, with the benchmarks' baselines
    Serve {
        #[arg(long, default_value = "function")]
        start_from: StartFrom,
        /// Run no guests, so that only the daemon's own work is measured
        #[arg(long)]
        fake: bool,
        #[command(flatten)]
        serve: ServeArgs,
    },
    /// Loads snapshots into Firecracker, and never resumes them
    LoadPaused {
        #[arg(long, value_delimiter = ',')]
        pages: Vec<u16>,
        #[arg(long)]
        samples: u32,
        #[command(flatten)]
        host: HostArgs,
    },
}

pub fn run(bench: &Bench) -> Result<()> {
    fcfaas_vmm::host::raise_descriptor_limit()?;
    bench.run(run_worker)
}

fn run_worker(arguments: &[OsString]) -> Result<()> {
    match Worker::try_parse_from(arguments)? {
        Worker::Serve {
            start_from,
            fake,
            serve,
        } => {
            let mut config = serve.config()?;
            config.listen = ([127, 0, 0, 1], 0).into();
            config.is_fake = fake;
            config.baselines = Some(Baselines {
                start_from,
                groundhog_variable: GROUNDHOG_VARIABLE,
            });
            serve::run(config)
        }
        Worker::LoadPaused {
            pages,
            samples,
            host,
        } => paused::run(&host.config()?, &pages, samples),
    }
}
