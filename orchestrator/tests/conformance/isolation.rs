//! Tests of how much a request sees of earlier ones, in each isolation mode.

use std::collections::HashSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::daemon::{Daemon, Reply};
use crate::host::eventually;
use crate::packages;

/// Gives the counter and the files that it found, and leaves a file.
pub const LOOK_AND_LEAVE: &str = "\
result = [counter, len(os.listdir('/tmp')), random.random()]
open(f'/tmp/{context.aws_request_id}', 'w').close()";

/// The counter, and the number of files in `/tmp`.
pub fn seen(reply: &Reply) -> (u64, u64) {
    let number = |index: usize| reply.result()[index].as_u64().unwrap();
    (number(0), number(1))
}

pub fn rewind_leaves_nothing_over_200_requests(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").reset();
    let replies: Vec<_> = (0..200).map(|_| probe.run(LOOK_AND_LEAVE)).collect();
    for reply in &replies {
        assert_eq!(
            (seen(reply), reply.instance()),
            ((1, 0), replies[0].instance())
        );
    }
    let draws: HashSet<_> = replies
        .iter()
        .map(|reply| reply.body[2].to_string())
        .collect();
    assert_eq!(draws.len(), 200);
    let instance = daemon.instance(replies[0].instance());
    assert_eq!(
        [&instance["requests"], &instance["rewinds"]],
        [&json!(200); 2]
    );
    assert!(
        instance["last_rewind_pages"].as_u64() > Some(0),
        "{instance}"
    );
}

pub fn none_keeps_state_and_vm_does_not(daemon: &mut Daemon) {
    let probe = daemon.probe("none").reset();
    let reused = [(); 2].map(|()| probe.run(LOOK_AND_LEAVE));
    assert_eq!(reused.each_ref().map(seen), [(1, 0), (2, 1)]);
    assert_eq!(reused[1].start(), "warm");

    let probe = daemon.probe("vm");
    let fresh = [(); 2].map(|()| probe.run(LOOK_AND_LEAVE));
    assert_eq!(fresh.each_ref().map(seen), [(1, 0), (1, 0)]);
    assert_ne!(fresh[0].instance(), fresh[1].instance());
    assert_ne!(
        fresh[0].body[2], fresh[1].body[2],
        "clones drew the same number"
    );
    assert!(daemon.instances("vm").is_empty());
}

pub fn caller_keeps_state_for_one_caller_only(daemon: &mut Daemon) {
    let probe = daemon.probe("caller");
    let replies = ["a", "a", "b", "", "", "b", "b"].map(|tenant| {
        Reply::of(
            probe
                .request(LOOK_AND_LEAVE)
                .header("x-amz-tenant-id", tenant),
        )
    });
    let (clean, second) = ((1, 0), (2, 1));
    assert_eq!(
        replies.each_ref().map(seen),
        [clean, second, clean, clean, clean, clean, second]
    );
    assert!(
        replies
            .iter()
            .all(|reply| reply.instance() == replies[0].instance())
    );
}

pub fn what_cannot_be_undone_is_replaced_and_reported(daemon: &mut Daemon) {
    let prelude = "import ctypes; c = ctypes.CDLL(None); result = ";
    for (plant, seek, cause) in [
        (
            "c.shmget(7, 1, 0o1600)",
            "c.shmget(7, 0, 0) >= 0",
            "System V IPC (shmget)",
        ),
        (
            "c.mq_open(b'/q', os.O_CREAT, 0o600, None)",
            "c.mq_open(b'/q', 0) >= 0",
            "(mq_open)",
        ),
    ] {
        for (isolation, found) in [("none", true), ("rewind", false)] {
            let probe = daemon.probe(isolation);
            let planted = probe.run(&format!("{prelude}{plant}"));
            let sought = probe.run(&format!("{prelude}{seek}"));
            assert!(planted.result().as_i64() >= Some(0), "{planted:?}");
            assert_eq!(sought.result(), found, "{plant} under {isolation}");
        }
        let listed = daemon.ok(&["ps"]);
        let metrics = daemon.metrics();
        let counted = |line: &str| {
            line.starts_with("fcfaas_taints_total{function=\"rewind\"") && line.contains(cause)
        };
        assert!(
            listed
                .lines()
                .any(|line| line.contains("tainted") && line.contains(cause)),
            "{listed}"
        );
        assert!(
            metrics
                .lines()
                .any(|line| counted(line) && line.ends_with(" 2")),
            "{metrics}"
        );
        assert!(daemon.ok(&["logs", "rewind"]).contains(cause) && daemon.log().contains(cause));
    }
}

pub fn repeated_waste_gets_advice(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind");
    for _ in 0..3 {
        probe.run("import colorsys").result();
    }
    let listed = daemon.ok(&["ps"]);
    assert!(
        listed.contains("every request imports colorsys") && listed.contains("--warmup"),
        "{listed}"
    );
    // A deploy gets one piece of advice, and emulated guests are slow to fill memory.
    if !daemon.backend.is_vm() {
        daemon.deploy("hoarder", &packages::function("probe.py"), &[]);
        let code = "os.kept = [os.urandom(1000) for _ in range(32_000)]";
        for _ in 0..3 {
            daemon.invoke("hoarder", &json!({"code": code})).result();
        }
        eventually("it is told what it discards", || {
            daemon.ok(&["ps"]).contains("every rewind discards about")
        });
        daemon.ok(&["delete", "hoarder"]);
    }
}

pub fn an_old_checkpoint_is_made_afresh(daemon: &mut Daemon) {
    let path = packages::function("probe.py");
    let born = || daemon.invoke("aging", &json!({"code": "result = born"}));
    daemon.deploy("aging", &path, &["--max-age=1"]);
    let deployed = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs_f64();
    std::thread::sleep(Duration::from_secs(1));
    let renewed = born();
    assert_eq!(renewed.start(), "boot");
    // A guest's clock may lag a little, but the first init was over before the sleep.
    assert!(renewed.result().as_f64() > Some(deployed), "{renewed:?}");
    daemon.ok(&["delete", "aging"]);
}
