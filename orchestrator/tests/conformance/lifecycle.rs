//! The daemon's start and end, and what it does to its host.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::daemon::{Backend, Daemon, PATIENT, concurrently, stderr, succeeds};
use crate::host::{self, eventually};

/// The resources that a daemon holds on the host at one moment.
struct Footprint {
    processes: Vec<u32>,
    cgroups: Vec<PathBuf>,
}

impl Footprint {
    fn of(daemon: &Daemon) -> Self {
        let processes = host::descendants(daemon.pid());
        let cgroups: Vec<_> = processes
            .iter()
            .flat_map(|&pid| host::cgroups(pid))
            .collect();
        assert!(!processes.is_empty());
        // QEMU has a cgroup only under root.
        assert!(!cgroups.is_empty() || daemon.backend == Backend::Qemu);
        Self { processes, cgroups }
    }

    fn is_gone(&self) -> bool {
        !self.processes.iter().any(|&pid| host::is_running(pid))
            && !self.cgroups.iter().any(|dir| dir.exists())
    }
}

pub fn sigterm_drains_and_leaves_nothing_and_functions_survive(daemon: &mut Daemon) {
    daemon.probe("rewind").eval("1").result();
    let probe = daemon.probe("none");
    let (footprint, in_flight) = std::thread::scope(|scope| {
        let request = scope.spawn(|| probe.eval("time.sleep(3) or 'done'"));
        probe.wait_until_busy(1);
        let footprint = Footprint::of(daemon);
        host::signal(daemon.pid(), Signal::TERM);
        (footprint, request.join().unwrap())
    });
    assert_eq!(in_flight.result(), "done");
    assert!(daemon.wait().success());
    // The kernel takes a moment to clear away a sandbox's namespaces.
    assert!(footprint.is_gone() || daemon.backend == Backend::Process);
    eventually("every process has gone", || footprint.is_gone());
    let parents = footprint.cgroups.iter().flat_map(|dir| dir.ancestors());
    let mut ours = parents.filter(|dir| dir.to_string_lossy().contains("fcfaas-"));
    assert_eq!(ours.find(|dir| dir.exists()), None);
    assert_eq!(
        daemon.state_dir().join("run").read_dir().unwrap().count(),
        0
    );

    daemon.launch(PATIENT);
    let listed: Value = serde_json::from_str(&daemon.ok(&["list", "--json"])).unwrap();
    assert!(
        listed
            .as_array()
            .unwrap()
            .iter()
            .any(|function| function["name"] == "none")
    );
    let first = daemon.probe("none").eval("counter");
    assert_eq!(first.result(), 1);
    assert_eq!(
        first.start(),
        if daemon.backend.is_vm() {
            "wake"
        } else {
            "boot"
        }
    );
}

pub fn the_next_start_clears_up_after_sigkill(daemon: &mut Daemon) {
    daemon.probe("none").eval("1").result();
    let mut second = daemon.cli(&[
        "serve",
        "--listen=127.0.0.1:0",
        "--backend",
        &daemon.backend.name(),
    ]);
    let refused = second
        .env("FCFAAS_STATE_DIR", daemon.state_dir())
        .output()
        .unwrap();
    assert!(
        stderr(&refused).contains("another fcfaas daemon is using"),
        "{refused:?}"
    );

    let footprint = Footprint::of(daemon);
    // Frozen guests cannot end by themselves.
    host::children(daemon.pid())
        .into_iter()
        .for_each(|child| host::signal(child, Signal::STOP));
    daemon.crash();
    daemon.launch(PATIENT);
    eventually("the leftovers have gone", || footprint.is_gone());
    assert_eq!(daemon.probe("none").eval("counter").result(), 1);
}

pub fn a_damaged_snapshot_is_rebuilt(daemon: &mut Daemon) {
    daemon.probe("none");
    daemon.stop();
    let record = fs::read(daemon.state_dir().join("snapshots/none.json")).unwrap();
    let record: Value = serde_json::from_slice(&record).unwrap();
    let image = daemon
        .state_dir()
        .join("blobs")
        .join(record["value"]["diff"]["manifest"].as_str().unwrap());
    let mut bytes = fs::read(&image).unwrap();
    bytes[1000] ^= 1;
    fs::write(image, bytes).unwrap();

    daemon.launch(PATIENT);
    let rebuilt = daemon.probe("none").eval("counter");
    assert_eq!(
        (rebuilt.result().as_u64(), rebuilt.start()),
        (Some(1), "boot")
    );
}

pub fn each_vmm_has_its_own_user_root_and_cgroup(daemon: &mut Daemon) {
    let probe = daemon.probe("none");
    concurrently(2, || probe.eval("time.sleep(2)"));
    let vmms = host::children(daemon.pid());
    assert!(vmms.len() >= 2);
    let (mut users, mut roots, mut cgroups) = (HashSet::new(), HashSet::new(), HashSet::new());
    for &vmm in &vmms {
        assert_eq!(host::status(vmm, "Name"), "firecracker");
        assert_eq!(host::status(vmm, "Seccomp"), "2", "its filter is on");
        assert_eq!(host::status(vmm, "CapEff"), "0000000000000000");
        users.insert(host::status(vmm, "Uid"));
        let own = host::cgroups(vmm);
        let limits_cpu = |it: &PathBuf| {
            let limit =
                ["cpu.max", "cpu.cfs_quota_us"].map(|file| fs::read_to_string(it.join(file)));
            limit
                .into_iter()
                .flatten()
                .any(|it| it.starts_with("200000"))
        };
        assert!(own.iter().any(limits_cpu), "{own:?}");
        cgroups.insert(own);
        let root = PathBuf::from(format!("/proc/{vmm}/root/"));
        assert!(!root.join("etc").exists());
        let shared = root.join("guest.mem").metadata().unwrap();
        assert_eq!(
            (shared.uid(), shared.mode() & 0o022),
            (0, 0),
            "it could write shared memory"
        );
        roots.insert(root.metadata().unwrap().ino());
    }
    assert_eq!([users.len(), roots.len(), cgroups.len()], [vmms.len(); 3]);
}

pub fn a_start_takes_a_spare_vmm_or_does_without(daemon: &mut Daemon) {
    daemon.probe("none");
    // A daemon keeps more spares after a burst, such as an earlier scenario's.
    daemon.restore_settings();
    let probe = daemon.probe("none");
    assert_eq!(probe.eval("counter").result(), 1);
    probe.reset();
    let spares = || {
        let is_ready = |pid: &u32| fs::metadata(format!("/proc/{pid}/root/api.sock")).is_ok();
        eventually("there are two", || {
            host::spare_vmms(daemon.pid())
                .into_iter()
                .filter(is_ready)
                .count()
                == 2
        });
        host::spare_vmms(daemon.pid())
    };
    let ready = spares();
    assert_eq!(probe.eval("counter").result(), 1);
    assert!(
        host::children(daemon.pid())
            .iter()
            .any(|it| ready.contains(it))
    );

    spares().into_iter().for_each(host::kill);
    assert_eq!(probe.reset().eval("counter").result(), 1);

    // One that dies as it is loaded costs its request only time.
    probe.reset();
    let frozen = spares();
    frozen.iter().for_each(|&it| host::signal(it, Signal::STOP));
    std::thread::scope(|scope| {
        let request = scope.spawn(|| probe.eval("counter"));
        eventually("one is taken", || host::spare_vmms(daemon.pid()).len() < 2);
        frozen.into_iter().for_each(host::kill);
        assert_eq!(request.join().unwrap().result(), 1);
    });
}

pub fn a_busy_guests_clock_follows_the_hosts(daemon: &mut Daemon) {
    if !host::is_lab() {
        return eprintln!("SKIPPED: a guest's clock: only the lab's own clock may be set");
    }
    let probe = daemon.probe("none").reset();
    let first = probe.eval("1");
    for step in ["+1 hour", "-1 hour"] {
        succeeds(Command::new("date").args(["--set", step]));
        eventually("it has the host's time", || {
            let time = probe.eval("time.time()");
            assert_eq!((time.start(), time.instance()), ("warm", first.instance()));
            (time.result().as_f64().unwrap() - host::seconds_now()).abs() < 60.0
        });
    }
}
