//! The patch codec on real guest memory, against its rivals and its targets.

mod capture;
mod corpus;
mod guest_memory;
mod report;
mod rivals;
mod scenario;

use std::path::PathBuf;

use anyhow::Result;

use self::corpus::Corpus;

/// Where the memory comes from.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The daemon to start [default: the fcfaas beside this program]
    #[arg(long, value_name = "PATH")]
    fcfaas: Option<PathBuf>,
    /// Its backend: firecracker, qemu or auto
    #[arg(long, default_value = "auto")]
    backend: String,
    /// Keep the captured memory in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Use memory that an earlier run saved, and start no daemon
    #[arg(long, value_name = "DIR", conflicts_with_all = ["fcfaas", "backend", "save"])]
    load: Option<PathBuf>,
    /// How often each step is timed
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Print the raw samples as JSON
    #[arg(long)]
    json: bool,
}

/// Runs the benchmark, and prints its report. A missed target is no error; a page
/// that does not come back is.
pub fn run(args: &Args) -> Result<()> {
    let corpus = match &args.load {
        Some(folder) => Corpus::load(folder)?,
        None => capture::capture(args.fcfaas.as_deref(), &args.backend)?,
    };
    if let Some(folder) = &args.save {
        corpus.save(folder)?;
    }
    let results = scenario::measure_all(&corpus, args.rounds)?;
    let targets = report::judge(&results, &corpus.origin);
    if args.json {
        let origin = &corpus.origin;
        let all = serde_json::json!({"origin": origin, "samples": results, "targets": targets});
        println!("{all}");
    } else {
        print!("{}", report::render(&results, &corpus.origin, &targets));
    }
    Ok(())
}
