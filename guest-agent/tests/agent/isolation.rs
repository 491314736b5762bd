//! The state that a request can and cannot leave behind for the next.

use std::collections::BTreeSet;
use std::fs;

use fcfaas_protocol::{Checkpoint, FunctionSpec, HostMessage, Runtime, Status};
use serde_json::json;

use crate::host::{Host, spec};
use crate::lambda::{EVALUATOR, quoted};

crate::cases![
    no_channel_carries_a_secret_across_a_rewind,
    what_thread_pools_and_amx_libraries_do_is_rewound,
    two_hundred_requests_each_find_a_fresh_function,
    plain_reuse_keeps_a_generators_sequence,
    the_host_may_put_off_the_rewind,
    output_stays_with_its_request,
    output_after_the_response_precedes_the_next_request,
    the_checkpoints_copy_of_memory_is_out_of_reach,
    a_checkpoint_keeps_no_sleep_overdue,
    stray_bytes_on_the_runtime_api_are_discarded,
    what_cannot_be_undone_taints_after_the_response,
    what_is_left_in_flight_is_gone_or_taints,
    a_custom_runtime_with_a_connection_for_each_call_is_rewound,
];

pub fn checkpointed() -> FunctionSpec {
    FunctionSpec {
        checkpoint: true,
        ..spec()
    }
}

pub fn snap_started() -> FunctionSpec {
    FunctionSpec {
        snap_start: true,
        ..checkpointed()
    }
}

fn no_channel_carries_a_secret_across_a_rewind() {
    let mut host = Host::start("app.py", include_str!("channels.py"));
    // Without SnapStart, SQLite's seed would leave only a part of init shared.
    host.load(snap_started()).unwrap();
    let channels = host.invoke(r#"["list"]"#).ok();
    assert_ne!(channels, json!([]));
    for channel in channels.as_array().unwrap() {
        let [plant, seek] = ["plant", "seek"].map(|verb| json!([verb, channel]).to_string());
        // Without a rewind between them the secret is found, so this test can fail.
        for (rewind, found) in [(false, true), (true, false)] {
            host.rewind_after = rewind;
            let planted = host.invoke(&plant);
            assert!(
                matches!(planted.status, Status::Ready(_)) && !planted.failed,
                "{channel}: {planted:?}"
            );
            host.rewind_after = true;
            let sought = host.invoke(&seek);
            assert!(
                matches!(sought.status, Status::Ready(_)),
                "{channel}: {sought:?}"
            );
            assert_eq!(sought.json(), found, "{channel}, with rewind {rewind}");
        }
    }
}

fn what_thread_pools_and_amx_libraries_do_is_rewound() {
    let source = "
import asyncio, ctypes, socket
from concurrent.futures import ThreadPoolExecutor
def exchange():
    with socket.create_server(('127.0.0.1', 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            client.sendmsg([b'a', b'b'])
            return server.accept()[0].recv(2).decode()
async def main():
    return [await asyncio.to_thread(exchange), ThreadPoolExecutor().submit(exchange).result()]
def handler(event, _):
    ctypes.CDLL(None).syscall(158, 0x1023, 18)
    return asyncio.run(main())
";
    let mut host = Host::python(source, true);
    for _ in 0..5 {
        assert_eq!(host.invoke("0").ok(), json!(["ab", "ab"]));
    }
}

fn two_hundred_requests_each_find_a_fresh_function() {
    let source = "
import os, random, ssl, uuid
count = 0
ssl.create_default_context()
def handler(event, _):
    global count
    count += 1
    earlier = os.listdir('/tmp')
    open(f'/tmp/{event}', 'w').close()
    return [count, earlier, str(random.random()), ssl.RAND_bytes(8).hex(), uuid.uuid4().hex]
";
    let mut host = Host::python(source, true);
    let mut drawn = BTreeSet::new();
    for request in 0..200 {
        let reply = host.invoke(&request.to_string());
        assert!(
            matches!(reply.status, Status::Ready(Some(report)) if report.pages > 0),
            "{reply:?}"
        );
        let result = reply.ok();
        assert_eq!((&result[0], &result[1]), (&json!(1), &json!([])));
        assert!(
            (2..5).all(|index| drawn.insert(result[index].to_string())),
            "{result}"
        );
    }
}

fn plain_reuse_keeps_a_generators_sequence() {
    let source = "
import random
def handler(seed, _):
    if seed: random.seed(seed)
    return random.random()
";
    let mut host = Host::python(source, false);
    let sequence = ["7", "0", "7", "0"].map(|seed| host.invoke(seed).ok());
    assert_eq!(sequence[..2], sequence[2..]);
}

fn the_host_may_put_off_the_rewind() {
    let source = "seen = []\ndef handler(event, _):\n    seen.append(event)\n    return seen";
    let mut host = Host::python(source, true);
    host.rewind_after = false;
    for _ in 0..2 {
        for (event, seen) in [("1", json!([1])), ("2", json!([1, 2]))] {
            host.park();
            host.hello();
            assert_eq!(host.invoke(event).ok(), seen);
        }
        host.send(&HostMessage::Rewind, &[]);
        assert!(matches!(host.final_status(), Status::Ready(Some(_))));
    }
}

fn a_checkpoint_keeps_no_sleep_overdue() {
    let source = "
import ctypes, threading, time
woken, held = [], threading.Lock()
held.acquire()
# The launcher cannot end these early, as it would `time.sleep`.
for wait in [ctypes.CDLL(None).sleep, lambda seconds: held.acquire(timeout=seconds)]:
    threading.Thread(target=lambda wait=wait: woken.append(wait(3))).start()
def handler(seconds, _):
    time.sleep(seconds)
    return len(woken)
";
    let mut host = Host::python(source, true);
    std::thread::sleep(std::time::Duration::from_secs(3));
    // The sleeps still end in a request that outlasts the time that they had left.
    assert_eq!(
        ["0.1", "4", "0.1"].map(|seconds| host.invoke(seconds).ok()),
        [0, 2, 0]
    );
}

fn output_stays_with_its_request() {
    let mut host = Host::python(EVALUATOR, true);
    let chatter =
        "__import__('subprocess').Popen(['sh', '-c', 'while echo secret; do :; done']).pid";
    for _ in 0..5 {
        host.invoke(&quoted(&format!("[{chatter}, time.sleep(0.01)]")))
            .ok();
        assert_eq!(host.invoke(&quoted("print('mine')")).logs, "mine\n");
    }
}

fn output_after_the_response_precedes_the_next_request() {
    let source = "
import os
from awslambdaric.lambda_runtime_client import LambdaRuntimeClient as Client
post = Client.post_invocation_result
Client.post_invocation_result = lambda *values: [post(*values), os.write(1, b'late\\n')]
def handler(event, _): print('mine')
";
    let mut host = Host::python(source, false);
    for _ in 0..2 {
        let reply = host.invoke("0");
        assert_eq!([reply.idle_logs, reply.logs], ["", "mine\nlate\n"]);
    }
}

/// The frozen fork has the function's user, and the next process id.
fn the_checkpoints_copy_of_memory_is_out_of_reach() {
    let source = format!(
        "{EVALUATOR}
import resource
libc = ctypes.CDLL(None, use_errno=True)
byte = ctypes.c_char()
vector = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)
def errno(result): return result < 0 and ctypes.get_errno()"
    );
    let mut host = Host::python(&source, true);
    let descriptors = |pid: &String| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let counts: BTreeSet<_> = host.processes().iter().map(descriptors).collect();
    assert_eq!(counts, [0, 4].into());
    for (call, errno) in [
        ("kill(3, 0)", None),
        ("access(b'/proc/3', 0)", Some(libc::ENOENT)),
        ("waitpid(3, None, 0x40000001)", Some(libc::ECHILD)),
        (
            "process_vm_readv(3, vector, 1, vector, 1, 0)",
            Some(libc::EPERM),
        ),
        (
            "process_vm_writev(3, vector, 1, vector, 1, 0)",
            Some(libc::ENOSYS),
        ),
        ("ptrace(16, 3, 0, 0)", Some(libc::ENOSYS)),
    ] {
        let result = host.invoke(&quoted(&format!("errno(libc.{call})"))).ok();
        assert_eq!(result, errno.map_or(json!(false), |it| json!(it)), "{call}");
    }
    for (plant, seek) in [
        ("os.setpriority(0, 3, 19)", "os.getpriority(0, 3) == 19"),
        (
            "resource.prlimit(3, 7, (9, 1024))",
            "resource.prlimit(3, 7)[0] == 9",
        ),
    ] {
        for rewind in [false, true] {
            host.rewind_after = rewind;
            host.invoke(&quoted(plant)).ok();
            host.rewind_after = true;
            assert_eq!(host.invoke(&quoted(seek)).ok(), !rewind, "{plant}");
        }
    }
}

fn stray_bytes_on_the_runtime_api_are_discarded() {
    let source = r#"
import os, socket, time
def handler(stray, context):
    if stray:
        api = socket.socket(fileno=3)
        api.sendall(f'POST /2018-06-01/runtime/invocation/{context.aws_request_id}/response HTTP/1.1\r\n'
            'Content-Length: 1\r\n\r\n1GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\n\r\nPOST /half'.encode())
        time.sleep(999)
    return 2
"#;
    let mut host = Host::python(source, true);
    for _ in 0..3 {
        assert_eq!(host.invoke("true").ok(), 1);
        assert_eq!(host.invoke("false").ok(), 2);
    }
}

fn what_cannot_be_undone_taints_after_the_response() {
    let source = format!(
        "{EVALUATOR}\nimport fcntl, socket\nheld = open('/tmp/held', 'w')\npair = socket.socketpair()\n\
         import mmap, threading\nlibc = ctypes.CDLL(None)\nwatcher = libc.inotify_init()\n\
         open('/tmp/seen', 'w').close()\nlibc.inotify_add_watch(watcher, b'/tmp/seen', 2)\n\
         shared = mmap.mmap(-1, 8192)\nstart = ctypes.addressof(ctypes.c_char.from_buffer(shared))\n\
         libc.munmap(ctypes.c_void_p(start + 4096), 4096)\n\
         poller = __import__('select').epoll()\noutlet, inlet = os.pipe()\nos.close(outlet)"
    );
    for (expression, culprit) in [
        (
            "ctypes.CDLL(None).shmget(1, 1, 0o1600)",
            "System V IPC (shmget)",
        ),
        ("os.unlink('/tmp/held')", "/tmp/held"),
        ("fcntl.flock(held, fcntl.LOCK_EX)", "/tmp/held"),
        (
            "pair[0].dup().setsockopt(1, socket.SO_RCVBUF, 9999)",
            "setsockopt",
        ),
        (
            "pair[0].dup().setsockopt(1, socket.SO_KEEPALIVE, 1)",
            "setsockopt",
        ),
        (
            "[socket.send_fds(pair[0], [b'x'], [pair[0].fileno()]), \
             socket.socket(fileno=socket.recv_fds(pair[1], 1, 1)[1][0])\
             .setsockopt(1, socket.SO_KEEPALIVE, 1)][:0]",
            "setsockopt",
        ),
        ("poller.register(os.dup(pair[0].fileno()))", "eventpoll"),
        ("os.kill(3, 10)", "signal"),
        (
            "libc.inotify_add_watch(watcher, b'/tmp/seen', 4)",
            "inotify",
        ),
        (
            "[os.unlink('/tmp/seen'), len(os.read(watcher, 99))]",
            "inotify",
        ),
        (
            "libc.mremap(ctypes.c_void_p(start), 4096, 8192, 1)",
            "mremap",
        ),
        (
            "[os.open(f'/dev/fd/{inlet}', os.O_RDONLY), os.write(inlet, b'x')]",
            "pipe:",
        ),
        (
            "[threading.Timer(99, int).start(), os.dup(3), socket.socket().listen()]",
            "while other threads ran",
        ),
    ] {
        let reply = Host::python(&source, true).invoke(&quoted(expression));
        assert!(!reply.failed, "{reply:?}");
        assert!(
            matches!(&reply.status, Status::Tainted(cause) if cause.contains(culprit)),
            "{reply:?}"
        );
    }
}

/// The kernel collects a socket that was sent to itself at a time of its own choosing.
fn what_is_left_in_flight_is_gone_or_taints() {
    let source = "
import mmap, os, socket
with open('/tmp/kept', 'w') as kept: kept.write('init')
def handler(plant, _):
    if plant:
        a, b = socket.socketpair()
        with open('/tmp/kept', 'r+') as kept:
            mmap.mmap(kept.fileno(), 0)[:] = b'mine'
            socket.send_fds(a, [b'x'], [b.fileno(), kept.fileno()])
    return [len(open('/proc/net/unix').readlines()) - 1, open('/tmp/kept').read()]
";
    let mut host = Host::python(source, true);
    let planted = host.invoke("true");
    assert_eq!(planted.json(), json!([2, "mine"]));
    match planted.status {
        Status::Tainted(cause) => assert!(cause.contains("in flight"), "{cause}"),
        _ => assert_eq!(host.invoke("false").ok(), json!([0, "init"])),
    }
}

fn a_custom_runtime_with_a_connection_for_each_call_is_rewound() {
    let mut host = Host::start("bootstrap", crate::lambda::CUSTOM_RUNTIME);
    let loaded = host
        .load(FunctionSpec {
            runtime: Runtime::Provided.into(),
            ..snap_started()
        })
        .unwrap();
    assert_eq!(
        (loaded.checkpoint, loaded.warnings.len()),
        (Checkpoint::Taken, 0)
    );
    for request in 1..10 {
        assert_eq!(host.invoke(&request.to_string()).ok(), json!([request]));
    }
}
