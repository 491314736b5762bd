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
/// Two clients per core: one runs while the other waits for its rewind or its next request.
const CLIENTS_FOR_A_CORE: usize = 2;
const STRETCHES: usize = 5;
const LOAD_PERCENTS: [u32; 3] = [25, 50, 75];

pub(crate) fn run(setup: &Setup) -> Result<Findings> {
    let allowed = sched_getaffinity(None)?;
    let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it)));
    let program = Program::quote()?;
    let call = |client: &Client| program.call(client, NAME);

    let (mut findings, room) = {
        let rig = Rig::start(setup, "")?;
        (Findings::on(&rig.host), rig.room_for_instances()?)
    };
    let most_cores = (room / CLIENTS_FOR_A_CORE).clamp(1, cores.len());
    findings.notes.extend(
        (most_cores < cores.len())
            .then(|| format!("Left out: more than {most_cores} cores, for lack of memory.")),
    );
    let factor: usize = if setup.quick { 4 } else { 2 };
    let fewer = (0..).map(|it| factor.pow(it));
    let fewer = fewer.take_while(|&it| it < most_cores);
    let title = "Requests that are served and rewound";
    let mut rates = Chart::lines("throughput", title, "requests a second", "cores");
    let title = "Latency under random arrivals, by load";
    let mut latency = Chart::dots("latency-by-load", title, "ms");
    for count in fewer.chain([most_cores]) {
        eprintln!("  cores: {count}");
        let (own, spare) = cores.split_at(count);
        let instances = CLIENTS_FOR_A_CORE * count;
        let settings = format!("max_instances = {instances}\nmax_queue = 100000");
        let rig = confined_to(own, || Rig::start(setup, &settings))?;
        program.deploy(&rig, NAME, &[])?;
        let clients = rig.clients(instances)?;
        let is_brief = setup.quick && !rig.host.emulated;
        let period = Duration::from_millis(if is_brief { 250 } else { 1000 });
        let client_cores = if spare.is_empty() { own } else { spare };
        let slice = || confined_to(client_cores, || saturate(&clients, period, call));
        // Two untimed slices start the instances, and show the rewind which pages are written.
        (0..2).try_for_each(|_| slice().map(drop))?;
        let slices = (0..rig.rounds(10, 4)).map(|_| slice());
        let slices = slices.collect::<Result<Vec<_>>>()?;
        let most = median(slices.iter().copied());
        rates.add(count, "rewind", slices);
        if count == most_cores {
            let clients = rig.clients(4 * instances)?;
            for percent in LOAD_PERCENTS {
                let rate = most * f64::from(percent) / 100.0;
                let seconds = period * if setup.quick { 3 } else { 10 };
                let arrivals = poisson(rate).enumerate();
                let arrivals = arrivals.take_while(|&(count, at)| at < seconds || count < 10);
                let arrivals = Vec::from_iter(arrivals.map(|it| it.1));
                let times = open_loop(&clients, &arrivals, call)?;
                // Batch the samples, because a delayed request also delays the next ones.
                for stretch in times.chunks(times.len().div_ceil(STRETCHES).max(1)) {
                    let label = format!("{percent}% of the most");
                    latency.add_batch("", &label, &Vec::from_iter(stretch.iter().map(|it| it.0)));
                }
            }
        }
    }
    findings
        .note("The clients run on the other cores, and on the daemon's only when it has them all.");
    findings.add_charts([rates, latency]);
    Ok(findings)
}

/// Runs `work` on the given cores. Threads and processes that it starts inherit the limit.
fn confined_to<T: Send>(cores: &[usize], work: impl Fn() -> Result<T> + Sync) -> Result<T> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    on_own_thread(|| {
        sched_setaffinity(None, &set)?;
        work()
    })
}
