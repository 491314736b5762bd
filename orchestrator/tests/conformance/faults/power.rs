//! A power cut, after which a disk has only what had been synced to it.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use reqwest::Method;
use rustix::thread::UnshareFlags;
use serde_json::{Value, json};

use crate::cluster::ledger::Ledger;
use crate::daemon::{Daemon, PATIENT, Reply, fcfaas, succeeds};
use crate::lambda::{FUNCTIONS, code};
use crate::network::world::run;
use crate::{host, packages};

/// An ext4 file system in a file. It has no journal, whose commits would carry along changes that
/// were never synced.
struct Disk<'d> {
    image: &'d Path,
    mount: &'d Path,
}

impl Disk<'_> {
    fn mount(&self) {
        succeeds(
            Command::new("mount")
                .arg("-oloop")
                .args([self.image, self.mount]),
        );
    }

    /// The copy of the image lacks all that is only in the mounted file system's cache.
    fn cut_power(&self) {
        let copy = self.image.with_extension("copy");
        succeeds(
            Command::new("cp")
                .arg("--sparse=always")
                .args([self.image, &copy]),
        );
        succeeds(Command::new("umount").arg("--lazy").arg(self.mount));
        fs::rename(copy, self.image).unwrap();
        let repaired = Command::new("e2fsck")
            .arg("-fy")
            .arg(self.image)
            .output()
            .unwrap();
        assert!(
            matches!(repaired.status.code(), Some(0 | 1)),
            "{repaired:?}"
        );
        self.mount();
    }
}

fn scenario(daemon: &mut Daemon, disk: &Disk) {
    let cut_power = |daemon: &mut Daemon| {
        daemon.crash();
        fs::write(disk.mount.join("unsynced"), "text").unwrap();
        disk.cut_power();
        assert!(!fs::read(disk.mount.join("unsynced")).is_ok_and(|it| it == b"text"));
        daemon.launch(PATIENT);
        assert!(!daemon.log().contains("ERROR"), "{}", daemon.log());
    };
    let get = |daemon: &Daemon, route: &str| daemon.call(Method::GET, route, &Value::Null).status;
    let ledger = Ledger::open();
    daemon.launch(PATIENT);

    // Each kind of change is the last before a cut, so that no later sync can save it.
    daemon.deploy("hello", &packages::example("hello"), &[]);
    cut_power(daemon);
    daemon.invoke("hello", &json!({})).result();
    daemon.call(
        Method::POST,
        &format!("{FUNCTIONS}/hello/versions"),
        &json!({}),
    );
    cut_power(daemon);
    daemon.invoke("hello:1", &json!({})).result();
    daemon.ok(&["delete", "hello"]);
    cut_power(daemon);
    assert_eq!(get(daemon, &format!("{FUNCTIONS}/hello")), 404);
    let layer = json!({"Content": code(&[("python/shared.py", "")])});
    daemon.call(Method::POST, "2018-10-31/layers/shared/versions", &layer);
    cut_power(daemon);
    assert_eq!(get(daemon, "fcfaas/v1/layers/shared/1/code"), 200);
    ledger.deploy(daemon, "f");
    cut_power(daemon);
    assert_eq!(Reply::of(daemon.calls().send_event("held")).status, 202);
    cut_power(daemon);
    assert_eq!(
        [daemon.events("waiting"), daemon.events("running")]
            .concat()
            .first()
            .unwrap(),
        "held"
    );
    daemon.ok(&["events", "f", "--discard-all"]);
    cut_power(daemon);
    assert!(daemon.events("waiting").is_empty() && daemon.events("running").is_empty());
    Reply::of(daemon.calls().start("stopped", "held")).result();
    cut_power(daemon);
    Reply::of(daemon.calls().ask("StopExecution", "stopped")).result();
    cut_power(daemon);
    let described = Reply::of(daemon.calls().ask("DescribeExecution", "stopped"));
    assert_eq!(described.result()["status"], "ABORTED");
    succeeds(
        fcfaas()
            .args(["key", "create", "--state-dir"])
            .arg(daemon.state_dir()),
    );
    cut_power(daemon);
    assert_eq!(get(daemon, &format!("{FUNCTIONS}/f")), 403);
    ledger.hold(false);
    daemon.stop();
}

pub fn a_disk_that_drops_unsynced_writes_loses_nothing_acknowledged(shared: &mut Daemon) {
    if !host::is_root() || !Path::new("/dev/loop-control").exists() {
        return eprintln!(
            "SKIPPED: the scenario with power cuts, which needs root and loop devices"
        );
    }
    // The mount belongs to a thread, and to all that it starts.
    let in_a_namespace = || {
        host::unshare(UnshareFlags::NEWNS);
        run("mount --make-rprivate /");
        let mut daemon = Daemon::unstarted(shared.backend);
        let [image, mount] = ["disk.img", "disk"].map(|it| daemon.dir.path().join(it));
        File::create(&image).unwrap().set_len(64 << 20).unwrap();
        succeeds(
            Command::new("mkfs.ext4")
                .args(["-q", "-O^has_journal"])
                .arg(&image),
        );
        fs::create_dir(&mount).unwrap();
        let disk = Disk {
            image: &image,
            mount: &mount,
        };
        disk.mount();
        // The daemon makes its own state folder, which must be durable too.
        daemon.state = Some(mount.join("lib/state"));
        scenario(&mut daemon, &disk);
        succeeds(Command::new("umount").arg("--lazy").arg(&mount));
    };
    std::thread::scope(|scope| drop(scope.spawn(in_a_namespace)));
}
