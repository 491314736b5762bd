//! What a workflow's hops cost beside a VM for each function, and how a Map fans out.

mod hops;
mod report;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::client::{Client, Host};
use crate::daemon::Daemon;
use crate::package;
use crate::report::print;
use hops::Hops;

const SLEEPER: &str =
    "import time\ndef handler(event, context):\n    time.sleep(1)\n    return event\n";
const MAP_ITEMS: u32 = 50;

/// What to measure on.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The daemon to start [default: the fcfaas beside this program]
    #[arg(long, value_name = "PATH")]
    fcfaas: Option<PathBuf>,
    /// Its backend
    #[arg(long, default_value = "auto")]
    backend: String,
    /// The workflows' vCPUs [default: as the daemon decides]
    #[arg(long)]
    vcpus: Option<u32>,
    /// Take a third of the samples
    #[arg(long)]
    quick: bool,
    /// Print the raw samples as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Results {
    host: Host,
    hops: Vec<Hops>,
    /// The first execution after the deploy, and then the next ones.
    map_seconds: Vec<f64>,
}

/// Runs the benchmark, and prints its report. A wrong answer is an error.
pub fn run(args: &Args) -> Result<()> {
    measure(args).map(|results| print(args.json, &results, report::judge, report::render))
}

fn measure(args: &Args) -> Result<Results> {
    let daemon = Daemon::start(args.fcfaas.as_deref(), &args.backend, "max_pooled = 0")?;
    let client = Client::new(&daemon.endpoint);
    let host = client.host()?;
    Ok(Results {
        hops: hops::measure(&client, &host, args)?,
        // Under emulation it would time fifty inits.
        map_seconds: if host.emulated {
            Vec::new()
        } else {
            time_map(&client, args)?
        },
        host,
    })
}

fn deploy_function(client: &Client, name: &str, source: &str) -> Result<()> {
    let zip = package::zip(&[("app.py", source)], None)?;
    client
        .deploy(name, &zip, &json!({"timeout_seconds": 300}))
        .map(drop)
}

fn execute(client: &Client, workflow: &str, input: &str) -> Result<String> {
    client.exchange(&format!("fcfaas/v1/workflows/{workflow}/run"), input)
}

fn time_map(client: &Client, args: &Args) -> Result<Vec<f64>> {
    deploy_function(client, "sleeper", SLEEPER)?;
    let sleep = json!({"Type": "Task", "Resource": "sleeper", "End": true});
    let each = json!({"StartAt": "sleep", "States": {"sleep": sleep}});
    let map = json!({"Type": "Map", "ItemProcessor": each, "End": true});
    client.deploy_workflow(
        "map",
        &json!({"StartAt": "map", "States": {"map": map}}),
        args.vcpus,
    )?;
    let items = Value::from_iter(0..MAP_ITEMS).to_string();
    let time = |_| {
        let started = Instant::now();
        ensure!(
            execute(client, "map", &items)? == items,
            "the Map gave back something else"
        );
        Ok(started.elapsed().as_secs_f64())
    };
    (0..4).map(time).collect()
}
