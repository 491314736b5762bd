//! Tests of a daemon whose guests could together use far more memory than its container has.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::daemon::{Backend, Daemon, concurrently, fcfaas, stderr};

const SOURCE: &str = r#"
import http.client, json, os, time, urllib.parse

def handler(event, context):
    time.sleep(max(0, event["at"] - time.time()))
    held = [b"x" * (1 << 20) for _ in range(event["memory"])]
    with open("/tmp/file", "wb") as file:
        for _ in range(event["tmp"]):
            file.write(held[0])
    result = [len(held), os.path.getsize("/tmp/file") >> 20]
    if "callee" in event:
        daemon = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL_LAMBDA"]).netloc)
        daemon.request("POST", "/2015-03-31/functions/callee/invocations", json.dumps(event["callee"]))
        result.append(json.load(daemon.getresponse()))
    return result
"#;

/// Delegates a cgroup of version 2, as systemd does. It mounts one of version 1 as the root, as a
/// container's runtime does.
const ENTER: &str = r#"
echo $$ >"$0/cgroup.procs"
[ ! -e "$0/cgroup.controllers" ] || exec "$@" --delegated-cgroup
exec unshare --cgroup --mount sh -ec '
    umount /sys/fs/cgroup/memory
    mount -t cgroup -o memory cgroup /sys/fs/cgroup/memory
    exec "$@"' sh "$@"
"#;

/// A cgroup whose limit on memory covers a daemon and all of its guests.
struct Cap(PathBuf);

impl Cap {
    fn new(mib: u64) -> Self {
        let root = Path::new("/sys/fs/cgroup");
        let name = format!(
            "fcfaas-test-cap-{}-{}",
            std::process::id(),
            fastrand::u32(..)
        );
        let (dir, limit) = match root.join("cgroup.controllers").exists() {
            true => {
                fs::write(root.join("cgroup.subtree_control"), "+memory +pids +cpu").unwrap();
                (root.join(name), "memory.max")
            }
            false => (root.join("memory").join(name), "memory.limit_in_bytes"),
        };
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join(limit), (mib << 20).to_string()).unwrap();
        Self(dir)
    }

    fn command(&self) -> Command {
        let (daemon, mut command) = (fcfaas(), Command::new("sh"));
        command
            .args(["-ec", ENTER])
            .arg(&self.0)
            .arg(daemon.get_program());
        command.envs(
            daemon
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        let _only_in_version_2 = fs::remove_dir(self.0.join("daemon"));
        let _ = fs::remove_dir(&self.0);
    }
}

/// Sends `event` many times, to begin growing at one moment. Returns the most requests seen paused.
fn all_at_once(daemon: &Daemon, count: usize, mut event: Value, expected: &Value) -> u64 {
    let lead = if daemon.backend.is_vm() { 15 } else { 3 };
    event["at"] = (jiff::Timestamp::now().as_second() + lead).into();
    std::thread::scope(|scope| {
        let replies = scope.spawn(|| concurrently(count, || daemon.invoke("caller", &event)));
        let mut most_paused = 0;
        while !replies.is_finished() {
            most_paused = most_paused.max(daemon.memory()["paused_requests"].as_u64().unwrap());
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        for reply in replies.join().unwrap() {
            assert_eq!(reply.result(), expected);
        }
        most_paused
    })
}

pub fn all_grow_to_their_limits_under_a_cap_and_none_is_lost(daemon: &mut Daemon) {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("SKIPPED: a cap on the daemon's memory needs root");
    }
    // In each round, the requests together need more than the cap.
    let (cap_mib, fillers, callers) = match daemon.backend {
        Backend::Process => (1280, 6, 12),
        Backend::Qemu => (1920, 4, 8),
        Backend::Firecracker => (1536, 3, 8),
    };
    let cap = Cap::new(cap_mib);
    // Declared after the cap, so that it has ended by the time the cap is removed.
    let mut capped = Daemon::unstarted(daemon.backend);
    // A request may wait to begin until another has ended, which takes minutes in the lab.
    capped.launch_as(
        cap.command(),
        "max_instances = 1000\nmemory_wait_seconds = 600",
    );
    assert_eq!(capped.memory()["budget_bytes"], (cap_mib << 20) / 5 * 4);
    let path = capped.dir.path().join("app.py");
    fs::write(&path, SOURCE).unwrap();
    let timeout = if daemon.backend == Backend::Process {
        "--timeout=30"
    } else {
        "--timeout=900"
    };
    for name in ["caller", "callee"] {
        capped.ok(&["deploy", name, path.to_str().unwrap(), timeout]);
    }

    let filling = json!({"memory": 100, "tmp": 500});
    assert!(all_at_once(&capped, fillers, filling, &json!([100, 500])) > 0);
    let calling = json!({"memory": 100, "tmp": 0, "callee": {"at": 0, "memory": 100, "tmp": 0}});
    // These may all wait before they begin, so that none is ever paused.
    all_at_once(&capped, callers, calling, &json!([100, 0, [100, 0]]));
    assert!(!capped.log().contains("dropping an instance"));
}

pub fn the_next_start_clears_up_paused_guests(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").name;
    daemon.relaunch("memory_budget_mib = 700\nmemory_wait_seconds = 60");
    let fill = "held = b'x' * (90 << 20)\nfor n in range(5): open(f'/tmp/{n}', 'wb').write(held)\ntime.sleep(99)";
    let requests = [(); 3].map(|()| daemon.request(probe).json(&json!({"code": fill})));
    let clients = requests.map(|request| std::thread::spawn(|| request.send().is_err()));
    crate::host::eventually("a request is paused", || {
        daemon.memory()["paused_requests"] != 0
    });
    daemon.crash();
    assert!(clients.into_iter().all(|it| it.join().unwrap()));
    daemon.launch(crate::daemon::PATIENT);
    assert!(!daemon.log().contains("does not end"));
    assert_eq!(daemon.probe("rewind").eval("1").result(), 1);
}

pub fn tmp_has_an_allowance_beside_the_functions_memory(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind");
    let write = "block = bytes(1 << 20)\nwith open('/tmp/large', 'wb') as file:\n  for _ in range(160): file.write(block)\n";
    let reply = probe.run(&format!(
        "{write}result = os.path.getsize('/tmp/large') >> 20"
    ));
    assert_eq!(reply.result(), 160);
    let reply = probe.run("held = b'x' * (160 << 20)\ntime.sleep(5)");
    assert_eq!(reply.body["errorType"], "Runtime.OutOfMemory");
}

pub fn a_request_that_grows_has_idle_state_deduplicated(daemon: &mut Daemon) {
    daemon.probe("none");
    daemon.probe("rewind");
    daemon.relaunch("memory_budget_mib = 640\nmemory_wait_seconds = 60");
    let (none, rewind) = (daemon.probe("none"), daemon.probe("rewind"));
    let first = none.eval("counter");
    rewind.eval("1");
    let memory = daemon.memory();
    let mib = |field: &str| memory[field].as_u64().unwrap() >> 20;
    let free = 640 - mib("shared_bytes") - mib("charged_bytes");
    // The free memory may just hold that much, and a merge that ends meanwhile frees some more.
    let pushes_out_the_other = |mib: u64| {
        let grow = format!(
            "file = open('/tmp/large', 'ab', 0)\nfor _ in range({mib}): file.write(bytes(1 << 20))"
        );
        rewind.run(&grow).result();
        daemon.instance(first.instance())["state"] == "deduplicated"
    };
    assert!((free..free + 64).step_by(16).any(pushes_out_the_other));
    assert_eq!(
        (
            none.eval("counter").result(),
            rewind.eval("counter").result()
        ),
        (&json!(2), &json!(1))
    );

    let path = crate::packages::function("probe.py");
    let huge = daemon
        .cli(&["deploy", "huge", &path, "--memory=4096"])
        .output()
        .unwrap();
    assert!(
        stderr(&huge).contains("raise memory_budget_mib"),
        "{huge:?}"
    );
    daemon.restore_settings();
}
