//! Parallel and Map.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::steps::{map, parallel, task, with};
use crate::daemon::{Daemon, PATIENT};
use crate::host::eventually;

/// Gives the item, the count of the sandbox's requests, its user, and when it ran.
fn timed(seconds: f64) -> String {
    format!(
        "began = time.time()\nassert not os.listdir('/tmp')\nopen('/tmp/left', 'w')\n\
         time.sleep({seconds})\nresult = [event['input'], counter, os.getuid(), began, time.time()]"
    )
}

type Row = (u32, u32, u32, f64, f64);

/// Checks that each item came in order, to a fresh sandbox. Gives the most that ran at once.
#[track_caller]
fn most_at_once(output: &Value, items: u32) -> usize {
    let rows: Vec<Row> = serde_json::from_value(output.clone()).unwrap();
    let seen: Vec<_> = rows.iter().map(|row| (row.0, row.1)).collect();
    assert_eq!(seen, Vec::from_iter((0..items).map(|item| (item, 1))));
    let beside = |row: &Row| {
        rows.iter()
            .filter(|it| it.3 <= row.3 && row.3 < it.4)
            .count()
    };
    rows.iter().map(beside).max().unwrap()
}

fn items(count: u32) -> Value {
    (0..count).collect()
}

pub fn a_map_grows_keeps_order_and_honours_its_limit(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").name;
    daemon.deploy_steps("wide", [map(task(probe, &timed(1.0)))], &[]);
    let reply = daemon.execute("wide", &items(50));
    assert!(most_at_once(reply.output(), 50) > 4);
    let rows: Vec<Row> = serde_json::from_value(reply.body).unwrap();
    assert!(rows.iter().map(|row| row.2).collect::<HashSet<_>>().len() > 4);

    let narrow = with(map(task(probe, &timed(0.2))), json!({"MaxConcurrency": 2}));
    daemon.deploy_steps("wide", [narrow], &[]);
    assert_eq!(
        most_at_once(daemon.execute("wide", &items(8)).output(), 8),
        2
    );
    daemon.ok(&["workflow", "delete", "wide"]);
}

pub fn a_fan_out_that_outgrows_its_vm_spills_to_clones(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").reset().name;
    // There is memory for one sandbox only.
    daemon.deploy_steps("tight", [map(task(probe, &timed(3.0)))], &["--memory=128"]);
    let reply = daemon.execute("tight", &items(5));
    assert!(most_at_once(reply.output(), 5) > 1);
    let clones = daemon.instances(probe).into_iter();
    let requests: u64 = clones.map(|it| it["requests"].as_u64().unwrap()).sum();
    assert!(
        reply.spilled() > 0 && requests == u64::from(reply.spilled()),
        "{reply:?}"
    );
    daemon.ok(&["workflow", "delete", "tight"]);
}

pub fn spills_that_find_no_room_run_in_the_vm_after_all(daemon: &mut Daemon) {
    daemon.relaunch(&format!("{PATIENT}\nmax_instances = 1\nmax_queue = 0"));
    let probe = daemon.probe("rewind").name;
    daemon.deploy_steps("tight", [map(task(probe, &timed(0.3)))], &["--memory=128"]);
    let reply = daemon.execute("tight", &items(10));
    assert!(
        most_at_once(reply.output(), 10) <= 3 && reply.spilled() < 9,
        "{reply:?}"
    );
    daemon.ok(&["workflow", "delete", "tight"]);
    daemon.restore_settings();
}

pub fn a_failed_branch_cancels_its_siblings_and_leaves_nothing(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").name;
    let failing = "time.sleep(0.5)\nraise KeyError('no')";
    let endless = "open('/tmp/left', 'w')\nwhile True: pass";
    let caught = json!({"Catch": [{"ErrorEquals": ["KeyError"], "Next": "step1"}]});
    let both = with(
        parallel([task(probe, endless), task(probe, failing)]),
        caught,
    );
    let look = task(
        probe,
        "time.sleep(0.2)\nresult = [event['input']['Error'], counter, os.listdir('/tmp')]",
    );
    let mut after = parallel([look.clone(), look]);
    after = serde_json::from_str(&after.to_string().replace("branch", "later")).unwrap();
    daemon.deploy_steps("doomed", [both, after], &[]);
    let replies = [(); 2].map(|()| daemon.execute("doomed", &json!({})));
    for reply in &replies {
        assert_eq!(
            reply.output(),
            &json!([["KeyError", 1, []], ["KeyError", 1, []]])
        );
    }
    // A rewind was enough.
    assert_eq!(replies[0].instance(), replies[1].instance());
    daemon.ok(&["workflow", "delete", "doomed"]);
}

pub fn tasks_that_overrun_shared_memory_run_again_in_their_own(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").name;
    let hungry =
        "time.sleep(0.5)\nheld = b'x' * (80 << 20)\ntime.sleep(0.1)\nresult = event['input']";
    // The 64 MB that is shared starts several sandboxes, and is too little for any of them.
    daemon.deploy_steps("hungry", [map(task(probe, hungry))], &["--memory=448"]);
    assert_eq!(daemon.execute("hungry", &items(4)).output(), &items(4));
    assert!(
        daemon
            .ok(&["logs", probe])
            .contains("TAINTED Runtime exited after using all")
    );
    daemon.ok(&["workflow", "delete", "hungry"]);
}

pub fn a_task_that_waits_for_a_sandbox_does_not_time_out(daemon: &mut Daemon) {
    daemon.relaunch(&format!("{PATIENT}\nmax_instances = 1"));
    let probe = daemon.probe("rewind").name;
    let patient = with(task(probe, &timed(0.4)), json!({"TimeoutSeconds": 2}));
    daemon.deploy_steps("tight", [map(patient)], &["--memory=128"]);
    // The one sandbox and the one instance take longer than the time-out for these.
    assert!(most_at_once(daemon.execute("tight", &items(14)).output(), 14) <= 2);
    daemon.ok(&["workflow", "delete", "tight"]);
    daemon.restore_settings();
}

pub fn an_execution_keeps_its_code_when_its_function_goes(daemon: &mut Daemon) {
    daemon.deploy("fleeting", &crate::packages::function("probe.py"), &[]);
    let pause = json!({"Type": "Wait", "Seconds": 2});
    daemon.deploy_steps(
        "tight",
        [pause, map(task("fleeting", &timed(0.3)))],
        &["--memory=128"],
    );
    let reply = std::thread::scope(|scope| {
        let run = scope.spawn(|| daemon.execute("tight", &items(4)));
        eventually("it has begun", || {
            daemon
                .instances("tight")
                .iter()
                .any(|it| it["activity"] == "busy")
        });
        daemon.ok(&["delete", "fleeting"]);
        run.join().unwrap()
    });
    most_at_once(reply.output(), 4);
    assert!(
        daemon
            .ok(&["workflow", "list", "--json"])
            .split_once("missing")
            .unwrap()
            .1
            .contains("fleeting")
    );
    daemon.ok(&["workflow", "delete", "tight"]);
}
