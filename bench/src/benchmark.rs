//! The list of benchmarks. The comments on its variants are the help text.

use anyhow::Result;

use crate::findings::Findings;
use crate::rig::Setup;
use crate::{
    codec, density, full_host, interruption, invoke, libraries, memory, queue, replay, rewind,
    runtimes, scale, sizes, start, throughput, workflow,
};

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
    /// Measure the snapshots of a small function, and of two with numpy
    Sizes,
    /// Measure the memory of many idle functions, and how dedup and wake scale
    Density(density::Args),
    /// Fill a host with running functions, and time a quiet function beside heavy loads
    FullHost(full_host::Args),
    /// Time the daemon's own work among 10,000 functions, or more
    Scale(scale::Args),
    /// Measure the patch codec on real guest memory
    Codec(codec::Args),
    /// Time a warm request beside a bare HTTP echo, and by the size of its payload
    Invoke,
    /// Compare rewinding with other ways to isolate requests
    Rewind(rewind::Args),
    /// Compare the starts, rewinds and deduplication of Python and Java
    Runtimes,
    /// Check the results of 130 popular libraries, and how much of their init is shared
    Libraries(libraries::Args),
    /// Time a workflow's hops beside a VM for each function, a Map of tasks that sleep, and Standard executions
    Workflow(workflow::Args),
    /// Time a mapping that drains a queue, beside a boto3 loop
    Queue(queue::Args),
    /// Replay a trace under the memory policy and its alternatives
    Replay(replay::Args),
    /// Measure requests a second against cores, and latency against load
    Throughput,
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
            Self::Sizes => sizes::run(setup),
            Self::Density(args) => density::run(args, setup),
            Self::FullHost(args) => full_host::run(args, setup),
            Self::Scale(args) => scale::run(args, setup),
            Self::Codec(args) => codec::run(args, setup),
            Self::Invoke => invoke::run(setup),
            Self::Rewind(args) => rewind::run(args, setup),
            Self::Runtimes => runtimes::run(setup),
            Self::Libraries(args) => libraries::run(args, setup),
            Self::Workflow(args) => workflow::run(args, setup),
            Self::Queue(args) => queue::run(args, setup),
            Self::Replay(args) => replay::run(args, setup),
            Self::Throughput => throughput::run(setup),
        };
        // If a signal came, report it instead of any failure that it caused.
        interruption::check().and(outcome)
    }
}
