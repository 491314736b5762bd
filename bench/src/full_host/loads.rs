//! The loads that a quiet function is timed beside.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::deploy;
use crate::client::{Client, is_throttled};
use crate::package;
use crate::processes::Resources;
use crate::rig::Rig;
use crate::stats::{median, mib, millis};
use crate::threads::map_on_threads;

pub(super) const NAME: &str = "busy";
/// This load has no target. It shows what the kernel's scheduler costs when no processor is idle.
pub(super) const SATURATING: &str = "hogs";
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub name: &'static str,
    pub title: &'static str,
    /// The budget without VMs. VMs get [`VM_EXTRA_MIB`] more, for their bases and kernels.
    pub budget_mib: u32,
    pub deploy: fn(&Rig) -> Result<()>,
    /// Runs until the flag is set, and says how the load itself fared.
    pub run: fn(&Rig, &AtomicBool) -> Result<String>,
}

pub(super) const VM_EXTRA_MIB: u32 = 1024;

pub(super) const CPU_HOG: Load = Load {
    name: "hog",
    title: "One request that computes",
    budget_mib: 2048,
    deploy: |rig| deploy(rig, NAME, 128),
    run: |rig, is_over| repeat(rig, is_over, 1, &json!({"spin": 2})),
};

pub(super) const ALL: [Load; 10] = [
    Load {
        name: SATURATING,
        title: "Eight requests that compute, for each processor",
        run: |rig, is_over| {
            let clients = 8 * available_parallelism()?.get();
            repeat(rig, is_over, clients, &json!({"spin": 2}))
        },
        ..CPU_HOG
    },
    Load {
        name: "sleeping",
        title: "100 clients whose requests sleep 5 s",
        run: |rig, is_over| repeat(rig, is_over, 100, &json!({"sleep": 5})),
        ..CPU_HOG
    },
    Load {
        name: "large",
        title: "Requests of 1 GB that wait for memory",
        budget_mib: 1536,
        deploy: |rig| deploy(rig, NAME, 1024),
        run: |rig, is_over| repeat(rig, is_over, 3, &json!({"hold_mib": 900, "sleep": 8})),
    },
    Load {
        name: "events",
        title: "64 events of 5 s, in a tight budget",
        budget_mib: 1024,
        run: waiting_events,
        ..CPU_HOG
    },
    Load {
        name: "logs",
        title: "Four clients whose requests print 1 MB of empty lines",
        run: |rig, is_over| repeat(rig, is_over, 4, &json!({"lines": 1_000_000})),
        ..CPU_HOG
    },
    Load {
        name: "lingering-runtime",
        title: "A custom runtime that works 5 s after its answer",
        deploy: |rig| {
            let bootstrap = include_str!("../../workloads/python/lingering.py");
            let zip = package::zip(&[("bootstrap", bootstrap)], None)?;
            rig.client
                .deploy(NAME, &zip, &json!({"runtime": "provided"}))
                .map(drop)
        },
        run: in_turn,
        ..CPU_HOG
    },
    Load {
        name: "lingering-stream",
        title: "A streaming handler that works 5 s after its answer",
        deploy: |rig| {
            let source = include_str!("../../workloads/nodejs/lingering.js");
            let zip = package::zip(&[("index.js", source)], None)?;
            rig.client.deploy(NAME, &zip, &json!({})).map(drop)
        },
        run: in_turn,
        ..CPU_HOG
    },
    Load {
        name: "stalled",
        title: "900 uploads that stall just under 1 MiB",
        budget_mib: 512,
        run: stalled_uploads,
        ..CPU_HOG
    },
    Load {
        name: "bodies",
        title: "200 clients whose requests have 6 MB",
        run: |rig, is_over| {
            repeat(
                rig,
                is_over,
                200,
                &json!({"ballast": "x".repeat(6_000_000)}),
            )
        },
        ..CPU_HOG
    },
    Load {
        name: "failing",
        title: "Failing events of 1 MB, until they are refused",
        run: failing_events,
        ..CPU_HOG
    },
];

/// Counts the requests that were served and those that got 429. Any other outcome is an error.
fn count(is_over: &AtomicBool, mut send: impl FnMut() -> Result<()>) -> Result<[usize; 2]> {
    let (mut served, mut throttled) = (0, 0);
    while !is_over.load(Relaxed) {
        match send() {
            Err(error) if is_throttled(&error) => {
                throttled += 1;
                sleep(PAUSE);
            }
            outcome => served += outcome.map(|()| 1)?,
        }
    }
    Ok([served, throttled])
}

fn repeat(rig: &Rig, is_over: &AtomicBool, clients: usize, event: &Value) -> Result<String> {
    let (route, event) = (Client::invoke_route(NAME), event.to_string().into());
    let counts = map_on_threads(clients, &rig.clients(clients)?, |client| {
        count(is_over, || client.post_shared(&route, &event))
    })?;
    let total = |index: usize| counts.iter().map(|it| it[index]).sum::<usize>();
    Ok(format!("{} served, {} got 429", total(0), total(1)))
}

/// One request a second, each timed.
fn in_turn(rig: &Rig, is_over: &AtomicBool) -> Result<String> {
    let mut times = Vec::new();
    count(is_over, || {
        sleep(Duration::from_secs(1));
        let began = Instant::now();
        rig.client.invoke_raw(NAME, "{}", &[])?;
        times.push(millis(began.elapsed()));
        Ok(())
    })?;
    let slowest = times.iter().copied().fold(0.0, f64::max);
    Ok(format!(
        "its own calls: median {:.0} ms, slowest {slowest:.0}",
        median(times)
    ))
}

fn waiting_events(rig: &Rig, is_over: &AtomicBool) -> Result<String> {
    (0..64).try_for_each(|_| rig.client.send_event(NAME, r#"{"sleep": 5}"#))?;
    in_turn(rig, is_over)
}

fn failing_events(rig: &Rig, is_over: &AtomicBool) -> Result<String> {
    let event = json!({"fail": true, "ballast": "x".repeat(1_000_000)}).to_string();
    let [taken, refused] = count(is_over, || rig.client.send_event(NAME, &event))?;
    let discarded = rig.client.discard_events(NAME)?;
    Ok(format!(
        "{taken} taken, {refused} got 429, {discarded} discarded"
    ))
}

fn stalled_uploads(rig: &Rig, is_over: &AtomicBool) -> Result<String> {
    const STATED_BYTES: usize = 1 << 20;
    let route = Client::invoke_route(NAME);
    let head = format!(
        "POST /{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {STATED_BYTES}\r\n\r\n"
    );
    let bytes = [head.into_bytes(), vec![b' '; STATED_BYTES - 1024]].concat();
    let connect = |_| {
        let stream = TcpStream::connect(rig.daemon.endpoint.trim_start_matches("http://"))?;
        stream.set_nonblocking(true)?;
        anyhow::Ok((stream, &bytes[..]))
    };
    let (mut uploads, mut most) = ((0..900).map(connect).collect::<Result<Vec<_>>>()?, 0);
    while !is_over.load(Relaxed) {
        for (stream, rest) in uploads.iter_mut().filter(|(_, rest)| !rest.is_empty()) {
            *rest = &rest[stream.write(rest).unwrap_or(0)..];
        }
        most = most.max(Resources::of(rig.daemon.pid())?.bytes);
        sleep(PAUSE);
    }
    Ok(format!("the daemon held at most {:.0} MiB", mib(most)))
}
