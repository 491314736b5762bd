//! Standard workflows: what a journal adds to a hop, and what a waiting execution costs.

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::hops::{FUNCTIONS, definition};
use super::{Args, execute};
use crate::client::Client;
use crate::processes::Resources;
use crate::rig::{Rig, Setup};
use crate::stats::{median, millis};

/// The tasks of the longer chain, whose two functions take turns.
const TASKS: usize = 20;
pub(super) const AT_ONCE: usize = 100;
/// The clients that start the waiting executions.
const STARTERS: usize = 32;
const RESTARTS: usize = 3;
const WAIT_ARN: &str = "arn:aws:states:us-east-1:000000000000:stateMachine:wait";

/// Each has one sample for each round, in milliseconds. They are measured in turns.
pub(super) struct Hops {
    pub express: Vec<f64>,
    pub standard: Vec<f64>,
    pub fsync: Vec<f64>,
}

/// The journals' writes and the disk's syncs for them, while [`AT_ONCE`] executions ran.
pub(super) struct Sharing {
    pub writes: f64,
    pub syncs: f64,
}

/// A daemon that has this many waiting executions.
pub(super) struct Waiting {
    pub count: usize,
    /// The daemon's memory when they have been started, and after a restart.
    pub bytes: [u64; 2],
    pub restart_ms: Vec<f64>,
}

/// Needs the relay functions deployed.
pub(super) fn time_hops(rig: &Rig, args: &Args) -> Result<Hops> {
    let client = &rig.client;
    let chain = FUNCTIONS[..2].repeat(TASKS / 2);
    for of_type in ["EXPRESS", "STANDARD"] {
        for tasks in [1, TASKS] {
            client.deploy_workflow(
                &format!("{of_type}{tasks}"),
                &definition(&chain[..tasks]),
                of_type,
                args.vcpus,
            )?;
        }
    }
    let batch = if rig.takes_few_samples() { 2 } else { 15 };
    let time = |of_type: &str, tasks: usize| {
        let once = |_| {
            // This waits for the last run's rewinds.
            client.instances()?;
            let started = Instant::now();
            let answer = execute(client, &format!("{of_type}{tasks}"), &relayed(tasks))?;
            ensure!(answer == "0", "a chain answered {answer}");
            Ok(millis(started.elapsed()))
        };
        (0..batch).map(once).collect::<Result<Vec<_>>>().map(median)
    };
    let hop =
        |of_type| anyhow::Ok((time(of_type, TASKS)? - time(of_type, 1)?) / (TASKS - 1) as f64);
    let mut file = File::create(rig.daemon.state_dir().with_file_name("synced"))?;
    let mut round = |_| {
        let mut sync = |_| {
            let started = Instant::now();
            file.write_all(&[b'x'; 2048])
                .and_then(|()| file.sync_all())?;
            Ok(millis(started.elapsed()))
        };
        let syncs: Vec<_> = (0..TASKS * batch).map(&mut sync).collect::<Result<_>>()?;
        anyhow::Ok((hop("EXPRESS")?, (hop("STANDARD")?, median(syncs))))
    };
    (0..2).try_for_each(|it| round(it).map(drop))?;
    let (express, (standard, fsync)) = (0..rig.rounds(15, 15)).map(round).collect::<Result<_>>()?;
    Ok(Hops {
        express,
        standard,
        fsync,
    })
}

fn relayed(tasks: usize) -> String {
    json!({"left": tasks, "bytes": 0}).to_string()
}

/// Runs the longer Standard chain from [`AT_ONCE`] clients. The first wave starts the instances.
pub(super) fn count_syncs(rig: &Rig) -> Result<Sharing> {
    let clients = rig.clients(AT_ONCE)?;
    let wave = || {
        in_parallel(&clients, |client, _| {
            execute(client, &format!("STANDARD{TASKS}"), &relayed(TASKS)).map(drop)
        })?;
        anyhow::Ok([
            metric(rig, "execution_writes_total")?,
            metric(rig, "execution_syncs_total")?,
        ])
    };
    let (before, after) = (wave()?, wave()?);
    Ok(Sharing {
        writes: after[0] - before[0],
        syncs: after[1] - before[1],
    })
}

/// Measures one daemon as it comes to have each of `counts` executions in a Wait of a day.
pub(super) fn park(setup: &Setup, counts: &[usize]) -> Result<Vec<Waiting>> {
    // Few instances, so that they are all there from the first measurement on.
    let mut rig = Rig::start(setup, "max_instances = 8")?;
    let wait = json!({"Type": "Wait", "Seconds": 86_400, "End": true});
    rig.client.deploy_workflow(
        "wait",
        &json!({"StartAt": "wait", "States": {"wait": wait}}),
        "STANDARD",
        None,
    )?;
    let (mut all, mut started) = (Vec::new(), 0);
    for &count in counts {
        in_parallel(&rig.clients(STARTERS)?, |client, place| {
            let own = (started + place..count).step_by(STARTERS);
            own.map(|order| json!({"order": order}))
                .try_for_each(|it| start(client, &it))
        })?;
        started = count;
        // Executions get their turns in order, so the rest wait once the last one does.
        let last = rig.client.states(
            "ListExecutions",
            &json!({"stateMachineArn": WAIT_ARN, "maxResults": 1}),
        )?;
        let history = json!({"executionArn": last["executions"][0]["executionArn"]});
        while !rig
            .client
            .states("GetExecutionHistory", &history)?
            .to_string()
            .contains("WaitStateEntered")
        {
            ensure!(
                !rig.daemon.log().contains("could not run"),
                "{}",
                rig.daemon.log()
            );
            rig.settle();
        }
        let memory = |rig: &Rig| {
            rig.settle();
            ensure!(
                metric(rig, "executions_running")? == count as f64,
                "not all {count} executions wait"
            );
            Ok(Resources::of(rig.daemon.pid())?.bytes)
        };
        let live = memory(&rig)?;
        let restarts = (0..RESTARTS).map(|_| rig.restart_after(|_| Ok(())).map(millis));
        let restart_ms = restarts.collect::<Result<_>>()?;
        all.push(Waiting {
            bytes: [live, memory(&rig)?],
            restart_ms,
            count,
        });
    }
    Ok(all)
}

fn start(client: &Client, input: &Value) -> Result<()> {
    client
        .states(
            "StartExecution",
            &json!({"stateMachineArn": WAIT_ARN, "input": input.to_string()}),
        )
        .map(drop)
}

/// Runs `work` with each client and its place in `clients`, on a thread each.
fn in_parallel(
    clients: &[Client],
    work: impl Fn(&Client, usize) -> Result<()> + Sync,
) -> Result<()> {
    std::thread::scope(|scope| {
        let work = &work;
        let spawn = |(place, client)| scope.spawn(move || work(client, place));
        let threads = Vec::from_iter(clients.iter().enumerate().map(spawn));
        threads
            .into_iter()
            .try_for_each(|it| it.join().ok().context("a client panicked")?)
    })
}

fn metric(rig: &Rig, name: &str) -> Result<f64> {
    let (page, start) = (
        String::from_utf8(rig.client.metrics()?)?,
        format!("fcfaas_{name}"),
    );
    let line = page.lines().find(|it| it.starts_with(&start));
    let value = line.and_then(|it| it.rsplit(' ').next()?.parse().ok());
    value.with_context(|| format!("the daemon has no metric {name}"))
}
