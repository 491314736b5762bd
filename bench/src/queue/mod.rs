//! The time that a mapping takes to drain a queue, to that of a boto3 loop.

mod server;

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use crate::findings::{Chart, Findings};
use crate::rig::{Rig, Setup};
use crate::stats::paired_ratio;
use crate::target::Target;
use crate::{interruption, package};

const BOTO3: &str = "boto3==1.45.11";
const DRIVER: &str = include_str!("../../workloads/python/drain.py");
/// It fails a batch whose messages are not whole, which then never leaves the queue.
const FUNCTION: &str = "import json
def handler(event, context):
    assert all(json.loads(it['body'])['cents'] >= 0 for it in event['Records'])
";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many messages the queue starts with [default: 10,000; 500 if quick or emulated]
    #[arg(long, value_parser = value_parser!(u32).range(10..=1_000_000))]
    messages: Option<u32>,
    /// How many batches run at once
    #[arg(long, default_value = "2,8", value_delimiter = ',', value_parser = value_parser!(u32).range(2..=64))]
    concurrency: Vec<u32>,
    /// An SQS server that takes any keys, such as moto [default: a stand-in in this process]
    #[arg(long, value_name = "URL")]
    sqs: Option<String>,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    let boto3 = package::wheel(BOTO3, None)?;
    let sqs = args.sqs.clone().map_or_else(server::start, Ok)?;
    let mut rig = Rig::with_defaults(setup, "")?;
    rig.daemon.set_variable("AWS_ENDPOINT_URL_SQS", &sqs);
    rig.restart_after(|_| Ok(()))?;
    rig.deploy("worker", &package::python(FUNCTION)?, "rewind")?;
    let usual = if rig.takes_few_samples() { 500 } else { 10_000 };
    let messages = args.messages.unwrap_or(usual);
    let mut findings = Findings::on(&rig.host);
    let mut chart = Chart::dots("queue", format!("Draining {messages} messages"), "s");
    for &concurrency in &args.concurrency {
        let time = |consumer| drain(&rig, (&sqs, &boto3), consumer, [messages, concurrency]);
        // Neither side should pay for starting the instances.
        time("loop")?;
        let (mut by_mapping, mut by_loop) = (Vec::new(), Vec::new());
        for _ in 0..rig.rounds(5, 4) {
            interruption::check()?;
            by_mapping.push(time("mapping")?);
            by_loop.push(time("loop")?);
        }
        findings.targets.push(Target::at_most(
            format!("A mapping's time with {concurrency} batches at once, to a boto3 loop's"),
            paired_ratio(&by_mapping, &by_loop),
            1.0,
        ));
        let group = format!("{concurrency} at once");
        chart.add(&group, "mapping", by_mapping);
        chart.add(&group, "boto3 loop", by_loop);
    }
    findings.add_charts([chart]);
    Ok(findings)
}

/// The seconds that `consumer` takes to empty a new queue.
fn drain(rig: &Rig, (sqs, boto3): (&str, &Path), consumer: &str, counts: [u32; 2]) -> Result<f64> {
    rig.settle();
    let mut python = Command::new("python3");
    python.args(["-c", DRIVER, consumer, sqs, &rig.daemon.endpoint]);
    python
        .args(counts.map(|it| it.to_string()))
        .env("PYTHONPATH", boto3);
    let output = python.stderr(Stdio::inherit()).output();
    let output = output.context("cannot run python3")?;
    ensure!(
        output.status.success(),
        "the {consumer} did not drain its queue"
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().parse()?)
}
