//! Tests of what thread lanes share, what they keep apart, and how they fail.

use serde_json::{Value, json};

use super::{THREADS, act, pythons};
use crate::daemon::Daemon;
use crate::workflows::steps::with;

/// Gives the function's view of all that a process has only once, and then changes each part.
const LOOK_AND_CHANGE: &str = "\
import asyncio, ctypes, importlib.util, logging, numbers, shutil, socket, subprocess
called, libc, thread = [], ctypes.CDLL(None), ctypes.c_ulong()
callback = ctypes.CFUNCTYPE(None)(lambda: called.append(__import__('own') is own))
libc.pthread_create(ctypes.byref(thread), None, callback, None); libc.pthread_join(thread, None)
module = {'one': 'mmap', 'two': 'termios'}[own.NAME]
shutil.copy(importlib.util.find_spec(module).origin, '/dev/shm/same.so')
async def wait():
    try: await asyncio.wait_for(asyncio.sleep(60), 0.01)
    except asyncio.TimeoutError: return 'timed out'
seen = [
    own.NAME, own.__file__, os.getcwd(), os.umask(0o77), calls, os.listdir('/tmp'),
    open('/var/task/own.py').readline(), os.environ['WHO'], context.function_name,
    subprocess.getoutput('echo $WHO$ADDED; head -1 /var/task/own.py'),
    called, hasattr(ctypes.CDLL('/dev/shm/same.so'), 'PyInit_' + module),
    sys.get_int_max_str_digits(), getattr(sys, 'customised', None),
    socket.getdefaulttimeout(), logging.root.level, decimal.getcontext().prec,
    isinstance(decimal.Decimal(1), numbers.Number), asyncio.run(wait()),
    threading.current_thread() is threading.main_thread(), os.environ['_X_AMZN_TRACE_ID'][:5],
    [it for it in open('/proc/thread-self/status') if it.startswith('Cap') and 'Bnd' not in it],
]
os.chdir('/tmp'); open('left', 'w').close(); os.environ['ADDED'] = 'added'
socket.setdefaulttimeout(5); logging.root.setLevel(10); decimal.getcontext().prec = 5
print('printed by', own.NAME); os.system('echo written by $WHO')
threading.Timer(20, print, ['later from ' + own.NAME]).start()
event['seen'].append(seen)
event['own'].append([os.getpid(), threading.get_native_id(), id(event['text']), random.random()])
result = event";

pub fn thread_lanes_share_a_process_and_a_payload_and_nothing_else(daemon: &mut Daemon) {
    for runtime in pythons(daemon) {
        compare_views(daemon, &runtime);
    }
}

fn compare_views(daemon: &Daemon, runtime: &str) {
    for name in ["one", "two"] {
        daemon.add_to_actor(
            name,
            "sitecustomize.py",
            "import os, sys\nsys.customised = os.environ['WHO']",
        );
        daemon.deploy_actor(
            name,
            "",
            &[
                &format!("--env=WHO={name}"),
                "--env=PYTHONPATH=/var/task",
                "--runtime",
                runtime,
            ],
        );
    }
    let steps =
        || ["one", "two"].map(|it| act(it, &LOOK_AND_CHANGE.replace("threading.Timer", "#")));
    daemon.deploy_steps("processes", steps(), &[]);
    let warnings = daemon.deploy_steps("threads", steps(), &[THREADS]);
    assert!(!warnings.contains("keeps its sandbox"), "{warnings}");

    let input = json!({"seen": [], "own": [], "text": "x".repeat(100_000)});
    let wanted = daemon.execute("processes", &input).output()["seen"].clone();
    assert_eq!(
        (&wanted[0][0], &wanted[1][0]),
        (&json!("one"), &json!("two"))
    );
    let mut draws = Vec::new();
    let mut run = || {
        let reply = daemon.execute("threads", &input);
        assert_eq!(reply.output()["seen"], wanted);
        let [one, two] = [0, 1].map(|it| &reply.body["own"][it]);
        // One process, two threads, and the very same string.
        assert_eq!([0, 1, 2].map(|it| one[it] == two[it]), [true, false, true]);
        for draw in [&one[3], &two[3]] {
            assert!(!draws.contains(draw));
            draws.push(draw.clone());
        }
        daemon.instances("threads");
        reply
    };
    let first = run();
    assert_eq!(run().instance(), first.instance());
    if daemon.backend.is_vm() {
        daemon.ok(&["dedup", "threads"]);
        assert_eq!(run().start(), "wake");
    }

    let late = ["one", "two"].map(|it| act(it, LOOK_AND_CHANGE));
    daemon.deploy_steps("threads", late, &[THREADS]);
    assert_eq!(daemon.execute("threads", &input).output()["seen"], wanted);
    daemon.instances("threads");
    for (name, other) in [("one", "two"), ("two", "one")] {
        let log = daemon.ok(&["logs", name]);
        let count = |text: String| log.matches(&text).count();
        let tasks = count("REPORT RequestId".into());
        assert_eq!(tasks, 4 + usize::from(daemon.backend.is_vm()), "{log}");
        let said = ["printed by", "written by", "later from"];
        assert_eq!(
            said.map(|it| count(format!("{it} {name}"))),
            [tasks, tasks, 1],
            "{log}"
        );
        assert_eq!(
            said.map(|it| count(format!("{it} {other}"))),
            [0; 3],
            "{log}"
        );
    }
    daemon.delete_all(&["processes", "threads"], &["one", "two"]);
}

pub fn a_held_payload_outlasts_a_time_out_and_a_crash_of_its_lanes(daemon: &mut Daemon) {
    let seconds = if daemon.backend.is_vm() { 10 } else { 1 };
    daemon.deploy_actor("maker", "", &[]);
    daemon.deploy_actor("brief", "", &[&format!("--timeout={seconds}")]);
    let caught = |task: Value, error: &str, next: usize| {
        let catcher =
            json!({"ErrorEquals": [error], "ResultPath": null, "Next": format!("step{next}")});
        with(task, json!({"Catch": [catcher]}))
    };
    let grow = || act("maker", "event['list'].append(calls); result = event");
    // This holds the interpreter's lock, so that no other thread can run.
    let stuck = "spoil(event); import re; re.match('(a+)+b', 'a' * 99)";
    let limited = with(act("maker", stuck), json!({"TimeoutSeconds": seconds}));
    let spinner = "threading.Thread(target=exec, args=['while 1: pass']).start(); result = event";
    let steps = [
        act("maker", "result = {'text': 'é' * 500_000, 'list': []}"),
        caught(act("brief", stuck), "Sandbox.Timedout", 2),
        grow(),
        caught(limited, "States.Timeout", 4),
        grow(),
        caught(
            act("brief", "import ctypes; ctypes.string_at(0)"),
            "Runtime.ExitError",
            6,
        ),
        grow(),
        caught(
            act("maker", "result = b'x' * (1 << 30)"),
            "Runtime.OutOfMemory",
            8,
        ),
        grow(),
        act("maker", spinner),
        grow(),
        with(
            act("maker", "result = event"),
            json!({"Assign": {"saved.$": "$.Payload"}}),
        ),
        act("brief", "threading.Timer(5, os._exit, [1]).start()"),
        act(
            "brief",
            "import signal; os.system('(sleep 1; echo astray) &'); signal.alarm(2)",
        ),
        act("maker", "time.sleep(2.5)"),
        json!({"Type": "Pass", "Parameters": {"saved.$": "$saved"}, "OutputPath": "$.saved"}),
        act("brief", "result = [len(event['text']), event['list']]"),
    ];
    let warnings = daemon.deploy_steps("failing", steps, &[THREADS]);
    assert!(!warnings.contains("keeps its sandbox"), "{warnings}");
    // Each failure has put the function back to its checkpoint.
    let wanted = json!([500_000, [1, 1, 1, 1, 1]]);
    assert_eq!(*daemon.execute("failing", &json!({})).output(), wanted);
    daemon.instances("failing");
    let [maker, brief] = ["maker", "brief"].map(|it| daemon.ok(&["logs", it]));
    assert!(
        !maker.contains("astray") && !maker.contains("SIGSEGV"),
        "{maker}"
    );
    assert!(brief.contains("SIGSEGV"), "{brief}");

    let steps = [
        act("maker", "result = {'text': 'é' * 50_000, 'list': []}"),
        grow(),
        json!({"Type": "Wait", "Seconds": 1}),
        grow(),
        act("brief", "result = [len(event['text']), event['list']]"),
    ];
    daemon.deploy_steps("durable", steps, &[THREADS, "--type=standard"]);
    // The wait parks the execution, and so rewinds its lanes.
    assert_eq!(
        *daemon.execute("durable", &json!({})).output(),
        json!([50_000, [2, 1]])
    );
    daemon.delete_all(&["failing", "durable"], &["maker", "brief"]);
}
