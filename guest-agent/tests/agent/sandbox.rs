//! Confinement, parking and teardown.

use std::fs;

use fcfaas_protocol::{GuestMessage, HostMessage};
use serde_json::json;

use crate::host::{Host, wait_until};
use crate::lambda::{EVALUATOR, quoted};

crate::cases![
    the_function_is_confined,
    parking_stops_every_thread_until_hello,
    nothing_outlives_a_killed_agent,
    a_message_out_of_turn_is_a_fault,
];

fn the_function_is_confined() {
    let mut host = Host::python(EVALUATOR, false);
    let mut evaluate = |expression: &str| host.invoke(&quoted(expression)).json();
    assert_eq!(
        evaluate("[os.getpid(), os.getuid() != 0]"),
        json!([2, true])
    );
    assert_eq!(
        evaluate("[p for p in os.listdir('/proc') if p.isdigit()]"),
        json!(["2"])
    );
    assert_eq!(evaluate("len(os.listdir('/proc/self/fd'))"), 5);
    assert_eq!(evaluate("__import__('socket').if_nameindex()[0][1]"), "lo");
    for path in [
        "/x",
        "/var/task/x",
        "/dev/x",
        "/proc/self/mem",
        "/proc/self/clear_refs",
    ] {
        let error = evaluate(&format!("open('{path}', 'w')"));
        assert!(error["errorMessage"].to_string().contains(path), "{error}");
    }
    for path in ["/tmp/x", "/dev/shm/x", "/dev/null"] {
        assert_eq!(evaluate(&format!("open('{path}', 'w').write('abc')")), 3);
    }
    for refused in [
        libc::SYS_io_uring_setup,
        libc::SYS_userfaultfd,
        libc::SYS_seccomp,
        libc::SYS_add_key,
        libc::SYS_keyctl,
        libc::SYS_ptrace,
        libc::SYS_process_vm_writev,
        libc::SYS_syslog,
        libc::SYS_mbind,
    ] {
        let call = format!("ctypes.CDLL(None, use_errno=True).syscall({refused}, 1, 0, 0)");
        assert_eq!(
            evaluate(&format!("[{call}, ctypes.get_errno()]")),
            json!([-1, libc::ENOSYS])
        );
    }
}

fn parking_stops_every_thread_until_hello() {
    let source = "
import threading
spins = count = 0
def spin():
    global spins
    while True: spins += 1
def handler(event, _):
    global count
    count += 1
    if count == 1: threading.Thread(target=spin).start()
    before = spins
    while spins == before: pass
    return count
";
    let mut host = Host::python(source, false);
    for request in 1..4 {
        assert_eq!(host.invoke("0").ok(), request);
        host.park();
        let processes = host.processes();
        assert!(!processes.is_empty());
        for pid in processes {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
                let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
                assert!(status.to_lowercase().contains("state:\tt"), "{status}");
            }
        }
        host.hello();
    }
}

fn nothing_outlives_a_killed_agent() {
    let mut host = Host::python(EVALUATOR, false);
    host.invoke(&quoted("os.fork() or os.setsid() or time.sleep(999)"))
        .ok();
    assert!(host.processes().len() > 1);
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains(host.code.path().to_str().unwrap()));
    host.agent.kill().unwrap();
    wait_until(|| host.processes().is_empty());
}

fn a_message_out_of_turn_is_a_fault() {
    let mut host = Host::start("app.py", "");
    host.hello();
    host.send(&HostMessage::Rewind, &[]);
    host.expect(GuestMessage::Fault(
        "the host sent Rewind with no function".into(),
    ));
}
