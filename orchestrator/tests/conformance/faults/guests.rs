//! A guest that goes wrong costs at most its own request.

use std::thread;

use super::injection::{Fault, guests, watchful};
use crate::daemon::{Daemon, PATIENT, Reply};
use crate::host::{self, eventually};
use crate::packages;

#[track_caller]
fn assert_lost(reply: &Reply, why: &str) {
    let message = reply.body["message"].as_str().unwrap_or_default();
    assert!(
        reply.status == 500 && message.contains("lost i-") && message.contains(why),
        "{reply:?}"
    );
}

pub fn a_frozen_garbling_or_flooding_guest_costs_only_its_request(daemon: &mut Daemon) {
    daemon.probe("none");
    daemon.probe("rewind");
    daemon.relaunch(&watchful(daemon.backend));
    let (bystander, probe) = (daemon.probe("none"), daemon.probe("rewind"));
    assert_eq!(bystander.eval("counter").result(), 1);
    let others = guests(daemon);
    let victim = || {
        probe.eval("1").result();
        // This waits for the rewind.
        daemon.instances(probe.name);
        guests(daemon)
            .into_iter()
            .rfind(|it| !others.contains(it))
            .unwrap()
    };
    for (fault, why) in [(Fault::Garbage, ""), (Fault::Flood, "flooded")] {
        let victim = victim();
        thread::scope(|scope| {
            let request = scope.spawn(|| probe.eval("time.sleep(150)"));
            probe.wait_until_busy(1);
            thread::sleep(std::time::Duration::from_secs(1));
            fault.inflict(daemon, victim);
            assert_lost(&request.join().unwrap(), why);
        });
        eventually("it has ended", || !host::is_running(victim));
    }
    // A request that it never read is not even lost.
    let frozen = victim();
    Fault::Freeze.inflict(daemon, frozen);
    assert_eq!(probe.eval("counter").result(), 1);
    eventually("it has ended", || !host::is_running(frozen));
    assert_eq!(bystander.eval("counter").result(), 2);
    daemon.restore_settings();
}

pub fn a_guest_that_freezes_in_mid_request_is_given_up(daemon: &mut Daemon) {
    daemon.relaunch(&watchful(daemon.backend));
    daemon.ok(&[
        "deploy",
        "brief",
        &packages::function("probe.py"),
        "--timeout=3",
    ]);
    let event = serde_json::json!({"code": "print('begun', flush=True); time.sleep(2)"});
    thread::scope(|scope| {
        let request = scope.spawn(|| daemon.invoke("brief", &event));
        eventually("it has begun", || {
            daemon.ok(&["logs", "brief"]).contains("begun")
        });
        guests(daemon)
            .into_iter()
            .for_each(|it| Fault::Freeze.inflict(daemon, it));
        let reply = request.join().unwrap();
        assert_lost(&reply, "");
        let logged = |line: &str| {
            line.contains("lost i-") && line.contains(reply.header("x-amzn-requestid"))
        };
        assert!(daemon.log().lines().any(logged));
    });
    assert!(
        daemon.metrics().contains(
            r#"fcfaas_failures_total{function="brief",version="$LATEST",cause="host"} 1"#
        )
    );
    daemon.ok(&["delete", "brief"]);
    daemon.restore_settings();
}

pub fn an_init_may_be_silent_for_long_but_not_frozen(daemon: &mut Daemon) {
    daemon.relaunch(&watchful(daemon.backend));
    let file = daemon.dir.path().join("app.py");
    let deploy = |seconds: u32| {
        let init = format!("import time\ntime.sleep({seconds})\ndef handler(*_): pass");
        std::fs::write(&file, init).unwrap();
        daemon.cli(&["deploy", "slow"]).arg(&file).output().unwrap()
    };
    // Longer than `hang_seconds`.
    assert!(deploy(5).status.success());
    thread::scope(|scope| {
        let frozen = scope.spawn(|| deploy(100));
        eventually("it is given up", || {
            guests(daemon)
                .into_iter()
                .for_each(|it| Fault::Freeze.inflict(daemon, it));
            frozen.is_finished()
        });
        assert!(!frozen.join().unwrap().status.success());
    });
    daemon.ok(&["delete", "slow"]);
    daemon.restore_settings();
}

pub fn an_execution_may_be_silent_for_long_but_not_frozen(daemon: &mut Daemon) {
    daemon.relaunch(&watchful(daemon.backend));
    let wait = serde_json::json!({"Type": "Wait", "SecondsPath": "$"});
    daemon.deploy_steps("patient", [wait], &[]);
    let run = |seconds: &str| {
        daemon
            .cli(&["workflow", "run", "patient", "--data", seconds])
            .output()
            .unwrap()
    };
    // Longer than `hang_seconds`.
    assert!(run("5").status.success());
    thread::scope(|scope| {
        let frozen = scope.spawn(|| run("250"));
        eventually("it has begun", || {
            daemon
                .instances("patient")
                .iter()
                .any(|it| it["activity"] == "busy")
        });
        thread::sleep(std::time::Duration::from_millis(1500));
        (guests(daemon).into_iter()).for_each(|it| Fault::Freeze.inflict(daemon, it));
        let complaint = crate::daemon::stderr(&frozen.join().unwrap());
        assert!(
            complaint.contains("the guest did not answer in"),
            "{complaint}"
        );
    });
    daemon.ok(&["workflow", "delete", "patient"]);
    daemon.restore_settings();
}

pub fn a_fork_bomb_is_contained(daemon: &mut Daemon) {
    const BOMB: &str = "
first = os.getpid()
try:
    while True:
        os.fork()
except OSError as error:
    result = type(error).__name__
while os.getpid() != first:
    time.sleep(100)";
    let (bystander, probe) = (daemon.probe("none").reset(), daemon.probe("rewind"));
    assert_eq!(bystander.eval("counter").result(), 1);
    let reply = probe.run(BOMB);
    // Whichever limit comes first.
    let is_stopped =
        reply.body == "BlockingIOError" || reply.body["errorType"] == "Runtime.OutOfMemory";
    assert!(reply.status == 200 && is_stopped, "{reply:?}");
    assert_eq!(bystander.eval("counter").result(), 2);
    assert_eq!(probe.eval("counter").result(), 1);
    eventually("its processes have gone", || {
        host::descendants(daemon.pid()).len() < 100
    });
}

/// Another command line is also another kernel, for which no snapshot will do.
pub fn a_kernel_panic_is_reported_and_another_kernel_gets_new_snapshots(shared: &mut Daemon) {
    shared.probe("rewind");
    shared.relaunch(&format!(
        "{PATIENT}\nguest_kernel_args = 'sysctl.vm.panic_on_oom=2'"
    ));
    let probe = shared.probe("rewind");
    assert_eq!(probe.eval("1").start(), "boot");
    // Only with a full `/tmp` does the kernel find the memory short before the agent does.
    let exhaust = "tmp = os.statvfs('/tmp')\n\
        os.posix_fallocate(os.open('/tmp/full', os.O_CREAT | os.O_WRONLY), 0, tmp.f_bavail * tmp.f_frsize)\n\
        b'x' * (200 << 20)";
    assert_lost(&probe.run(exhaust), "");
    assert!(shared.log().contains("Kernel panic"));
    assert_eq!(probe.eval("counter").result(), 1);
    shared.ok(&["delete", "rewind"]);
    shared.restore_settings();
}
