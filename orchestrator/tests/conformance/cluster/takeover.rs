//! Events and executions belong to the bucket, and outlive the host that accepted them.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::ledger::Ledger;
use super::line::Condition;
use super::seaweed::Folder;
use crate::daemon::{Daemon, PATIENT, Reply, concurrently};
use crate::host::{self, eventually};

fn describe(daemon: &Daemon, name: &str) -> Value {
    Reply::of(daemon.calls().ask("DescribeExecution", name))
        .result()
        .clone()
}

#[track_caller]
fn succeeds(daemon: &Daemon, name: &str) {
    eventually("it has ended", || {
        describe(daemon, name)["status"] != "RUNNING"
    });
    assert_eq!(describe(daemon, name)["output"], json!(name).to_string());
}

/// Leaves `daemon` with an event and an execution that run, and one of each that has ended.
fn load(daemon: &Daemon, ledger: &Ledger) {
    for name in ["bad", "held-event"] {
        assert_eq!(Reply::of(daemon.calls().send_event(name)).status, 202);
    }
    for name in ["done", "held-execution"] {
        Reply::of(daemon.calls().start(name, name)).result();
    }
    succeeds(daemon, "done");
    eventually("they are under way", || {
        ["held-event", "held-execution"].map(|it| ledger.runs(it)) == [1, 1]
            && daemon.events("failed") == ["bad"]
    });
}

/// What [`load`] left runs a second time and ends, and what had ended does not run again.
fn finishes(daemon: &Daemon, ledger: &Ledger) {
    assert_eq!(daemon.executions(), ["done", "held-execution"]);
    let runs = || ["held-event", "held-execution", "bad", "done"].map(|it| ledger.runs(it));
    eventually("both run again", || runs() == [2, 2, 1, 1]);
    ledger.hold(false);
    ["done", "held-execution"]
        .iter()
        .for_each(|it| succeeds(daemon, it));
    eventually("the event has ended", || {
        daemon.events("running").is_empty()
    });
    assert_eq!(
        (daemon.events("failed"), runs()),
        (vec!["bad".into()], [2, 2, 1, 1])
    );
}

pub fn any_host_answers_for_any_execution_and_event(shared: &mut Daemon) {
    let Some(folder) = Folder::new("anywhere") else {
        return;
    };
    let ([a, b], ledger) = (
        [(); 2].map(|()| folder.daemon(shared.backend)),
        Ledger::open(),
    );
    ledger.deploy(&a, "f");
    load(&a, &ledger);
    assert_eq!(describe(&b, "done"), describe(&a, "done"));
    assert_eq!(b.executions(), ["done", "held-execution"]);
    let history = || Reply::of(b.calls().ask("GetExecutionHistory", "held-execution")).body;
    eventually("its history so far shows", || {
        history().to_string().contains("TaskStateEntered")
    });
    let absent = Reply::of(b.calls().ask("DescribeExecution", "absent"));
    assert!(absent.body.to_string().contains("ExecutionDoesNotExist"));

    // A name is one execution's, on whichever hosts it is asked for.
    Reply::of(b.calls().start("held-execution", "held-execution")).result();
    assert!(
        Reply::of(b.calls().start("done", "other"))
            .body
            .to_string()
            .contains("AlreadyExists")
    );
    for round in 0..10 {
        let (name, hosts) = (format!("race{round}"), std::sync::Mutex::new(vec![&a, &b]));
        let mut statuses = concurrently(2, || {
            let host = hosts.lock().unwrap().pop().unwrap();
            Reply::of(host.calls().start(&name, &host.endpoint)).status
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 400]);
    }
    Reply::of(b.calls().ask("StopExecution", "held-execution")).result();
    assert_eq!(describe(&a, "held-execution")["status"], "ABORTED");

    assert_eq!(
        [b.events("running"), b.events("failed")],
        [["held-event"], ["bad"]]
    );
    b.ok(&["events", "f", "--retry"]);
    eventually("it has failed again", || {
        ledger.runs("bad") == 2 && b.events("failed") == ["bad"]
    });
    b.ok(&["events", "f", "--discard"]);
    assert!(a.events("failed").is_empty());
    ledger.hold(false);

    // A client without the bucket's key gets a random number, and nothing more.
    let log = a.log();
    let address = log.split_once("answering other hosts on ").unwrap().1;
    let mut stranger = TcpStream::connect(address.split_whitespace().next().unwrap()).unwrap();
    let question = br#"{"from":"a","topic":"condition","question":null}"#;
    let message = [
        &[0; 16][..],
        &(question.len() as u64).to_be_bytes(),
        question,
    ]
    .concat();
    stranger.write_all(&message).unwrap();
    assert_eq!(stranger.read_to_end(&mut Vec::new()).unwrap(), 16);
}

pub fn a_lost_hosts_events_and_executions_run_on_another(shared: &mut Daemon) {
    let Some(folder) = Folder::new(format!("lost-{}", shared.backend.name()).leak()) else {
        return;
    };
    let ([mut a, mut b], ledger) = (
        [(); 2].map(|()| folder.daemon(shared.backend)),
        Ledger::open(),
    );
    ledger.deploy(&a, "f");
    load(&a, &ledger);
    a.lose_disk();
    finishes(&b, &ledger);

    // While the bucket is down, nothing is acknowledged that a lost disk could take along.
    folder.set_line(Condition::Cut);
    assert_eq!(Reply::of(b.calls().send_event("refused")).status, 503);
    assert_eq!(Reply::of(b.calls().start("refused", "refused")).status, 503);
    folder.set_line(Condition::Sound);
    eventually("it is back", || b.bucket()["is_reachable"] == true);
    b.stop();
    a.launch(&folder.config());
    assert_eq!((a.executions().len(), a.events("failed").len()), (2, 1));
    assert_eq!(ledger.runs("refused"), 0);
}

pub fn a_paused_owner_does_no_harm_and_joins_again(shared: &mut Daemon) {
    let Some(folder) = Folder::new("paused") else {
        return;
    };
    let brisk = folder.config() + "lease_seconds = 3";
    let [a, b] = [(); 2].map(|()| Daemon::start_with(shared.backend, &brisk));
    let ledger = Ledger::open();
    ledger.deploy(&a, "f");
    load(&a, &ledger);
    host::signal(a.pid(), Signal::STOP);
    let resumes = std::panic::AssertUnwindSafe(|| finishes(&b, &ledger));
    let outcome = std::panic::catch_unwind(resumes);
    host::signal(a.pid(), Signal::CONT);
    outcome.unwrap();

    let ended = describe(&b, "held-execution");
    assert_eq!(describe(&a, "held-execution"), ended);
    assert_eq!(Reply::of(a.calls().send_event("later")).status, 202);
    eventually("it works again", || ledger.runs("later") == 1);
    assert!(a.log().contains("lost its lease"));
    assert_eq!((a.executions().len(), a.events("failed").len()), (2, 1));
    assert_eq!(
        (describe(&b, "held-execution"), ledger.runs("held-event")),
        (ended, 2)
    );
}

pub fn a_host_that_is_cut_off_alone_stops_its_executions(shared: &mut Daemon) {
    let [Some(line), Some(other_line)] = ["cut-off"; 2].map(Folder::new) else {
        return;
    };
    let start =
        |it: &Folder| Daemon::start_with(shared.backend, &(it.config() + "lease_seconds = 3"));
    let (a, ledger) = (start(&line), Ledger::open());
    ledger.deploy(&a, "f");
    load(&a, &ledger);
    // The only host goes on through an outage, until it hears of one that can reach the bucket.
    line.set_line(Condition::Cut);
    let b = start(&other_line);
    eventually("its execution has stopped", || {
        let instances = a.instances("f");
        !instances
            .iter()
            .any(|it| it["is_workflow"] == true && it["activity"] == "busy")
    });
    assert_eq!(a.bucket()["has_lease"], false);
    finishes(&b, &ledger);
    line.set_line(Condition::Sound);
    eventually("it has joined again", || b.bucket()["hosts"] == 2);
}

pub fn a_draining_host_stops_an_execution_for_another(shared: &mut Daemon) {
    let Some(folder) = Folder::new("draining") else {
        return;
    };
    let ([mut a, b], ledger) = (
        [(); 2].map(|()| folder.daemon(shared.backend)),
        Ledger::open(),
    );
    ledger.deploy(&a, "f");
    load(&a, &ledger);
    // The event that still runs keeps the daemon from ending.
    host::signal(a.pid(), Signal::TERM);
    // By then the execution has been cut short, and its task has left.
    std::thread::sleep(std::time::Duration::from_secs(6));
    Reply::of(b.calls().ask("StopExecution", "held-execution")).result();
    ledger.hold(false);
    assert!(a.wait().success());
    assert_eq!(describe(&b, "held-execution")["status"], "ABORTED");
    assert_eq!(ledger.runs("held-execution"), 1);
}

/// A folder of a bucket of format 1 has its events and executions in the same place.
pub fn a_folders_own_events_and_executions_move_to_the_bucket(shared: &mut Daemon) {
    let Some(folder) = Folder::new("moving") else {
        return;
    };
    let (mut a, ledger) = (Daemon::start_with(shared.backend, PATIENT), Ledger::open());
    ledger.deploy(&a, "f");
    load(&a, &ledger);
    a.crash();
    a.launch(&folder.config());
    finishes(&a, &ledger);
    a.lose_disk();
    a.launch(&folder.config());
    assert_eq!((a.executions().len(), a.events("failed").len()), (2, 1));
}

/// The fixture was left by a host that was killed during an execution, and never changes.
pub fn a_bucket_of_format_2_opens_whole(shared: &mut Daemon) {
    let Some(folder) = Folder::new("format-2") else {
        return;
    };
    folder.fill_from("bucket-2");
    let settings = format!(
        "execution_retention_seconds = 315360000\n{}",
        folder.config()
    );
    let daemon = Daemon::start_with(shared.backend, &settings);
    assert_eq!(daemon.executions(), ["done", "waiting"]);
    assert_eq!(daemon.events("failed"), ["bad"]);
    ["done", "waiting"]
        .iter()
        .for_each(|it| succeeds(&daemon, it));
    assert_eq!(Reply::of(daemon.calls().invoke("hello")).result(), "hello");
    assert!(!daemon.log().contains("ERROR"));
}
