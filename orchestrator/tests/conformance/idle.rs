//! Deduplication and waking.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::daemon::Daemon;
use crate::host::{self, eventually};
use crate::isolation::{LOOK_AND_LEAVE, seen};
use crate::packages;

pub fn an_instance_shrinks_and_carries_on_through_five_wakes(daemon: &mut Daemon) {
    // Without other instances, every child of the daemon is this one's VMM.
    daemon.restore_settings();
    daemon.ok(&[
        "deploy",
        "none",
        &packages::function("probe.py"),
        "--isolation=none",
        "--timeout=180",
    ]);
    let probe = daemon.probe("none");
    let first = probe.eval("counter");
    assert_eq!((first.result(), first.start()), (&json!(1), "clone"));
    for count in 2..=6 {
        assert_eq!(host::children(daemon.pid()).len(), 1);
        daemon.ok(&["dedup", probe.name]);
        assert_eq!(host::children(daemon.pid()), [0; 0]);
        let idle = daemon.instance(first.instance());
        let bytes = |field: &str| idle[field].as_u64().unwrap();
        assert_eq!(idle["state"], "deduplicated");
        assert!(
            (1..=bytes("private_bytes") / 10).contains(&bytes("stored_bytes")),
            "{idle}"
        );

        // The sleep shows that timers still fire.
        let woken = probe.eval("time.sleep(0.05) or counter");
        assert_eq!((woken.result(), woken.start()), (&json!(count), "wake"));
        assert_eq!(woken.instance(), first.instance());
    }
}

pub fn a_woken_instance_still_rewinds_and_has_the_time(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").reset();
    let first = probe.run(LOOK_AND_LEAVE);
    daemon.ok(&["dedup", probe.name]);
    let function = daemon.function(probe.name).unwrap();
    assert!(
        function["stored_bytes"].as_u64().unwrap() < function["snapshot_bytes"].as_u64().unwrap(),
        "{function}"
    );

    // A clock that merely went on from the snapshot would now be behind.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let before = host::seconds_now();
    let woken = probe.eval("time.time()");
    assert_eq!(
        (woken.start(), woken.instance()),
        ("wake", first.instance())
    );
    assert!(
        woken.result().as_f64() >= Some(before),
        "{woken:?} is before {before}"
    );
    let next = probe.run(LOOK_AND_LEAVE);
    assert_eq!((seen(&next), next.instance()), ((1, 0), first.instance()));
}

pub fn what_a_guest_touches_does_not_stay_in_shared_files(daemon: &mut Daemon) {
    let probe = daemon.probe("none").reset();
    probe.eval("1");
    // The next guest maps the base's file or the runtime's, which outlives it.
    daemon.ok(&["dedup", probe.name]);
    let run = format!(
        "/proc/{}/root{}/run",
        daemon.pid(),
        daemon.state_dir().display()
    );
    let files = fs::read_dir(run)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = files
        .filter(|path| path.to_string_lossy().ends_with("guest.mem"))
        .collect();
    let held = || -> u64 {
        files
            .iter()
            .flat_map(|file| file.metadata())
            .map(|it| it.blocks() * 512)
            .sum()
    };
    // An earlier scenario's function may still be merging.
    let mut before = 0;
    eventually("no file grows", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        std::mem::replace(&mut before, held()) == before
    });
    probe.run("os.kept = b'x' * (48 << 20)").result();
    daemon.ok(&["dedup", probe.name]);
    // Such a file keeps up to 16 MiB of what was touched since its last trim.
    assert!(
        (1..=before + (16 << 20)).contains(&held()),
        "{before} became {}",
        held()
    );
    assert_eq!(probe.eval("os.kept.count(b'x')").result(), 48 << 20);
}

pub fn a_request_calls_off_a_deduplication(daemon: &mut Daemon) {
    let probe = daemon.probe("none").reset();
    // Enough that is hard to compress for the request to come first.
    let first = probe.run("os.kept = os.urandom(12 << 20)");
    let state = || daemon.instance(first.instance());
    std::thread::scope(|scope| {
        let dedup = scope.spawn(|| daemon.ok(&["dedup", probe.name]));
        let mut seen = state();
        while seen["activity"] != "deduplicating" && !dedup.is_finished() {
            seen = state();
        }
        let reply = probe.eval("[counter, len(os.kept)]");
        assert_eq!(
            (reply.result(), reply.instance()),
            (&json!([2, 12 << 20]), first.instance())
        );
        if reply.start() != "warm" {
            eprintln!("SKIPPED: calling off a deduplication, which ended before the request came");
        }
    });
    daemon.ok(&["dedup", probe.name]);
    assert_eq!(probe.eval("counter").result(), 3);
}

pub fn freed_memory_stays_out_of_snapshots(daemon: &mut Daemon) {
    let probe = daemon.probe("none").reset();
    let id = probe
        .eval("len(os.urandom(24 << 20))")
        .instance()
        .to_owned();
    daemon.ok(&["dedup", probe.name]);
    let idle = daemon.instance(&id);
    let bytes = |field: &str| idle[field].as_u64().unwrap();
    // Random bytes do not compress.
    assert!(
        bytes("private_bytes") > 24 << 20 && bytes("stored_bytes") < 2 << 20,
        "{idle}"
    );
    assert_eq!(probe.eval("counter").result(), 2);
}

pub fn ram_past_the_memory_hole_survives_a_wake(daemon: &mut Daemon) {
    let path = packages::function("probe.py");
    daemon.ok(&[
        "deploy",
        "large",
        &path,
        "--memory=3200",
        "--vcpus=2",
        "--isolation=none",
        "--timeout=180",
    ]);
    // The kernel hands out its highest memory first.
    let run = |code: &str| {
        daemon
            .invoke("large", &json!({"code": code}))
            .result()
            .clone()
    };
    let digest = run("os.kept = os.urandom(2 << 20); result = [hash(os.kept), os.cpu_count()]");
    daemon.ok(&["dedup", "large"]);
    assert_eq!(run("result = [hash(bytes(bytearray(os.kept))), 2]"), digest);
    daemon.ok(&["delete", "large"]);
}

pub fn every_wake_has_a_new_generation_id(daemon: &mut Daemon) {
    let probe = daemon.probe("none").reset();
    let id = probe.eval("counter").instance().to_owned();
    for restores in 1..=3 {
        eventually("the guest's kernel has seen each fork", || {
            let log = daemon.log();
            let forks = log
                .lines()
                .filter(|line| line.contains("virtual machine fork"));
            forks.filter(|line| line.contains(&id)).count() == restores
        });
        daemon.ok(&["dedup", probe.name]);
        assert_eq!(probe.eval("counter").instance(), id);
    }
}
