//! Each runtime under rewind: its conventions, its threads and its generators.

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use fcfaas_protocol::Runtime;
use serde_json::{Value, json};

use crate::daemon::{Backend, Daemon, concurrently, newer_runtimes, succeeds};
use crate::packages;

/// Has the agent compare all of memory with the checkpoint after each rewind.
const VERIFY: &str = "--env=FCFAAS_VERIFY_REWIND=1";
/// The period of the timers that the Python function starts in init.
const TIMER_PERIOD: Duration = Duration::from_secs(5);

/// Calls a server over a keep-alive connection. After a warm-up, the checkpoint cuts that.
const POOLED_CALL: &str = "const http = require('http'); \
    kept.server ??= http.createServer((_, reply) => reply.end()).listen(8000).unref(); \
    kept.agent ??= new http.Agent({keepAlive: true}); \
    http.get({host: '127.0.0.1', port: 8000, agent: kept.agent}, \
        (reply) => reply.resume().on('end', () => context.succeed(reply.statusCode)))";

#[track_caller]
fn assert_never_tainted(daemon: &Daemon, name: &str) {
    daemon.instances(name);
    assert_eq!(
        daemon.function(name).unwrap()["taints"],
        json!({}),
        "{name}"
    );
}

pub fn node_follows_lambdas_conventions(daemon: &mut Daemon) {
    daemon.deploy("node", &packages::function("probe.js"), &[VERIFY]);
    let run = |code: &str| daemon.invoke("node", &json!({"code": code}));
    let sleep = "const sleep = require('timers/promises').setTimeout;";
    for (code, expected) in [
        (
            "return Promise.resolve([kept.hooks, context.functionName])",
            json!([1, "node"]),
        ),
        ("setTimeout(callback, 5, null, counter)", json!(1)),
        (
            "const late = []; setTimeout(() => late.push(1), 5); callback(null, late)",
            json!([1]),
        ),
        (
            "context.callbackWaitsForEmptyEventLoop = false; setInterval(Date, 1); callback(null, 2)",
            json!(2),
        ),
        ("setInterval(Date, 1); context.succeed(3)", json!(3)),
        ("return 'ignored'", Value::Null),
        (
            "const udp = require('dgram').createSocket('udp4'); udp.send('x', 8125, 'localhost', () => context.succeed(8))",
            json!(8),
        ),
        (
            "return require('fs/promises').writeFile('/tmp/a', 'x').then(() => 4)",
            json!(4),
        ),
        ("return require('fs/promises').readdir('/tmp')", json!([])),
        (
            "crypto.pbkdf2('a', 'b', 9, 5, 'sha1', (e, key) => callback(e, key.length))",
            json!(5),
        ),
        (
            "require('child_process').exec('echo 6', (e, out) => callback(e, +out))",
            json!(6),
        ),
        (
            &format!(
                "{sleep} for (let i = 0; i < 2e5; i++) kept.draws.push({{i}}); gc(); return sleep(9, 7)"
            ),
            json!(7),
        ),
        (
            "callback(null, [counter, kept.draws.length])",
            json!([1, 0]),
        ),
    ] {
        assert_eq!(run(code).result(), &expected, "{code}");
    }
    for (code, kind) in [
        ("null.field", "TypeError"),
        ("return Promise.reject(new RangeError('no'))", "RangeError"),
        ("callback('words')", "string"),
        ("callback(null, 1n)", "Error"),
    ] {
        assert_eq!(run(code).body["errorType"], kind, "{code}");
    }
    assert_never_tainted(daemon, "node");
    assert_eq!(daemon.init_of("node")["shared"], "whole");
    assert_eq!(
        run("setTimeout(() => null.field, 1)").body["errorType"],
        "TypeError"
    );

    daemon.deploy(
        "node",
        &packages::function("module.mjs"),
        &["--handler=module.nested.handler"],
    );
    let [first, second] = [(); 2].map(|()| run("").result().as_array().unwrap().clone());
    assert!(
        [&first, &second]
            .iter()
            .all(|answer| answer[..2] == [json!(1), json!(true)])
    );
    assert_ne!(first[2], second[2]);
    daemon.ok(&["delete", "node"]);
}

pub fn custom_runtimes_are_rewound(daemon: &mut Daemon) {
    for (name, package) in [
        ("c", packages::c()),
        ("go", packages::go()),
        ("rust", packages::rust()),
        ("awslambdaric", packages::aws_python_runtime()),
    ] {
        let is_quick = daemon.backend == Backend::Process;
        // A fresh process works alike for all of them.
        let levels = [("whole", true, 100), ("nothing", false, 10)];
        for (shared, snap_start, requests) in &levels[..1 + usize::from(is_quick || name == "go")] {
            daemon.deploy(
                name,
                &package,
                &[VERIFY, &format!("--snap-start={snap_start}")],
            );
            assert_eq!(daemon.init_of(name)["shared"], *shared);
            for _ in 0..if is_quick { *requests } else { 4 } {
                let reply = daemon.invoke(name, &json!({"code": "result = counter"}));
                assert_eq!(reply.result(), 1, "{name}");
            }
            assert_never_tainted(daemon, name);
        }
        daemon.ok(&["delete", name]);
    }
}

/// 1,000 requests, over rewinds, clones and, where there are VMs, wakes.
/// In VMs, which may be emulated, there are 100 unless `FCFAAS_THOROUGH` is set.
fn assert_no_draw_repeats(daemon: &Daemon, name: &str, event: &Value) {
    let (mut draws, mut instances) = (HashSet::new(), HashSet::new());
    let is_thorough = std::env::var_os("FCFAAS_THOROUGH").is_some();
    let requests = if daemon.backend.is_vm() && !is_thorough {
        100
    } else {
        1000
    };
    for round in 0..2 {
        let batch = || {
            (0..requests / 4)
                .map(|_| daemon.invoke(name, event))
                .collect::<Vec<_>>()
        };
        for reply in concurrently(2, batch).iter().flatten() {
            instances.insert(reply.instance().to_owned());
            for (generator, draw) in reply.result().as_array().unwrap().iter().enumerate() {
                assert!(
                    draws.insert(draw.to_string()),
                    "generator {generator} repeated {draw}"
                );
            }
        }
        if round == 0 && daemon.backend.is_vm() {
            daemon.ok(&["dedup", name]);
        }
    }
    let starts = &daemon.function(name).unwrap()["starts"];
    assert!(
        instances.len() > 1 && (starts["wake"].is_u64() || !daemon.backend.is_vm()),
        "{starts}"
    );
    assert_never_tainted(daemon, name);
}

pub fn python_never_repeats_itself(daemon: &mut Daemon) {
    daemon.deploy("draws", &packages::random_draws(), &[]);
    assert_eq!(daemon.init_of("draws")["shared"], "whole");
    assert_no_draw_repeats(daemon, "draws", &json!({}));
    let run = |event: Value| daemon.invoke("draws", &event).result().clone();
    assert_eq!(run(json!({"seed": 7})), run(json!({"seed": 7})));
    std::thread::sleep(TIMER_PERIOD);
    assert_eq!(
        run(json!({"ticks": 1})),
        0,
        "an overdue sleep ended in a request"
    );
    daemon.ok(&["delete", "draws"]);
}

pub fn no_optimisation_is_under_way_at_nodes_checkpoint(daemon: &mut Daemon) {
    let with_natives = |body: &str| {
        let code = format!(
            "require('v8').setFlagsFromString('--allow-natives-syntax'); \
             callback(null, new Function('kept', `{body}`)(kept))"
        );
        json!({"code": code})
    };
    let begin = with_natives(
        "const square = kept.square = (n) => n * n; %DisableOptimizationFinalization(); \
         %PrepareFunctionForOptimization(square); square(2); \
         %OptimizeFunctionOnNextCall(square, 'concurrent'); square(3)",
    );
    // The bits of a status differ between versions, so it is compared with a known one.
    let check = with_natives(
        "const cube = (n) => n * n * n; %PrepareFunctionForOptimization(cube); cube(2); \
         %OptimizeFunctionOnNextCall(cube); cube(3); kept.square(4); \
         return %GetOptimizationStatus(kept.square) === %GetOptimizationStatus(cube)",
    );
    let newer = newer_runtimes().into_iter();
    let newer = newer.filter(|it| it.runtime() == Runtime::Nodejs);
    for runtime in newer.chain("nodejs18.x".parse()) {
        let [named, warmup] = [format!("--runtime={runtime}"), format!("--warmup={begin}")];
        let probe = packages::function("probe.js");
        daemon.deploy("jit", &probe, &[&named, &warmup, "--warmup-count=1"]);
        assert_eq!(daemon.invoke("jit", &check).result(), true, "{runtime}");
        let unasked = "try { eval('%IsSmi(1)') } catch (error) { callback(null, error.name) }";
        let unasked = daemon.invoke("jit", &json!({"code": unasked}));
        assert_eq!(unasked.result(), "SyntaxError", "{runtime}");
        daemon.ok(&["delete", "jit"]);
    }
}

pub fn node_never_repeats_itself(daemon: &mut Daemon) {
    let code = "crypto.randomBytes(16, (error, pooled) => callback(error, [Math.random(), \
        crypto.randomUUID(), crypto.webcrypto.randomUUID(), crypto.randomBytes(16), pooled, \
        crypto.randomInt(2 ** 48 - 1)]))";
    let event = json!({"code": code});
    let warmup = format!(
        "--warmup={}",
        json!({"code": format!("{code}; {POOLED_CALL}")})
    );
    daemon.deploy(
        "draws",
        &packages::function("probe.js"),
        // It keeps the warm-up, whose draws fill the caches of Node.js's generators.
        &[&warmup, "--warmup-count=3", "--snap-start"],
    );
    assert_no_draw_repeats(daemon, "draws", &event);
    assert_eq!(
        daemon
            .invoke("draws", &json!({"code": POOLED_CALL}))
            .result(),
        200
    );
    daemon.ok(&["delete", "draws"]);
    assert_no_timer_fires_a_day_later(daemon);
}

fn assert_no_timer_fires_a_day_later(daemon: &Daemon) {
    // It works alike everywhere, and two more deploys are slow under emulation.
    if daemon.backend.is_vm() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::copy(
        packages::function("hourly.js"),
        folder.path().join("hourly.js"),
    )
    .unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o", "clock.so"]);
    succeeds(
        cc.arg(packages::function("c/leaping_clock.c"))
            .current_dir(&folder),
    );
    // Under plain reuse, all seven kinds fire once the clock has leapt.
    for (isolation, first, fired) in [("none", "today", 7), ("rewind", "a day later", 0)] {
        let options = [
            "--env=LD_PRELOAD=/var/task/clock.so",
            "--warmup=0",
            "--isolation",
            isolation,
        ];
        let mut deploy = daemon.cli(&["deploy", "hourly"]);
        succeeds(deploy.arg(folder.path()).args(options));
        let [early, late] = [first, "a day later"].map(|day| daemon.invoke("hourly", &json!(day)));
        assert_eq!(early.result()["fired"], json!([]));
        assert_eq!(late.result()["hours"], 24);
        assert_eq!(
            late.result()["fired"].as_array().unwrap().len(),
            fired,
            "{late:?}"
        );
    }
    daemon.ok(&["delete", "hourly"]);
}
