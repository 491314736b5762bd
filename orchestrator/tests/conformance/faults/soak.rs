//! A mixed load, with faults drawn from a seed. `make soak` runs it for longer.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::crashes::crash_and_restart;
use super::disk::{fill, on_a_small_disk};
use super::injection::{Fault, guests, watchful};
use crate::daemon::{Backend, Daemon};
use crate::host::{self, eventually};

const CLIENTS: u64 = 3;
/// Each is named after its isolation, and `flow` is a workflow of the first.
const FUNCTIONS: [&str; 3] = ["rewind", "none", "caller"];
const SOURCE: &str = "import os, time
seen = []
def handler(event, context):
    seen.append(event['token'])
    exec(event['code'])
    return {'by': context.function_name, 'token': event['token'], 'seen': len(seen)}
";
/// Each action that a request may take, with the errors that it may then end in.
const DEEDS: [(&str, &[&str]); 6] = [
    ("print('x' * 5000)", &[]),
    ("time.sleep(0.05)", &[]),
    (
        "with open('/tmp/file', 'wb') as file: file.writelines([bytes(1 << 20)] * 150)",
        &["Sandbox.Timedout"],
    ),
    ("1 / 0", &["ZeroDivisionError"]),
    ("os._exit(1)", &["Runtime.ExitError"]),
    // In the lab, so many page faults can take a minute.
    (
        "b'x' * (200 << 20)",
        &["Runtime.OutOfMemory", "Sandbox.Timedout"],
    ),
];

#[derive(Debug, Clone, Copy)]
enum Step {
    Guest(Fault),
    ForkBomb,
    Dedup,
    Redeploy,
    Delete,
    FullDisk,
    DamagedSnapshot,
    Crash,
}

#[derive(Default)]
struct Load {
    endpoint: RwLock<String>,
    is_over: AtomicBool,
    answered: AtomicU64,
    refused: AtomicU64,
}

impl Load {
    fn send(&self, http: &Client, random: &mut Rng) {
        let (function, is_workflow) = (FUNCTIONS[random.usize(..3)], random.u8(..6) == 0);
        let (function, route) = match is_workflow {
            true => (FUNCTIONS[0], "fcfaas/v1/workflows/flow/run".to_owned()),
            false => (
                function,
                format!("2015-03-31/functions/{function}/invocations"),
            ),
        };
        let (code, errors) = DEEDS.get(random.usize(..60)).copied().unwrap_or(("", &[]));
        let token = format!("{:x}", random.u128(..)).repeat(1 << random.u8(..12));
        let request = http.post(format!("{}/{route}", self.endpoint.read().unwrap()));
        let response = request.json(&json!({"token": token, "code": code})).send();
        // Only a daemon that was killed hangs up.
        let Ok((status, body)) = response.and_then(|it| Ok((it.status().as_u16(), it.bytes()?)))
        else {
            self.refused.fetch_add(1, SeqCst);
            return thread::sleep(Duration::from_millis(100));
        };
        let body: Value = serde_json::from_slice(&body).unwrap();
        let is_own_error = errors
            .iter()
            .any(|it| body["errorType"] == *it || body["Error"] == *it);
        if status != 200 {
            assert!(
                [404, 429, 500].contains(&status) && body["message"].is_string(),
                "{status} {body}"
            );
            self.refused.fetch_add(1, SeqCst);
            return thread::sleep(Duration::from_millis(20));
        } else if !is_own_error
            && body["Error"]
                .as_str()
                .is_some_and(|it| it.starts_with("Lambda."))
        {
            // Its task found no function, no room or a lost VM.
            self.refused.fetch_add(1, SeqCst);
            return;
        } else if !is_own_error {
            assert!(
                body["by"] == function && body["token"] == token,
                "{route} {code}: {:.300}",
                body.to_string()
            );
            assert!(
                function == "none" || body["seen"] == 1,
                "{function} remembers"
            );
        }
        self.answered.fetch_add(1, SeqCst);
    }
}

fn deploy(daemon: &Daemon, name: &str) -> bool {
    let file = daemon.dir.path().join("app.py");
    fs::write(&file, SOURCE).unwrap();
    // A guest that freezes in a handler holds its client for this long.
    let timeout = if daemon.backend == Backend::Process {
        "--timeout=15"
    } else {
        "--timeout=60"
    };
    let mut deploy = daemon.cli(&["deploy", name, timeout, "--isolation", name]);
    deploy.arg(file).output().unwrap().status.success()
}

fn take(daemon: &mut Daemon, step: Step, settings: &str, random: &mut Rng) {
    let (name, pick) = (FUNCTIONS[random.usize(..3)], random.usize(..1000));
    match step {
        Step::Guest(fault) => {
            let guests = guests(daemon);
            guests
                .iter()
                .cycle()
                .nth(pick)
                .inspect(|it| fault.inflict(daemon, **it));
        }
        Step::ForkBomb => {
            let event = json!({"token": "", "code": "while True: os.fork()"});
            let reply = daemon.invoke("rewind", &event);
            assert!(
                reply.body["errorType"].is_string() || reply.status != 200,
                "{reply:?}"
            );
        }
        Step::Dedup => drop(daemon.cli(&["dedup", name]).output()),
        Step::Redeploy => assert!(deploy(daemon, name)),
        Step::Delete => {
            daemon.ok(&["delete", name]);
            assert!(deploy(daemon, name));
        }
        Step::FullDisk => {
            let _ballast = fill(daemon);
            deploy(daemon, name);
        }
        Step::DamagedSnapshot => {
            let record = fs::read(daemon.state_dir().join(format!("snapshots/{name}.json")))
                .unwrap_or_default();
            let record: Value = serde_json::from_slice(&record).unwrap_or_default();
            if let Some(blob) = record["value"]["diff"]["manifest"].as_str() {
                fs::write(daemon.state_dir().join("blobs").join(blob), "damage").unwrap();
            }
        }
        Step::Crash => crash_and_restart(daemon, settings),
    }
}

/// Takes `count` steps under the load, which must get answers again after each.
fn endure(
    daemon: &mut Daemon,
    load: &Load,
    steps: &[Step],
    count: u64,
    settings: &str,
    random: &mut Rng,
) {
    let http = daemon.http.clone();
    load.is_over.store(false, SeqCst);
    thread::scope(|scope| {
        let client = |mut random: Rng| {
            while !load.is_over.load(SeqCst) {
                load.send(&http, &mut random);
            }
        };
        let clients: Vec<_> = (0..CLIENTS)
            .map(|_| random.fork())
            .map(|it| scope.spawn(move || client(it)))
            .collect();
        let mut deck = Vec::new();
        let take_all = std::panic::AssertUnwindSafe(|| {
            for _ in 0..count {
                if deck.is_empty() {
                    deck = steps.to_vec();
                    random.shuffle(&mut deck);
                }
                let step = deck.remove(0);
                take(daemon, step, settings, random);
                daemon
                    .endpoint
                    .clone_into(&mut load.endpoint.write().unwrap());
                let goal = load.answered.load(SeqCst) + 2 * CLIENTS;
                eventually(&format!("it answers after {step:?}"), || {
                    assert!(
                        !clients.iter().any(|it| it.is_finished()),
                        "a wrong answer after {step:?}"
                    );
                    load.answered.load(SeqCst) >= goal
                });
            }
        });
        let outcome = std::panic::catch_unwind(take_all);
        load.is_over.store(true, SeqCst);
        outcome.unwrap_or_else(|it| std::panic::resume_unwind(it));
    });
}

/// The daemon's own KiB and its descriptors, with fresh functions and no instance.
fn at_rest(daemon: &Daemon) -> [u64; 2] {
    assert!(FUNCTIONS.iter().all(|name| deploy(daemon, name)));
    daemon.deploy_steps(
        "flow",
        [json!({"Type": "Task", "Resource": FUNCTIONS[0]})],
        &[],
    );
    eventually("every guest has ended", || {
        host::children(daemon.pid()).is_empty()
    });
    thread::sleep(Duration::from_secs(2));
    let kib = host::status(daemon.pid(), "RssAnon")
        .trim_end_matches(" kB")
        .parse()
        .unwrap();
    [
        kib,
        fs::read_dir(format!("/proc/{}/fd", daemon.pid()))
            .unwrap()
            .count() as u64,
    ]
}

/// The number in an environment variable.
pub fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |it| it.parse().unwrap())
}

pub fn a_soak_gives_right_answers_or_errors_and_leaks_nothing(shared: &mut Daemon) {
    let mut steps = vec![Step::ForkBomb, Step::Redeploy, Step::Delete, Step::FullDisk];
    steps.extend(Fault::ALL.map(Step::Guest));
    steps.extend(
        [Step::Dedup, Step::DamagedSnapshot]
            .into_iter()
            .filter(|_| shared.backend.is_vm()),
    );
    let short = if shared.backend == Backend::Process {
        27
    } else {
        9
    };
    let (seed, third) = (
        number("FCFAAS_SOAK_SEED", 1),
        number("FCFAAS_SOAK_STEPS", short).div_ceil(3),
    );
    eprintln!("SEED={seed}");
    // Far less than the instances could use together, so that requests are paused too.
    let budget_mib = if shared.backend.is_vm() { 1536 } else { 900 };
    let settings = format!(
        "{}memory_budget_mib = {budget_mib}",
        watchful(shared.backend)
    );
    let random = &mut Rng::with_seed(seed);
    on_a_small_disk(shared.backend, &settings, |daemon| {
        let load = Load {
            endpoint: daemon.endpoint.clone().into(),
            ..Load::default()
        };
        at_rest(daemon);
        // One daemon must last through the others, for a leak to show.
        let with_crashes = [&steps[..], &[Step::Crash; 3]].concat();
        let [_, earlier, later] = [&with_crashes, &steps, &steps].map(|steps| {
            endure(daemon, &load, steps, third, &settings, random);
            at_rest(daemon)
        });
        eprintln!(
            "{} steps, {:?} right answers, {:?} explicit errors; KiB and descriptors: {earlier:?}, then {later:?}",
            3 * third,
            load.answered,
            load.refused
        );
        assert!(!daemon.log().contains("panicked at"));
        // Each function's log and the allocator's own lists may still be filling.
        assert!(later[0] <= earlier[0] + earlier[0] / 10 + 8192 && later[1] <= earlier[1]);
    });
}
