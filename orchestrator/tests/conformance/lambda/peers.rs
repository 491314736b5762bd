//! Our launchers, side by side with AWS's own runtime clients.

use fcfaas_protocol::Runtime;
use serde_json::{Value, json};

use crate::daemon::{Daemon, newer_runtimes};
use crate::packages;

const PYTHON: &[&str] = &[
    "result = b'[1]'",
    "result = {'bytes': b'caf\\xc3\\xa9', 1: None, 2.5: (), None: 0, b'key': True}",
    "result = [b'\\xff']",
    "import collections; result = [collections.namedtuple('Point', 'x y')(1, (2,))]",
    "from decimal import Decimal as D; result = [D('1.10'), D('1e400'), D(7), D('0.1') + 10 ** 20]",
    "result = ['é🦀', 10 ** 30, 1e22, float('inf')]",
    "import enum; result = [enum.IntEnum('A', 'b').b]",
    "result = {1}",
    "result = {(1,): 2}",
    "result = []; result.append(result)",
    "raise KeyError('é')",
    "result = sorted(name for name in dir(context) if name[0] != '_')",
    "result = [context.identity.cognito_identity_id, context.client_context]",
];

const NODE: &[&str] = &[
    "return Promise.resolve({ at: new Date(0), no: undefined, bytes: Buffer.from('é') })",
    "return Promise.resolve(undefined)",
    "return Promise.resolve(1n)",
    "return Promise.reject(new RangeError('no'))",
    "return Promise.reject('words')",
    "return Promise.reject({ code: 7 })",
    "return Promise.reject({ name: 'Mine', message: 'no', stack: 'here' })",
    "return Promise.reject(null)",
    "throw 7",
    "return 'not a promise'",
    "return Promise.resolve(typeof console.fatal)",
];

/// The exact bytes of a result, or an error's type and message.
fn outcome(daemon: &Daemon, name: &str, code: &str) -> String {
    let response = daemon
        .request(name)
        .json(&json!({"code": code}))
        .send()
        .unwrap();
    if !response.headers().contains_key("x-amz-function-error") {
        return response.text().unwrap();
    }
    let error: Value = response.json().unwrap();
    format!("{}: {}", error["errorType"], error["errorMessage"])
}

fn assert_alike(daemon: &Daemon, cases: &[&str]) {
    let outcomes = |code| ["ours", "theirs"].map(|name| outcome(daemon, name, code));
    let pairs = cases.iter().map(|code| (code, outcomes(code)));
    let differences = Vec::from_iter(pairs.filter(|(_, [ours, theirs])| ours != theirs));
    assert!(differences.is_empty(), "{differences:#?}");
    for name in ["ours", "theirs"] {
        daemon.ok(&["delete", name]);
    }
}

pub fn the_launchers_answer_as_awss_clients_do(daemon: &mut Daemon) {
    daemon.deploy("ours", &packages::function("probe.py"), &[]);
    daemon.deploy("theirs", &packages::aws_python_runtime(), &[]);
    assert_alike(daemon, PYTHON);

    let runtimes = newer_runtimes().into_iter();
    for runtime in runtimes.filter(|it| it.runtime() == Runtime::Nodejs) {
        let package = packages::aws_node_runtime(runtime.version() >= "24");
        let flags = [
            &format!("--runtime={runtime}"),
            "--handler=plain.handler",
            "--no-install",
        ];
        daemon.deploy("ours", &package, &flags);
        let wrapped = ["--env=AWS_LAMBDA_EXEC_WRAPPER=/var/task/start-client"];
        daemon.deploy("theirs", &package, &[&flags[..], &wrapped].concat());
        assert_alike(daemon, NODE);
    }
}
