//! Requests a second against cores, and latency against load.

use std::time::Duration;

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::client::Client;
use crate::findings::{Chart, Findings};
use crate::load::{open_loop, poisson, saturate};
use crate::program::Program;
use crate::rig::{Rig, Setup};
use crate::stats::median;
use crate::threads::on_own_thread;

const NAME: &str = "quote";
/// One runs while the other waits for its rewind or its next request.
const CLIENTS_FOR_A_CORE: usize = 2;
const LOAD_PERCENTS: [u32; 3] = [25, 50, 75];

pub(crate) fn run(setup: &Setup) -> Result<Findings> {
    let allowed = sched_getaffinity(None)?;
    let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it)));
    let factor: usize = if setup.quick { 4 } else { 2 };
    let fewer = (0..)
        .map(|it| factor.pow(it))
        .take_while(|&it| it < cores.len());
    let program = Program::quote()?;
    let call = |client: &Client| program.call(client, NAME);

    let mut findings = Findings::default();
    let mut rates = Chart::lines(
        "throughput",
        "Requests that are served and rewound",
        "requests a second",
        "cores",
    );
    let mut latency = Chart::dots(
        "latency-by-load",
        "Latency under random arrivals, by load",
        "ms",
    );
    for count in fewer.chain([cores.len()]) {
        eprintln!("  cores: {count}");
        let (own, spare) = cores.split_at(count);
        let instances = CLIENTS_FOR_A_CORE * count;
        let settings = format!("max_instances = {instances}\nmax_queue = 100000");
        let rig = confined_to(own, || Rig::start(setup, &settings))?;
        findings.host = Some(rig.host.clone());
        if instances > rig.room_for_instances()? {
            findings.notes.push(format!(
                "Left out: {count} cores or more, for lack of memory."
            ));
            break;
        }
        program.deploy(&rig, NAME, &[])?;
        let clients = rig.clients(instances)?;
        let period = Duration::from_millis(if setup.quick && !rig.host.emulated {
            250
        } else {
            1000
        });
        let slice = || {
            confined_to(if spare.is_empty() { own } else { spare }, || {
                saturate(&clients, period, call)
            })
        };
        // These start the instances, and show the rewind which pages are written.
        (0..2).try_for_each(|_| slice().map(drop))?;
        let slices = (0..rig.rounds(10, 4))
            .map(|_| slice())
            .collect::<Result<Vec<_>>>()?;
        let most = median(slices.iter().copied());
        rates.add(count, "rewind", slices);
        if spare.is_empty() {
            let clients = rig.clients(4 * instances)?;
            for percent in LOAD_PERCENTS {
                let rate = most * f64::from(percent) / 100.0;
                let seconds = period * if setup.quick { 3 } else { 10 };
                let mut arrivals = poisson(20_000, rate);
                arrivals.truncate(arrivals.partition_point(|&it| it < seconds).max(10));
                let times = open_loop(&clients, &arrivals, call)?.into_iter();
                latency.add("", &format!("{percent}% of the most"), times.map(|it| it.0));
            }
        }
    }
    findings.notes.push(
        "The clients run on the other cores, and on the daemon's only when it has them all."
            .to_owned(),
    );
    findings.add_charts([rates, latency]);
    Ok(findings)
}

/// Whatever `work` starts, threads or processes, keeps to those cores too.
fn confined_to<T: Send>(cores: &[usize], work: impl Fn() -> Result<T> + Sync) -> Result<T> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    on_own_thread(|| {
        sched_setaffinity(None, &set)?;
        work()
    })
}
