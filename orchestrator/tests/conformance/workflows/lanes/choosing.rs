//! Tests of which functions become threads.

use serde_json::{Value, json};

use super::{THREADS, act};
use crate::daemon::{Daemon, Reply, stderr};
use crate::packages;
use crate::workflows::steps::{map, task, with};

pub fn a_function_that_cannot_share_keeps_its_sandbox_and_deploy_says_why(daemon: &mut Daemon) {
    for (name, file) in [
        ("shares", "libsame.so"),
        ("clashes", "libsame.so"),
        ("replaces", "libsqlite3.so.0"),
    ] {
        daemon.add_to_actor(name, file, name);
    }
    // A library's code is not the function's own, whatever its folder is called.
    daemon.add_to_actor("too", "dates.py", "# tzset");
    let listing = daemon
        .add_to_actor("too", "own.py", "")
        .join("python_dates-1.dist-info");
    std::fs::create_dir_all(&listing).unwrap();
    std::fs::write(listing.join("RECORD"), "dates.py,,\n").unwrap();
    let in_init =
        "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()";
    let wraps = "import awslambdaric.bootstrap as b\nb.handle_event_request = lambda *a, f=b.handle_event_request: f(*a)";
    #[rustfmt::skip]
    let rows = [
        ("shares", "", "--env=ANY=1", ""),
        ("too", "", "--env=ANY=2", ""),
        ("role", "", "--role=other", "its role differs from shares's"),
        ("closed", "", "--network=off", "its network setting differs"),
        ("zoned", "", "--env=TZ=Asia/Tokyo", "its variable TZ differs"),
        ("opts-out", "", "--env=FCFAAS_LANES=processes", "it sets FCFAAS_LANES"),
        ("keeps", "", "--isolation=none", "its isolation is none"),
        ("clashes", "", "--memory=128", "shares also has a native library named libsame.so"),
        ("draws", "import os\nKEY = os.urandom(8)", "--memory=128", "some of its init must run again"),
        ("forks", "import multiprocessing", "--memory=128", "its code has `multiprocessing`"),
        ("signals", "import signal as s\ns.signal(s.SIGALRM, print)", "--memory=128", "its init fails as a thread: ValueError"),
        ("threaded", in_init, "--memory=128", "its init leaves threads"),
        ("wraps", wraps, "--memory=128", "it wraps or replaces a part of the runtime"),
        ("replaces", "", "--memory=128", "it replaces the runtime's own libsqlite3.so.0"),
    ];
    for (name, init, flag, _) in rows {
        daemon.deploy_actor(name, init, &[flag]);
    }
    daemon.deploy_actor("fans", "", &[]);
    daemon.deploy("node", &packages::function("probe.js"), &[]);
    let user = "result = event + [os.getuid()]";
    let fan = |name| {
        with(
            map(act(name, "result = os.getuid()")),
            json!({"InputPath": "$[:2]", "ResultPath": null}),
        )
    };
    let mut steps = Vec::from_iter(rows.map(|(name, ..)| act(name, user)));
    steps.extend([
        fan("fans"),
        with(task("node", "return 1"), json!({"ResultPath": null})),
    ]);
    let warnings = daemon.deploy_steps("mixed", steps, &[THREADS]);
    let others = [
        ("fans", "it runs beside other branches or items"),
        ("node", "it is not in Python"),
    ];
    for (name, why) in rows
        .map(|(name, .., why)| (name, why))
        .into_iter()
        .chain(others)
    {
        let warning = format!("warning: {name} keeps its sandbox, as {why}");
        assert_eq!(
            warnings.contains(&warning),
            !why.is_empty(),
            "{name}: {warnings}"
        );
    }
    let mut users: Vec<u32> =
        serde_json::from_value(daemon.execute("mixed", &json!([])).output().clone()).unwrap();
    assert_eq!(users[0], users[1]);
    users.sort_unstable();
    users.dedup();
    assert_eq!(users.len(), rows.len() - 1);

    // A function that is in a sequence and also in a Map is a thread, and has sandboxes too.
    let items = with(
        map(act("too", "result = os.getuid()")),
        json!({"ItemsPath": "$"}),
    );
    let append = |name| act(name, user);
    daemon.deploy_steps(
        "mixed",
        [
            append("shares"),
            append("too"),
            items,
            append("too"),
            append("shares"),
        ],
        &[THREADS],
    );
    let users = daemon.execute("mixed", &json!([])).output().clone();
    assert!(
        users[2] == users[3] && users[0] != users[2] && users[1] != users[2],
        "{users}"
    );
    let names = Vec::from_iter(rows.iter().map(|it| it.0).chain(["fans", "node"]));
    daemon.delete_all(&["mixed"], &names);
}

pub fn lanes_are_chosen_by_flag_or_tag_and_only_with_trust(daemon: &mut Daemon) {
    let refused = daemon
        .cli(&["workflow", "deploy", "w", "-", "--lanes=threads"])
        .output()
        .unwrap();
    assert!(
        stderr(&refused).contains("write trusting-threads"),
        "{refused:?}"
    );

    daemon.deploy_actor("counts", "", &[]);
    daemon.deploy_steps(
        "tagged",
        [(); 2].map(|()| act("counts", "result = calls")),
        &[],
    );
    let states = |operation: &str, mut fields: Value| {
        fields["resourceArn"] = "arn:aws:states:us-east-1:000000000000:stateMachine:tagged".into();
        let request = daemon.http.post(&daemon.endpoint).json(&fields);
        Reply::of(request.header("x-amz-target", format!("AWSStepFunctions.{operation}")))
    };
    let tag = |value| {
        states(
            "TagResource",
            json!({"tags": [{"key": "fcfaas:lanes", "value": value}]}),
        )
    };
    let calls = || daemon.execute("tagged", &json!({})).output().clone();
    assert_eq!((tag("threads").status, calls()), (400, json!(1)));
    // Two uses of a lane in one execution are not kept apart.
    assert_eq!(
        (tag("trusting-threads").status, calls(), calls()),
        (200, json!(2), json!(2))
    );
    states("UntagResource", json!({"tagKeys": ["fcfaas:lanes"]}));
    assert_eq!(calls(), 1);
    daemon.delete_all(&["tagged"], &["counts"]);
}

pub fn a_step_that_keeps_its_sandbox_finds_nothing_of_the_lanes(daemon: &mut Daemon) {
    let snoop = packages::function("snoop.py");
    daemon.deploy_actor("records", "", &[]);
    daemon.deploy("trusted", &snoop, &[]);
    daemon.deploy("untrusted", &snoop, &["--env=FCFAAS_LANES=processes"]);
    let look = |name: &str| {
        let fields =
            json!({"Parameters": {"request_id": "none"}, "ResultPath": format!("$.{name}")});
        with(json!({"Type": "Task", "Resource": name}), fields)
    };
    let record = act(
        "records",
        "kept.append(event['patient'].encode()); result = {}",
    );
    daemon.deploy_steps(
        "health",
        [record, look("trusted"), look("untrusted")],
        &[THREADS],
    );
    let reply = daemon.execute("health", &json!({"patient": "SECRET-input-42"}));
    // A lane finds the record, as the manual warns, which also shows that the search works.
    assert_eq!(
        reply.output()["trusted"]["found"]["memory"],
        json!(["input"])
    );
    let found = reply.body["untrusted"]["found"].as_object().unwrap();
    assert!(found.values().all(|it| *it == json!([])), "{found:?}");
    daemon.delete_all(&["health"], &["records", "trusted", "untrusted"]);
}
