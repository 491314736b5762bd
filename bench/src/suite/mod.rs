//! Every benchmark in turn, into a JSON file and a page.

pub(crate) mod compare;
mod html;
mod machine;
mod plan;
mod record;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::machine::Machine;
use self::plan::{Entry, FUNCTION, PLAN};
use self::record::{FORMAT, Outcome, Record, Section};
use crate::benchmark::Benchmark;
use crate::findings::{Findings, Unavailable};
use crate::program::Program;
use crate::render::{make_folder, write_plots};
use crate::rig::{Rig, Setup};
use crate::{function, interruption, replay};

#[derive(Debug, Default, PartialEq, clap::Args)]
#[group(id = "suite")]
pub(crate) struct Args {
    /// Where to write the JSON and the report [default: the current folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run only these benchmarks
    #[arg(long, value_name = "BENCHMARK", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(PLAN.map(|it| it.name)), hide_possible_values = true)]
    only: Vec<String>,
    /// Replay this trace, in the format of Azure Functions 2019 [default: a synthetic one]
    #[arg(long, value_name = "DIR")]
    trace: Option<PathBuf>,
    /// Measure this function of yours instead, under every mode and baseline
    #[arg(long, value_name = "PATH", conflicts_with_all = ["only", "trace"])]
    function: Option<PathBuf>,
    /// Its event, which is really run many times [default: {}]
    #[arg(long, value_name = "FILE", requires = "function")]
    event: Option<PathBuf>,
    /// Its flags for `deploy`, such as --memory 512
    #[arg(last = true, value_name = "DEPLOY FLAGS", requires = "function")]
    deploy_flags: Vec<String>,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Line {
    #[command(subcommand)]
    benchmark: Benchmark,
}

/// Runs the suite. Returns the paths of its files, or with `is_json` the record. A benchmark that
/// fails does not stop the others.
pub(crate) fn run(
    args: &Args,
    setup: &Setup,
    plots: Option<&Path>,
    is_json: bool,
) -> Result<String> {
    // Check the arguments before any long work.
    let own = |path| Program::of_user(path, args.event.as_deref(), &args.deploy_flags);
    let own = args.function.as_deref().map(own).transpose()?;
    if let Some(trace) = &args.trace {
        replay::check_trace(trace)?;
    }
    let folder = args.out.as_deref().unwrap_or(Path::new("."));
    make_folder(folder)?;
    tempfile::tempfile_in(folder)
        .with_context(|| format!("cannot write in {}; pass --out", folder.display()))?;

    let (began, now) = (Instant::now(), jiff::Timestamp::now());
    eprintln!(
        "Starting a daemon; the first builds the guest's images, which takes a minute or two"
    );
    let mut record = Record {
        format: FORMAT,
        started: now.strftime("%Y-%m-%d %H:%M:%S UTC").to_string(),
        is_quick: setup.quick,
        is_debug_build: cfg!(debug_assertions),
        settings: setup.set.clone(),
        machine: Machine::this()?,
        host: Rig::start(setup, "")?.host,
        sections: Vec::new(),
    };
    let time = now.strftime("%Y%m%d-%H%M%S");
    let stem = format!("fcfaas-bench-{}-{time}", record.host.backend);
    let [json, page] = ["json", "html"].map(|it| folder.join(format!("{stem}.{it}")));

    let entries = own
        .as_ref()
        .map_or_else(|| args.entries(setup), |_| vec![&FUNCTION]);
    for (done, entry) in entries.iter().enumerate() {
        let (started, elapsed) = (Instant::now(), began.elapsed().as_secs());
        let clock = format!("{}:{:02}", elapsed / 60, elapsed % 60);
        eprintln!("[{}/{}, {clock}] {}", done + 1, entries.len(), entry.title);
        let words = args.words(entry, setup);
        let outcome = Outcome::of(match &own {
            Some(program) => function::run(program, setup),
            None => Line::try_parse_from(&words)?.benchmark.run(setup),
        });
        interruption::check().map_err(|error| match done {
            0 => error,
            _ => anyhow!("{error}; what was finished is in {}", page.display()),
        })?;
        match &outcome {
            Outcome::Measured(findings) => write_plots(findings, plots)?,
            Outcome::Skipped(why) => eprintln!("  skipped: {why}"),
            Outcome::Failed(why) => eprintln!("  FAILED: {why}"),
        }
        record.sections.push(Section {
            name: entry.name.to_owned(),
            title: entry.title.to_owned(),
            method: entry.method.to_owned(),
            command: command(entry, &words, setup, &record.host.backend),
            seconds: started.elapsed().as_secs_f64(),
            outcome,
        });
        // Write the files after each benchmark, so that an interrupted run keeps its results.
        for (path, text) in [
            (&json, serde_json::to_string(&record)?),
            (&page, html::page(&record)?),
        ] {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    let has_failed = |it: &&Section| matches!(it.outcome, Outcome::Failed(_));
    let failed = record.sections.iter().filter(has_failed);
    let failed = Vec::from_iter(failed.map(|it| it.name.as_str()));
    ensure!(
        failed.is_empty(),
        "these failed: {}; see {}",
        failed.join(", "),
        page.display()
    );
    Ok(match is_json {
        true => serde_json::to_string(&record)? + "\n",
        false => format!("{}\n{}\n", json.display(), page.display()),
    })
}

/// The command line that runs `entry` alone.
fn command(entry: &Entry, words: &[OsString], setup: &Setup, backend: &str) -> String {
    let mut command = "fcfaas bench".to_owned();
    // `paused` needs Firecracker, even on a host whose guests need QEMU.
    if entry.name != "paused" {
        command += &format!(" --backend {backend}");
    }
    command.extend(setup.quick.then_some(" --quick"));
    command.extend(setup.set.iter().map(|it| format!(" --set {it:?}")));
    format!("{command} {}", words.join(" ".as_ref()).display())
}

impl Args {
    fn entries(&self, setup: &Setup) -> Vec<&'static Entry> {
        let is_wanted = |it: &&Entry| match self.only.is_empty() {
            true => !setup.quick || it.when_quick.is_some(),
            false => self.only.iter().any(|name| name == it.name),
        };
        PLAN.iter().filter(is_wanted).collect()
    }

    /// The arguments after `fcfaas bench` that run `entry` alone.
    fn words(&self, entry: &Entry, setup: &Setup) -> Vec<OsString> {
        if let Some(function) = &self.function {
            let mut words = vec!["--function".into(), function.into()];
            if let Some(event) = &self.event {
                words.extend(["--event".into(), event.into()]);
            }
            words.extend(self.deploy_flags.first().map(|_| "--".into()));
            words.extend(self.deploy_flags.iter().map(Into::into));
            return words;
        }
        let flags = entry.when_quick.filter(|_| setup.quick).unwrap_or_default();
        let words = std::iter::once(entry.name).chain(flags.split_whitespace());
        let trace = self.trace.iter().filter(|_| entry.name == "replay");
        words.map(Into::into).chain(trace.map(Into::into)).collect()
    }
}

impl Outcome {
    fn of(outcome: Result<Findings>) -> Self {
        match outcome.map_err(anyhow::Error::downcast::<Unavailable>) {
            Ok(findings) => Self::Measured(Box::new(findings)),
            Err(Ok(why)) => Self::Skipped(why.0),
            Err(Err(error)) => Self::Failed(format!("{error:#}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plan_has_every_benchmark_with_flags_that_it_takes() {
        let line = <Line as clap::CommandFactory>::command();
        let names = line.get_subcommands().map(|it| it.get_name());
        assert_eq!(Vec::from_iter(names), PLAN.map(|it| it.name));
        for entry in PLAN {
            let flags = entry.when_quick.unwrap_or_default().split_whitespace();
            assert!(Line::try_parse_from([entry.name].into_iter().chain(flags)).is_ok());
        }
    }
}
