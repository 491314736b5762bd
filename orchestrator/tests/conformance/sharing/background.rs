//! Tests of work that a request leaves to threads and timers.

use std::time::Duration;

use serde_json::json;

use crate::daemon::Daemon;
use crate::host::eventually;

/// Each has `send`, which prints later, and which init calls once.
const PYTHON: &[&str] = &[
    "batch = []\ndef export():\n    while True:\n        time.sleep(30)\n        \
     while batch: print(batch.pop())\n\
     threading.Thread(target=export, daemon=True).start()\nsend = batch.append",
    "lines = queue.Queue()\ndef export():\n    while True:\n        line = lines.get()\n        \
     sum(range(10 ** 5))\n        print(line)\n\
     threading.Thread(target=export, daemon=True).start()\nsend = lines.put",
    "def send(line): threading.Timer(20, print, [line]).start()",
    "from logging import getLogger, handlers, StreamHandler\nlog = getLogger('own')\n\
     log.propagate = False\nlog.addHandler(handlers.MemoryHandler(99, target=StreamHandler()))\n\
     send = log.warning",
    "import asyncio\nloop = asyncio.new_event_loop()\nasync def later(line):\n    \
     await asyncio.sleep(20)\n    print(line)\ndef send(line):\n    \
     loop.create_task(later(line))\n    loop.run_until_complete(asyncio.sleep(0))",
    "import asyncio\nloop = asyncio.new_event_loop()\nasync def later(line):\n    \
     for _ in 'ab': await asyncio.sleep(5)\n    print(line)\ndef send(line):\n    \
     loop.create_task(asyncio.wait_for(later(line), 30))\n    \
     loop.run_until_complete(asyncio.sleep(0))",
    "def later(line, watchdog):\n    time.sleep(5)\n    time.sleep(5)\n    watchdog.cancel()\n    \
     print(line)\ndef send(line):\n    (watchdog := threading.Timer(30, print, ['<late>'])).start()\n    \
     threading.Thread(target=later, args=[line, watchdog]).start()",
];

const NODE: &[&str] = &[
    "const batch = [], send = (line) => batch.push(line);\n\
     setInterval(() => batch.splice(0).forEach((line) => console.log(line)), 30_000).unref();",
    "const send = (line) => void setTimeout(console.log, 20_000, line);",
    "const send = (line) => void require('fs/promises').stat('/').then(() => console.log(line));",
    "const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));\n\
     const work = async (line) => (await sleep(5000), await sleep(5000), line);\n\
     const late = () => sleep(30_000).then(() => '<late>');\n\
     const send = (line) => void Promise.race([late(), work(line)]).then(console.log);",
    "let kept;\nconst timer = setTimeout(() => console.log(kept), 9000);\n\
     const send = (line) => ((kept = line), timer.refresh());",
    "const store = new (require('async_hooks').AsyncLocalStorage)();\n\
     const send = (line) => store.run(line, setTimeout, () => console.log(store.getStore()), 9000);",
    "const worker = new (require('worker_threads').Worker)(`const batch = []; \
     require('worker_threads').parentPort.on('message', (line) => batch.push(line)); \
     setInterval(() => batch.splice(0).forEach((it) => console.log(it)), 30_000)`, \
     { eval: true, env: {} });\nconst send = (line) => worker.postMessage(line);",
    "const server = require('http').createServer((_, reply) => \
     require('crypto').pbkdf2('a', 'b', 1e6, 9, 'sha1', () => reply.end())).listen(8000).unref();\n\
     const send = (line) => void fetch('http://127.0.0.1:8000', { signal: AbortSignal.timeout(50_000) })\
     .then(() => console.log(line));",
];

pub fn what_a_request_leaves_for_later_arrives_once(daemon: &mut Daemon) {
    let python = PYTHON.iter().map(|it| {
        let handler = "send('<init>')\ndef handler(event, context): send(event)";
        (
            "app.py",
            format!("import queue, threading, time\n{it}\n{handler}"),
        )
    });
    let node = NODE.iter().map(|it| {
        let handler = "send('<init>');\nexports.handler = async (event) => void send(event);";
        ("index.js", format!("{it}\n{handler}"))
    });
    for (number, (file, source)) in python.chain(node).enumerate() {
        let name = format!("later-{number}");
        daemon.deploy_source(&name, file, &source, &[]);
        let lines = ["<first>", "<second>", "<third>"];
        for line in lines {
            daemon.invoke(&name, &json!(line)).result();
            daemon.instances(&name);
        }
        let log = || daemon.ok(&["logs", &name]);
        eventually("the last line arrives", || log().contains(lines[2]));
        let log = log();
        let (_, requests) = log.split_once("START").unwrap();
        let sent = requests.lines().filter_map(|it| Some(&it[it.find('<')?..]));
        // Where the rest of init runs again, so does its line.
        let is_whole = daemon.init_of(&name)["shared"] == "whole";
        let sent = sent.filter(|&line| is_whole || line != "<init>");
        assert_eq!(Vec::from_iter(sent), lines, "{source}\n{log}");
        assert!(log.contains("<init>"), "{source}\n{log}");
        assert_eq!(daemon.function(&name).unwrap()["taints"], json!({}));
        daemon.ok(&["delete", &name]);
    }
}

pub fn an_instance_is_frozen_between_requests(daemon: &mut Daemon) {
    let source = "import threading, time\nticks = []\ndef tick():\n    while True:\n        \
        ticks.append(time.monotonic())\n        time.sleep(0.01)\n\
        def handler(event, context):\n    if not ticks: threading.Thread(target=tick).start()\n    \
        time.sleep(0.1)\n    return max(b - a for a, b in zip(ticks, ticks[1:] + [time.monotonic()]))";
    for isolation in ["--isolation=none", "--isolation=caller"] {
        daemon.deploy_source("ticker", "app.py", source, &[isolation]);
        let longest_gap = || {
            let request = daemon.request("ticker").header("x-amz-tenant-id", "a");
            request.body("{}").send().unwrap().json::<f64>().unwrap()
        };
        longest_gap();
        std::thread::sleep(Duration::from_millis(1500));
        assert!(longest_gap() > 1.0, "{isolation}");
    }
    daemon.ok(&["delete", "ticker"]);
}
