//! Handlers and instances that fail.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::{Backend, Daemon};
use crate::host::{self, eventually};
use crate::packages;

pub fn each_gives_lambdas_error_and_the_next_request_succeeds(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind");
    let fails_once = |function: &str, code: &str, kind: &str| {
        let reply = daemon.invoke(function, &json!({"code": code}));
        assert_eq!(
            (reply.status, reply.header("x-amz-function-error")),
            (200, "Unhandled"),
            "{reply:?}"
        );
        assert_eq!(reply.body["errorType"], kind, "{code}: {}", reply.body);
        let next = daemon.invoke(function, &json!({"code": "result = counter"}));
        assert_eq!(next.result(), 1, "after {code}");
    };
    for (code, kind) in [
        ("1 / 0", "ZeroDivisionError"),
        ("result = object()", "Runtime.MarshalError"),
        ("result = 'x' * 7_000_000", "Function.ResponseSizeTooLarge"),
        ("raise SystemExit(3)", "Runtime.ExitError"),
        ("os.kill(os.getpid(), 11)", "Runtime.ExitError"),
        ("result = b'x' * (200 << 20)", "Runtime.OutOfMemory"),
    ] {
        fails_once(probe.name, code, kind);
    }
    let timeout = if daemon.backend == Backend::Firecracker {
        "--timeout=5"
    } else {
        "--timeout=2"
    };
    daemon.ok(&["deploy", "hasty", &packages::function("probe.py"), timeout]);
    fails_once("hasty", "while True: pass", "Sandbox.Timedout");
    daemon.ok(&["delete", "hasty"]);

    let event = json!({"code": "raise KeyError('k')"}).to_string();
    let output = daemon
        .cli(&["invoke", probe.name, "--data", &event])
        .output()
        .unwrap();
    let error: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &error["errorType"]),
        (Some(1), &json!("KeyError"))
    );
    assert!(
        error["stackTrace"].to_string().contains("probe.py"),
        "{error}"
    );
}

pub fn a_killed_instance_is_replaced(daemon: &mut Daemon) {
    let probe = daemon.probe("none").reset();
    let others = host::children(daemon.pid());
    let own_process = || {
        let mut children = host::children(daemon.pid()).into_iter();
        children
            .rfind(|child| !others.contains(child) && host::is_running(*child))
            .unwrap()
    };

    let idle = probe.eval("counter");
    host::signal(own_process(), Signal::KILL);
    eventually("the loss is noticed", || {
        daemon.instances(probe.name).is_empty()
    });
    assert_ne!(probe.eval("counter").instance(), idle.instance());

    let busy = std::thread::scope(|scope| {
        let request = scope.spawn(|| probe.eval("time.sleep(100)"));
        probe.wait_until_busy(1);
        host::signal(own_process(), Signal::KILL);
        request.join().unwrap()
    });
    assert_eq!(
        (busy.status, busy.header("x-amzn-errortype")),
        (500, "ServiceException")
    );
    assert_eq!(probe.eval("counter").result(), 1);
}
