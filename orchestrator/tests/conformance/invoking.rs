//! Requests, from each kind of client.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use crate::daemon::{
    Daemon, MAX_INSTANCES, MAX_QUEUE, Reply, concurrently, fcfaas, printed_json, stderr, succeeds,
};
use crate::packages;

pub fn a_numpy_zip_answers_both_clients_from_four_instances(daemon: &mut Daemon) {
    let zip = packages::numpy_zip();
    daemon.ok(&["deploy", "solver", &zip, "--timeout=180"]);
    let mut event = json!({"a": [[2, 0], [0, 4]], "b": [2, 8], "sleep": 2});
    let replies = concurrently(4, || daemon.invoke("solver", &event));
    for reply in &replies {
        assert_eq!(reply.result(), &json!([1.0, 2.0]));
        assert_eq!(
            reply.start(),
            if daemon.backend.is_vm() {
                "clone"
            } else {
                "boot"
            }
        );
    }
    assert_eq!(
        replies
            .iter()
            .map(Reply::instance)
            .collect::<HashSet<_>>()
            .len(),
        4
    );

    event["sleep"] = 0.into();
    let event_file = daemon.dir.path().join("event.json");
    fs::write(&event_file, event.to_string()).unwrap();
    let mut from_stdin = daemon.cli(&["invoke", "solver", "--file", "-"]);
    assert_eq!(
        succeeds(from_stdin.stdin(fs::File::open(&event_file).unwrap())),
        "[1.0, 2.0]\n"
    );

    let status =
        daemon.aws("invoke --function-name=solver --payload=fileb://event.json result.json");
    assert_eq!(
        status,
        json!({"StatusCode": 200, "ExecutedVersion": "$LATEST"})
    );
    assert_eq!(
        fs::read(daemon.dir.path().join("result.json")).unwrap(),
        b"[1.0, 2.0]"
    );

    let instances: Vec<Value> = serde_json::from_str(&daemon.ok(&["ps", "--json"])).unwrap();
    let solvers: Vec<_> = instances
        .iter()
        .filter(|it| it["function"] == "solver")
        .collect();
    assert_eq!(solvers.len(), 4);
    for instance in solvers {
        assert_eq!(instance["backend"], daemon.backend.name());
        assert_eq!(instance["isolation"], "rewind");
        assert!(
            !daemon.backend.is_vm() || instance["tracker"] == "soft-dirty",
            "{instance}"
        );
    }
    daemon.ok(&["delete", "solver"]);
}

pub fn a_handler_gets_its_event_context_and_environment(daemon: &mut Daemon) {
    let code = "print('noted'); result = [context.aws_request_id, context.function_name, \
        context.client_context.custom, os.environ['COLOUR'], os.getuid() != 0]";
    let client_context = BASE64.encode("{\n\"custom\": {\"k\": \"é\"}}");
    let request = daemon
        .probe("rewind")
        .request(code)
        .header("x-amz-log-type", "Tail");
    let reply = Reply::of(request.header("x-amz-client-context", client_context));
    let id = reply.header("x-amzn-requestid");
    assert_eq!(
        reply.result(),
        &json!([id, "rewind", {"k": "é"}, "a=b c", true])
    );
    let tail = String::from_utf8(BASE64.decode(reply.header("x-amz-log-result")).unwrap()).unwrap();
    let expected = format!("START RequestId: {id} Version: $LATEST\nnoted\nEND RequestId: {id}\n");
    assert!(tail.starts_with(&expected), "{tail}");
}

pub fn the_largest_event_comes_back_whole(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind");
    let mut event = json!({"code": "result = event['data']", "data": ""});
    let room = 6 * 1024 * 1024 - event.to_string().len();
    let data: String = ('a'..='w').cycle().take(room).collect();
    event["data"] = data.as_str().into();
    assert!(daemon.invoke(probe.name, &event).result() == &data);

    event["data"] = (data + "x").into();
    let refused = daemon.invoke(probe.name, &event);
    assert_eq!(
        refused.header("x-amzn-errortype"),
        "RequestTooLargeException"
    );
}

pub fn bad_requests_get_lambdas_errors(daemon: &mut Daemon) {
    let name = daemon.probe("rewind").name;
    for (request, status, kind) in [
        (
            daemon.request(name).body("{oops"),
            400,
            "InvalidRequestContentException",
        ),
        (daemon.request("absent"), 404, "ResourceNotFoundException"),
        (
            daemon.request(name).query(&[("Qualifier", "7")]),
            404,
            "ResourceNotFoundException",
        ),
    ] {
        let reply = Reply::of(request);
        assert_eq!(
            (reply.status, reply.header("x-amzn-errortype")),
            (status, kind)
        );
    }
    for command in ["invoke", "logs", "delete", "dedup"] {
        let output = daemon.cli(&[command, "absent"]).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(
            stderr(&output).contains("absent; `fcfaas list`"),
            "{output:?}"
        );
    }
}

pub fn a_client_that_hangs_up_leaves_the_instance_well(daemon: &mut Daemon) {
    let probe = daemon.probe("none").reset();
    let first = probe.eval("counter");
    let event = json!({"code": "time.sleep(2)"}).to_string();
    let mut client = daemon.connect();
    let head = "POST /2015-03-31/functions/none/invocations HTTP/1.1\r\nHost: localhost";
    write!(
        client,
        "{head}\r\nContent-Length: {}\r\n\r\n{event}",
        event.len()
    )
    .unwrap();
    probe.wait_until_busy(1);
    drop(client);
    probe.wait_until_busy(0);
    let third = probe.eval("counter");
    assert_eq!(
        (third.result(), third.instance()),
        (&json!(3), first.instance())
    );
}

pub fn requests_past_the_limit_queue_and_then_are_refused(daemon: &mut Daemon) {
    let probe = daemon.probe("none");
    let replies = concurrently(MAX_INSTANCES + MAX_QUEUE + 1, || {
        probe.eval("time.sleep(3)")
    });
    let (served, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
    let instances: HashSet<_> = served.iter().map(|reply| reply.instance()).collect();
    assert_eq!((instances.len(), refused.len()), (MAX_INSTANCES, 1));
    assert_eq!(refused[0].status, 429);
    assert_eq!(
        refused[0].header("x-amzn-errortype"),
        "TooManyRequestsException"
    );
}

pub fn logs_are_kept_followed_and_safe_to_show(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind");
    probe.run("print('earlier \\x1b[2J')").result();
    let mut follow = daemon.cli(&["logs", probe.name, "--follow"]);
    let mut follow = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.ends_with(r" earlier \u{1b}[2J")));
    let later = probe.run("os.write(2, b'later')");
    assert!(lines.any(|line| line.ends_with(&format!("{} later", later.instance()))));
    follow.kill().unwrap();
    follow.wait().unwrap();
    assert!(daemon.ok(&["logs", probe.name]).contains(" later\n"));
}

pub fn a_path_that_runs_without_a_daemon_has_a_trace_id(daemon: &mut Daemon) {
    let folder = tempfile::tempdir().unwrap();
    let source = "import os\nhandler = lambda *_: os.environ['_X_AMZN_TRACE_ID'][:7]";
    fs::write(folder.path().join("app.py"), source).unwrap();
    let mut invoke = fcfaas();
    invoke.args(["invoke", "--backend", &daemon.backend.name()]);
    let output = invoke.arg(folder.path()).output().unwrap();
    assert_eq!(printed_json(&output), "Root=1-");
}

pub fn a_path_runs_without_a_daemon(daemon: &mut Daemon) {
    let mut invoke = fcfaas();
    invoke.args([
        "invoke",
        &packages::example("hello"),
        "--data",
        r#"{"name": "Zoë"}"#,
    ]);
    let scratch = tempfile::tempdir().unwrap();
    invoke
        .env("FCFAAS_BACKEND", daemon.backend.name())
        .env("TMPDIR", scratch.path());
    let output = invoke.output().unwrap();
    let result: Value = printed_json(&output);
    assert_eq!(
        (output.status.code(), result),
        (Some(0), json!({"message": "Hello, Zoë!"}))
    );
    assert!(stderr(&output).contains("greeting Zoë"), "{output:?}");
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}
