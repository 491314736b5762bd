//! Instances that start with no request waiting: pooled, kept warm, or forked.

use std::collections::HashSet;

use serde_json::json;

use crate::daemon::{Daemon, MAX_INSTANCES, concurrently, stderr};
use crate::host::{self, eventually};

pub fn a_pool_follows_demand(daemon: &mut Daemon) {
    daemon.probe("vm");
    daemon.relaunch("max_pooled = 1\nidle_seconds = 3600");
    let probe = daemon.probe("vm");
    let pooled = || {
        let find = || {
            daemon
                .instances("vm")
                .into_iter()
                .find(|it| it["state"] == "pooled")
        };
        eventually("a VM is pooled", || find().is_some());
        find().unwrap()["id"].clone()
    };
    let look = || probe.eval("[counter, __import__('random').random(), time.time()]");
    let mut seen = HashSet::from([look().result()[1].to_string()]);
    for _ in 0..2 {
        let (id, before) = (pooled(), host::seconds_now());
        let reply = look();
        assert_eq!(
            (reply.start(), reply.header("x-fcfaas-pooled")),
            ("clone", "true")
        );
        assert_eq!(
            (&json!(reply.instance()), &reply.result()[0]),
            (&id, &json!(1))
        );
        assert!(seen.insert(reply.result()[1].to_string()));
        assert!(reply.result()[2].as_f64() >= Some(before));
    }

    pooled();
    eventually("the used VM has gone", || {
        host::children(daemon.pid()).len() == 1
    });
    host::kill(host::children(daemon.pid())[0]);
    assert_eq!(look().result()[0], 1);

    pooled();
    daemon.ok(&["dedup", "vm"]);
    eventually("no VMM is left", || host::children(daemon.pid()).is_empty());
    daemon.restore_settings();
}

pub fn forks_share_a_cache_and_nothing_after_it(daemon: &mut Daemon) {
    const CACHE_BYTES: u64 = 8 << 20;
    let probe = daemon.probe("none").reset();
    let warmed = probe.run(&format!(
        "import random; os.cache = bytearray(os.urandom({CACHE_BYTES})); \
         result = hash(bytes(os.cache[::4096]))"
    ));
    let parent = warmed.instance();
    let refusal = |arguments: &[&str]| stderr(&daemon.cli(arguments).output().unwrap());
    assert!(refusal(&["fork", "i-0"]).contains("fcfaas ps"));
    let too_many = format!("--count={MAX_INSTANCES}");
    assert!(refusal(&["fork", parent, &too_many]).contains("max_instances"));

    let printed = daemon.ok(&["fork", parent, "--count=2"]);
    let family: HashSet<_> = printed.lines().chain([parent]).collect();
    assert_eq!(family.len(), 3);
    // Without root, a file that they could share would be on a disk.
    for child in printed.lines().filter(|_| host::is_root()) {
        let row = daemon.instance(child);
        assert!(
            row["private_bytes"].as_u64().unwrap() < CACHE_BYTES / 2,
            "{row}"
        );
    }
    let mut draws = HashSet::new();
    for count in [2, 3] {
        // Each request holds its instance until the others have theirs.
        let replies = concurrently(3, || {
            probe.run(
                "import random; time.sleep(1); \
                 result = [counter, hash(bytes(os.cache[::4096])), random.random()]",
            )
        });
        assert_eq!(
            replies
                .iter()
                .map(|it| it.instance())
                .collect::<HashSet<_>>(),
            family
        );
        for result in replies.iter().map(|reply| reply.result()) {
            assert_eq!((&result[0], &result[1]), (&json!(count), warmed.result()));
            assert!(draws.insert(result[2].to_string()));
        }
        daemon.ok(&["dedup", probe.name]);
    }
    daemon.ok(&["delete", probe.name]);
}
