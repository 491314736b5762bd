//! A function's limits, and the result of exceeding them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use fcfaas_protocol::{FunctionSpec, MAX_REQUEST_BYTES, Status};

use crate::host::{Host, spec, wait_until};
use crate::lambda::{EVALUATOR, quoted};

crate::cases![
    tmp_is_full_at_its_size,
    tmp_and_memory_each_have_a_limit_of_their_own,
    a_wait_for_the_hosts_memory_extends_the_time_out,
    the_checkpoints_copies_give_way_to_a_request,
    the_peak_of_memory_is_reported_and_rewound,
    a_fork_bomb_is_stopped_and_cleared_away,
    a_user_of_any_number_has_a_name,
    a_log_flood_between_requests_is_cut,
    the_function_alone_joins_the_cpu_cgroup,
    the_agent_holds_one_copy_of_a_large_payload,
];

const TMP_SIZE: &str = "__import__('shutil').disk_usage('/tmp').total >> 20";

fn evaluator(spec: FunctionSpec) -> Host {
    let mut host = Host::start("app.py", EVALUATOR);
    host.load(spec).unwrap();
    host
}

fn with_sizes(memory_mib: u32, tmp_mib: u32) -> FunctionSpec {
    FunctionSpec {
        memory_mib,
        tmp_mib,
        ..spec()
    }
}

fn write_to_tmp(mib: u32) -> String {
    quoted(&format!(
        "sum(open(f'/tmp/{{n}}', 'wb').write(bytes(1 << 20)) for n in range({mib})) >> 20"
    ))
}

fn tmp_is_full_at_its_size() {
    let mut host = evaluator(with_sizes(128, 8));
    assert_eq!(host.invoke(&quoted(TMP_SIZE)).ok(), 8);
    assert_eq!(host.invoke(&write_to_tmp(8)).ok(), 8);
    let error = host.invoke(&write_to_tmp(9)).json().to_string();
    assert!(error.contains("No space left on device"), "{error}");
}

fn tmp_and_memory_each_have_a_limit_of_their_own() {
    let hold = |mib| format!("__import__('time').sleep(len(held := b'x' * ({mib} << 20)) and 0.5)");
    for checkpoint in [false, true] {
        let mut host = evaluator(FunctionSpec {
            checkpoint,
            ..with_sizes(64, 512)
        });
        let reply = host.invoke(&write_to_tmp(500));
        assert!(reply.ok() == 500 && reply.max_memory_mib < 64);
        assert!(host.invoke(&quoted(&hold(40))).ok().is_null());
        let reply = host.invoke(&quoted(&hold(100)));
        assert_eq!(reply.json()["errorType"], "Runtime.OutOfMemory");
        assert_eq!(reply.max_memory_mib, 64);
    }
}

fn a_wait_for_the_hosts_memory_extends_the_time_out() {
    let mut host = evaluator(FunctionSpec {
        timeout: Duration::from_millis(300),
        ..spec()
    });
    let sleep = quoted("__import__('time').sleep(1)");
    host.waited = Duration::from_secs(60);
    assert!(host.invoke(&sleep).ok().is_null());
    host.waited = Duration::from_millis(100);
    assert_eq!(host.invoke(&sleep).json()["errorType"], "Sandbox.Timedout");
}

/// Python writes to each object that it reads, so the request copies all that init made.
fn the_checkpoints_copies_give_way_to_a_request() {
    let source = "rows = [str(n) * 20 for n in range(400_000)]\n\
        def handler(event, _): return sum(1 for row in rows)";
    let mut host = Host::start("app.py", source);
    let spec = FunctionSpec {
        checkpoint: true,
        ..with_sizes(128, 512)
    };
    host.load(spec).unwrap();
    host.rewind_after = true;
    let reply = host.invoke("0");
    assert_eq!(reply.json(), 400_000);
    assert!(matches!(&reply.status, Status::Tainted(cause) if cause.contains("give it more")));
}

fn the_peak_of_memory_is_reported_and_rewound() {
    for rewind in [false, true] {
        let mut host = Host::python(EVALUATOR, rewind);
        let events = ["0", "len(b'x' * (150 << 20))", "0"];
        let [before, during, after] = events.map(|it| host.invoke(&quoted(it)).max_memory_mib);
        assert!((1..100).contains(&before) && (150..=256).contains(&during));
        if rewind && !host.can_reset_peak() {
            return eprintln!("SKIPPED: this kernel cannot reset a cgroup's peak");
        }
        assert_eq!(after < 100, rewind, "{after}");
    }
}

fn a_fork_bomb_is_stopped_and_cleared_away() {
    let source = "
import os, time
def handler(event, _):
    try:
        while event: os.fork()
    except BlockingIOError:
        if os.getpid() != 2 or event == 'hang': time.sleep(999)
        raise
";
    for (event, checkpoint, error_type) in [
        ("raise", false, "BlockingIOError"),
        ("raise", true, "BlockingIOError"),
        ("hang", false, "Sandbox.Timedout"),
    ] {
        // The limit counts all of a user's processes, so other tests must not share this one.
        let mut host =
            Host::with_options(&["--uid", &(60_000_000 + std::process::id()).to_string()]);
        host.add("task/app.py", source);
        host.load(FunctionSpec {
            checkpoint,
            timeout: Duration::from_secs(if event == "hang" { 1 } else { 60 }),
            ..with_sizes(2048, 512)
        })
        .unwrap();
        let reply = host.invoke(&quoted(event));
        assert_eq!(reply.json()["errorType"], error_type);
        if matches!(reply.status, Status::Tainted(_)) {
            assert!(host.processes().is_empty());
        } else {
            // The function, and the checkpoint's copy of it.
            assert_eq!((checkpoint, host.processes().len()), (true, 2));
            host.invoke("null").ok();
        }
    }
}

fn a_log_flood_between_requests_is_cut() {
    let mut host = Host::python(EVALUATOR, false);
    host.invoke(&quoted("os.system('yes & sleep 0.1')")).ok();
    let is_frozen = |pid: &String| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
        stat.is_ok_and(|stat| stat.contains("(yes) T"))
    };
    wait_until(|| host.processes().iter().any(is_frozen));
    let reply = host.invoke(&quoted("os.system('head -c 2000000 /dev/zero')"));
    assert_eq!(reply.ok(), 0);
    assert!(reply.idle_logs.len() < 1_100_000 && reply.logs.len() < 1_100_000);
    assert!(reply.logs.ends_with("is dropped\n"));
}

fn the_function_alone_joins_the_cpu_cgroup() {
    let hierarchy = Path::new("/sys/fs/cgroup/cpu");
    if !hierarchy.join("tasks").exists() {
        return eprintln!("SKIPPED: the cpu controller has no hierarchy of its own");
    }
    let cgroup = hierarchy.join(format!("fcfaas-agent-test-{}", std::process::id()));
    fs::create_dir(&cgroup).unwrap();
    let options = ["--uid", "993", "--other-cgroup", cgroup.to_str().unwrap()];
    let mut host = Host::with_options(&options);
    host.add("task/app.py", EVALUATOR);
    host.load(spec()).unwrap();
    let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap();
    let processes = host.processes();
    drop(host);
    fs::remove_dir(cgroup).unwrap();
    assert_eq!(Vec::from_iter(members.lines()), processes);
}

fn the_agent_holds_one_copy_of_a_large_payload() {
    let mut host = Host::python("def handler(event, _): return event", false);
    host.invoke("0").ok();
    let before = host.agent_peak_mib();
    let event = quoted(&"x".repeat(MAX_REQUEST_BYTES - 2));
    for _ in 0..3 {
        assert!(host.invoke(&event).payload == event.as_bytes());
    }
    let growth = host.agent_peak_mib() - before;
    assert!(growth < 10, "{growth} MiB");
}

fn a_user_of_any_number_has_a_name() {
    let source = "
import grp, os, pwd
def handler(event, context):
    return [pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name]
";
    let mut host = Host::with_options(&["--uid", "59999999"]);
    host.add("task/app.py", source);
    host.load(with_sizes(128, 16)).unwrap();
    assert_eq!(
        host.invoke("null").json(),
        serde_json::json!(["function", "function"])
    );
}
