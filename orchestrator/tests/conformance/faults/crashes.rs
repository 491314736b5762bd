//! `kill -9` of the daemon, all along each operation.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::injection::guests;
use crate::daemon::{Backend, Daemon, PATIENT};
use crate::host::{self, eventually};
use crate::packages;

const NAME: &str = "crashing";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operation {
    Deploy,
    Dedup,
    Wake,
    Delete,
}

#[derive(Debug, Clone, Copy)]
enum Moment {
    After(Duration),
    /// As the state folder has changed so many times.
    AtChange(u32),
}

/// Kills the daemon with its guests frozen, so that none ends by itself, and starts another.
/// Nothing of the first may be left then.
pub fn crash_and_restart(daemon: &mut Daemon, settings: &str) {
    host::signal(daemon.pid(), Signal::STOP);
    let processes = host::descendants(daemon.pid());
    let cgroups: Vec<_> = processes
        .iter()
        .flat_map(|&pid| host::cgroups(pid))
        .collect();
    for guest in guests(daemon) {
        host::signal(guest, Signal::STOP);
    }
    daemon.crash();
    let partial = |daemon: &Daemon| Vec::from_iter(files_in(daemon, "partial"));
    let half_written = partial(daemon);
    daemon.launch(settings);
    eventually("its processes have gone", || {
        !processes.iter().any(|&it| host::is_running(it))
    });
    assert_eq!(
        cgroups.iter().chain(&half_written).find(|it| it.exists()),
        None
    );
    // Jails, mounts, namespaces and taps were those processes' alone.
    assert_eq!(
        files_in(daemon, "run").count() * usize::from(host::is_root()),
        0
    );
}

fn files_in(daemon: &Daemon, folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(daemon.state_dir().join(folder))
        .into_iter()
        .flatten()
        .map(|it| it.unwrap().path())
}

fn command(daemon: &Daemon, operation: Operation, word: &str) -> Command {
    let mut command = match operation {
        Operation::Deploy => daemon.cli(&[
            "deploy",
            NAME,
            &packages::function("probe.py"),
            &format!("--env=WORD={word}"),
        ]),
        Operation::Dedup => daemon.cli(&["dedup", NAME]),
        Operation::Wake => daemon.cli(&["invoke", NAME, r#"--data={"code": ""}"#]),
        Operation::Delete => daemon.cli(&["delete", NAME]),
    };
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// `None` if there is no such function.
fn word_of(daemon: &Daemon) -> Option<Value> {
    let reply = daemon.invoke(NAME, &json!({"code": "result = os.environ['WORD']"}));
    (reply.status != 404).then(|| reply.result().clone())
}

/// Gives the word of the function, which then has an instance.
fn prepare(daemon: &Daemon, operation: Operation) -> Option<Value> {
    let run = |operation| {
        assert!(
            command(daemon, operation, "first")
                .status()
                .unwrap()
                .success()
        )
    };
    let word = word_of(daemon).or_else(|| {
        run(Operation::Deploy);
        word_of(daemon)
    });
    if operation == Operation::Wake {
        run(Operation::Dedup);
    }
    word
}

fn crash_in(daemon: &mut Daemon, operation: Operation, moment: Moment) {
    let (before, word) = (prepare(daemon, operation), format!("{moment:?}"));
    let changes = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    for folder in ["partial", "blobs", "functions", "snapshots"] {
        let flags = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
        inotify::add_watch(&changes, daemon.state_dir().join(folder), flags).unwrap();
    }
    let mut client = command(daemon, operation, &word).spawn().unwrap();
    match moment {
        Moment::After(delay) => thread::sleep(delay),
        Moment::AtChange(mut left) => {
            let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
            let mut changes = inotify::Reader::new(changes, &mut buffer);
            while left > 0 && client.try_wait().unwrap().is_none() {
                match changes.next() {
                    Ok(_) => left -= 1,
                    Err(_) => thread::sleep(Duration::from_micros(50)),
                }
            }
        }
    }
    crash_and_restart(daemon, PATIENT);
    let is_acknowledged = client.wait().unwrap().success();
    let after = match operation {
        Operation::Deploy => Some(word.into()),
        Operation::Delete => None,
        Operation::Dedup | Operation::Wake => before.clone(),
    };
    let found = word_of(daemon);
    assert!(
        found == after || (found == before && !is_acknowledged),
        "{operation:?} {moment:?}: {found:?}"
    );
}

pub fn a_crash_at_any_point_loses_and_leaves_nothing_and_spares_a_neighbour(
    neighbour: &mut Daemon,
) {
    let (backend, is_thorough) = (
        neighbour.backend,
        std::env::var_os("FCFAAS_THOROUGH").is_some(),
    );
    let bystander = neighbour.probe("none").reset();
    assert_eq!(bystander.eval("counter").result(), 1);
    let (times, changes): (u32, &[u32]) = match (backend, is_thorough) {
        (Backend::Process, _) | (_, true) => (6, &[1, 2, 3, 4, 5, 6, 8]),
        (_, false) => (1, &[5]),
    };
    let daemon = &mut Daemon::start(backend);
    let only_in_vms = [Operation::Dedup, Operation::Wake]
        .into_iter()
        .filter(|_| backend.is_vm());
    for operation in only_in_vms.chain([Operation::Deploy, Operation::Delete]) {
        prepare(daemon, operation);
        let began = Instant::now();
        assert!(
            command(daemon, operation, "timed")
                .status()
                .unwrap()
                .success()
        );
        let took = began.elapsed();
        let delays = (1..=times).map(|part| Moment::After(took * part / (times + 1)));
        let changes = match operation {
            Operation::Deploy => changes,
            Operation::Delete => &[1],
            Operation::Dedup | Operation::Wake => &[],
        };
        for moment in delays.chain(changes.iter().map(|&it| Moment::AtChange(it))) {
            crash_in(daemon, operation, moment);
        }
    }
    command(daemon, Operation::Delete, "").status().unwrap();
    daemon.restore_settings();
    let folders = ["blobs", "partial", "snapshots", "bases", "logs"];
    assert_eq!(
        folders.iter().flat_map(|it| files_in(daemon, it)).next(),
        None
    );
    assert_eq!(bystander.eval("counter").result(), 2);
}
