//! Three hosts on one bucket, under load, with faults drawn from a seed. `make soak-cluster` runs
//! it for longer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::ledger::{Calls, Ledger};
use super::line::Condition;
use super::seaweed::Folder;
use crate::daemon::{Daemon, Reply};
use crate::faults::soak::number;
use crate::host::{self, eventually};

const HOSTS: usize = 3;
const CLIENTS: u64 = 4;
const TAGS: &str = "2017-03-31/tags/arn:aws:lambda:us-east-1:000000000000:function:f";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    LoseDisk,
    LoseAllDisks,
    Restart,
    Pause,
    CutOff,
    HangingLine,
    LostAnswers,
    BucketOutage,
}

const FAULTS: [Fault; 13] = {
    use Fault::*;
    [
        Kill,
        Kill,
        LoseDisk,
        LoseDisk,
        LoseAllDisks,
        Restart,
        Pause,
        Pause,
        CutOff,
        HangingLine,
        LostAnswers,
        LostAnswers,
        BucketOutage,
    ]
};

/// What the clients have been told, which must stay true.
#[derive(Default)]
struct Promises {
    events: BTreeSet<String>,
    /// Each execution's input, and its description once it has been seen to have ended.
    executions: BTreeMap<String, (String, Option<Value>)>,
    /// The last value of each tag.
    tags: BTreeMap<String, u64>,
    starts: u64,
    answers: usize,
}

struct Host {
    daemon: Daemon,
    folder: Folder,
    is_paused: bool,
}

impl Host {
    fn launch(&mut self) {
        self.folder.set_line(Condition::Sound);
        let usual = "max_instances = 8\ndrain_seconds = 2\nexecution_retention_mib = 4096";
        let brisk = "lease_seconds = 1\npoll_seconds = 0.2\ncollect_seconds = 15";
        self.daemon
            .launch(&format!("{usual}\n{}{brisk}", self.folder.config()));
    }

    fn heal(&mut self) {
        self.folder.set_line(Condition::Sound);
        if std::mem::take(&mut self.is_paused) {
            host::signal(self.daemon.pid(), Signal::CONT);
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.heal();
    }
}

fn inject(fault: Fault, hosts: &mut [Host], index: usize, endpoints: &RwLock<Vec<String>>) {
    let victims = match fault {
        Fault::LoseAllDisks | Fault::BucketOutage => 0..HOSTS,
        _ => index..index + 1,
    };
    let mut ended = Vec::new();
    for index in victims {
        let host = &mut hosts[index];
        match fault {
            Fault::Pause => {
                host.is_paused = true;
                host::signal(host.daemon.pid(), Signal::STOP);
            }
            Fault::CutOff | Fault::BucketOutage => host.folder.set_line(Condition::Cut),
            Fault::HangingLine => host.folder.set_line(Condition::Silent),
            Fault::LostAnswers => host.folder.set_line(Condition::Deaf),
            Fault::Kill | Fault::LoseDisk | Fault::LoseAllDisks | Fault::Restart => {
                // Another program may get its port.
                endpoints.write().unwrap()[index].clear();
                let log = host.daemon.log();
                assert!(
                    !log.contains("panicked") && !log.contains("or damaged"),
                    "{log}"
                );
                match fault {
                    Fault::Kill => host.daemon.crash(),
                    Fault::Restart => (host.heal(), host.daemon.stop()).1,
                    _ => host.daemon.lose_disk(),
                }
                host.is_paused = false;
                ended.push(index);
            }
        }
    }
    for index in ended {
        hosts[index].launch();
        endpoints.write().unwrap()[index].clone_from(&hosts[index].daemon.endpoint);
    }
}

/// `None` if the request got no answer, or an error that says to try again.
fn answer(request: RequestBuilder) -> Option<(u16, Value)> {
    let response = request.timeout(Duration::from_secs(3)).send().ok()?;
    let status = response.status().as_u16();
    let is_failure = response.headers().contains_key("x-amz-function-error");
    let body = serde_json::from_slice(&response.bytes().ok()?).unwrap_or_default();
    (status < 500 && ![409, 429].contains(&status) && !is_failure).then_some((status, body))
}

#[track_caller]
fn check_description(described: &Value, (input, end): &mut (String, Option<Value>)) {
    let input = json!(input).to_string();
    assert_eq!(described["input"], input, "{described}");
    match described["status"].as_str().unwrap() {
        "RUNNING" => return,
        "SUCCEEDED" => assert_eq!(described["output"], input),
        // So many of its attempts were cut short.
        _ => assert_eq!(described["error"], "States.Runtime", "{described}"),
    }
    assert_eq!(end.get_or_insert_with(|| described.clone()), described);
}

/// Makes one request, and checks or notes its answer.
fn act(
    calls: Calls,
    client: u64,
    turn: u64,
    random: &mut Rng,
    promises: &Mutex<Promises>,
) -> Option<()> {
    let name = format!("{client}-{turn}");
    match random.u8(..20) {
        0..3 => assert_eq!(answer(calls.invoke(&name))?, (200, json!(name))),
        kind @ 3..9 => {
            let name = if kind == 3 {
                format!("bad{name}")
            } else {
                name
            };
            assert_eq!(answer(calls.send_event(&name))?.0, 202);
            promises.lock().unwrap().events.insert(name);
        }
        9..13 => {
            // Each name is asked for twice.
            let execution = {
                let starts = &mut promises.lock().unwrap().starts;
                *starts += 1;
                (*starts / 2).to_string()
            };
            match answer(calls.start(&execution, &name))? {
                (200, _) => {
                    let earlier = promises
                        .lock()
                        .unwrap()
                        .executions
                        .insert(execution, (name, None));
                    assert_eq!(earlier, None, "two executions have one name");
                }
                (_, refusal) => assert!(refusal.to_string().contains("AlreadyExists"), "{refusal}"),
            }
        }
        13 => {
            let tags = json!({"Tags": {client.to_string(): turn.to_string()}});
            assert_eq!(
                answer(calls.0.post(format!("{}/{TAGS}", calls.1)).json(&tags))?.0,
                204
            );
            promises
                .lock()
                .unwrap()
                .tags
                .insert(client.to_string(), turn);
        }
        _ => {
            let known = promises.lock().unwrap();
            let (name, (_, end)) = random.choice(&known.executions)?;
            let (name, end) = (&name.clone(), end.clone());
            drop(known);
            let (status, described) = answer(calls.ask("DescribeExecution", name))?;
            assert_eq!(status, 200, "{name}: {described}");
            assert!(
                end.as_ref().is_none_or(|it| *it == described),
                "{end:?}, and then {described}"
            );
            check_description(
                &described,
                promises.lock().unwrap().executions.get_mut(name)?,
            );
        }
    }
    promises.lock().unwrap().answers += 1;
    Some(())
}

fn check_promises(daemon: &Daemon, ledger: &Ledger, promises: &mut Promises) {
    for (name, known) in &mut promises.executions {
        eventually("each execution has ended", || {
            let described = Reply::of(daemon.calls().ask("DescribeExecution", name));
            check_description(described.result(), known);
            known.1.is_some()
        });
    }
    let listed = daemon.executions();
    assert!(listed.is_sorted_by(|a, b| a < b), "a name is listed twice");
    assert!(
        promises
            .executions
            .keys()
            .all(|it| listed.binary_search(it).is_ok())
    );
    eventually("no event is left to run", || {
        daemon.events("waiting").is_empty() && daemon.events("running").is_empty()
    });
    let failed = BTreeSet::from_iter(daemon.events("failed"));
    for name in &promises.events {
        // With no retries, an event whose instance was lost has failed too.
        let has_succeeded = ledger.runs(name) > 0 && !name.starts_with("bad");
        assert!(
            has_succeeded || failed.contains(name),
            "the event {name} is lost"
        );
    }
    let tags = daemon.call(Method::GET, TAGS, &Value::Null).result()["Tags"].clone();
    for (tag, least) in &promises.tags {
        assert!(
            tags[tag].as_str().unwrap().parse::<u64>().unwrap() >= *least,
            "{tags}"
        );
    }
}

pub fn three_hosts_survive_faults_with_nothing_lost_and_no_wrong_answer(shared: &mut Daemon) {
    let (seed, steps) = (
        number("FCFAAS_SOAK_SEED", 1),
        number("FCFAAS_SOAK_STEPS", 20),
    );
    let mut hosts = Vec::new();
    for _ in 0..HOSTS {
        let Some(folder) = Folder::new(format!("soak-{}", shared.backend.name()).leak()) else {
            return;
        };
        let (daemon, is_paused) = (Daemon::unstarted(shared.backend), false);
        let mut host = Host {
            daemon,
            folder,
            is_paused,
        };
        host.launch();
        hosts.push(host);
    }
    let ledger = Ledger::open();
    ledger.deploy(&hosts[0].daemon, "f");
    let endpoints = RwLock::new(Vec::from_iter(
        hosts.iter().map(|it| it.daemon.endpoint.clone()),
    ));
    let (promises, is_over, http) = (
        Mutex::default(),
        AtomicBool::new(false),
        hosts[0].daemon.http.clone(),
    );
    let run_client = |client: u64, http: &Client| {
        let mut random = Rng::with_seed(seed + 1 + client);
        for turn in (0..).take_while(|_| !is_over.load(SeqCst)) {
            let endpoint = endpoints.read().unwrap()[random.usize(..HOSTS)].clone();
            act(Calls(http, &endpoint), client, turn, &mut random, &promises);
            thread::sleep(Duration::from_millis(20));
        }
    };
    let mut counts = BTreeMap::<Fault, u64>::new();
    thread::scope(|scope| {
        let (run_client, http) = (&run_client, &http);
        let clients =
            Vec::from_iter((0..CLIENTS).map(|it| scope.spawn(move || run_client(it, http))));
        let faults = scope.spawn(|| {
            let mut random = Rng::with_seed(seed);
            for _ in 0..steps {
                let fault = FAULTS[random.usize(..FAULTS.len())];
                inject(fault, &mut hosts, random.usize(..HOSTS), &endpoints);
                *counts.entry(fault).or_default() += 1;
                // Faults overlap, and some outlast a lease.
                for _ in 0..2 {
                    thread::sleep(Duration::from_millis(random.u64(..700)));
                    hosts
                        .iter_mut()
                        .filter(|_| random.bool())
                        .for_each(Host::heal);
                }
                if is_over.load(SeqCst) {
                    break;
                }
            }
        });
        while !faults.is_finished() && !clients.iter().any(|it| it.is_finished()) {
            thread::sleep(Duration::from_millis(50));
        }
        is_over.store(true, SeqCst);
    });
    hosts.iter_mut().for_each(Host::heal);
    eventually("the hosts have found each other", || {
        let is_whole = |it: Value| {
            it["has_lease"] == true && it["hosts"] == HOSTS && it["is_reachable"] == true
        };
        hosts.iter().all(|it| is_whole(it.daemon.bucket()))
    });
    let mut promises: Promises = promises.into_inner().unwrap();
    check_promises(&hosts[0].daemon, &ledger, &mut promises);
    let repeats: usize = promises
        .events
        .iter()
        .map(|it| ledger.runs(it).saturating_sub(1))
        .sum();
    let (events, executions) = (promises.events.len(), promises.executions.len());
    eprintln!(
        "seed {seed}: {counts:?}; {} answers, {events} events ({repeats} runs repeated) and {executions} executions",
        promises.answers
    );
    assert!(events > 0 && executions > 0);
}
