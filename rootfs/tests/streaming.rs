//! Tests the requests that the Node.js launcher sends to the Runtime API for a streaming handler.

#![allow(clippy::unwrap_used)]

mod support;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::Duration;

use fcfaas_protocol::Runtime;
use fcfaas_rootfs::{Assets, Root, default_cache_dir};
use support::{confined_with, versions};
use tempfile::tempdir;

const HANDLER: &str = "
const AsyncFunction = (async () => {}).constructor;
exports.handler = awslambda.streamifyResponse((code, stream) =>
    AsyncFunction('stream', 'require', code)(stream, require));";
const NEXT: &str = "GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\n";
const TRAILER: &str = "0\r\nLambda-Runtime-Function-Error-Type: RangeError\r\n\
                       Lambda-Runtime-Function-Error-Body: eyJ";

struct Launcher {
    process: Child,
    connection: BufReader<TcpStream>,
}

impl Launcher {
    fn start(root: &Root) -> Option<Self> {
        let task = tempdir().unwrap();
        std::fs::create_dir(task.path().join("源")).unwrap();
        std::fs::write(task.path().join("源/app.js"), HANDLER).unwrap();
        let launchers = Assets::new(default_cache_dir().unwrap()).launchers();
        let launchers = launchers.unwrap().dir;
        let mounts = [(task.path(), "var/task"), (&launchers, "var/runtime")];
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();

        let mut node = confined_with(&root.tree, &mounts)?;
        node.args(["node", "--expose-gc", "/var/runtime/nodejs/bootstrap.js"]);
        node.env("AWS_LAMBDA_RUNTIME_API", address);
        node.envs([
            ("LAMBDA_TASK_ROOT", "/var/task"),
            ("_HANDLER", "./源.app.handler"),
        ]);
        let mut process = node.stdout(Stdio::null()).spawn().unwrap();
        listener.set_nonblocking(true).unwrap();
        let connection = loop {
            if let Ok((connection, _)) = listener.accept() {
                break connection;
            }
            assert_eq!(process.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(10));
        };
        connection
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let connection = BufReader::new(connection);
        let mut launcher = Self {
            process,
            connection,
        };
        assert_eq!(launcher.read_until(NEXT), NEXT);
        Some(launcher)
    }

    /// Has the handler run `code`, and returns what is sent, as far as `end`.
    fn run(&mut self, code: &str, end: &str) -> String {
        let event = serde_json::to_string(code).unwrap();
        let head = "HTTP/1.1 200 OK\r\nLambda-Runtime-Aws-Request-Id: id\r\nContent-Length";
        write!(
            self.connection.get_mut(),
            "{head}: {}\r\n\r\n{event}",
            event.len()
        )
        .unwrap();
        self.read_until(end)
    }

    fn read_until(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) && self.connection.read_line(&mut text).unwrap() > 0 {}
        text
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn pieces_and_errors_are_sent_as_lambda_expects() {
    let broken_pipeline = "await require('stream/promises').pipeline(async function* () { \
        yield 'a'; throw new RangeError() }, stream)";
    let cases: [(&str, &[&str]); 7] = [
        (
            "stream.setContentType('text/plain'); stream.write(''); stream.write({}); stream.end('é')",
            &[
                "Mode: streaming\r\n",
                "Type: text/plain\r\n",
                "\r\n2\r\n{}\r\n2\r\né\r\n0\r\n\r\n",
            ],
        ),
        (
            "awslambda.HttpResponseStream.from(stream, {statusCode: 204}).end()",
            &[
                "http-integration-response\r\n",
                "{\"statusCode\":204}\0\0\0\0\0\0\0\0\r\n0\r\n",
            ],
        ),
        (
            "awslambda.HttpResponseStream.from(stream, {}); throw new RangeError()",
            &["/id/error ", "RangeError"],
        ),
        (
            "stream.setContentType('a\\r\\nb: c')",
            &["/id/error ", "TypeError"],
        ),
        (
            "stream.write('a'); throw new RangeError()",
            &["1\r\na\r\n", TRAILER],
        ),
        (broken_pipeline, &["1\r\na\r\n", TRAILER]),
        ("stream.write('never ended')", &["never ended\r\n0\r\n\r\n"]),
    ];
    for (name, root) in versions(Runtime::Nodejs, "nodejs22.x") {
        let Some(mut launcher) = Launcher::start(&root) else {
            return;
        };
        for (code, parts) in cases {
            let sent = launcher.run(code, NEXT);
            assert_eq!(sent.matches("POST ").count(), 1, "{name}: {sent}");
            assert!(
                parts.iter().all(|part| sent.contains(part)),
                "{name}: {code}: {sent}"
            );
        }
        let uncaught = "stream.write('a'); setTimeout(() => { throw new RangeError() })";
        assert!(launcher.run(uncaught, NEXT).contains(TRAILER), "{name}");

        // A piece arrives even though the handler never returns to the event loop.
        let stuck =
            "stream.write('first'); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)";
        let sent = Launcher::start(&root).unwrap().run(stuck, "first\r\n");
        assert!(sent.ends_with("first\r\n"), "{name}: {sent}");
    }
}
