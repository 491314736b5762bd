//! Lambda's conventions and errors.

use std::time::Duration;

use fcfaas_protocol::{FunctionSpec, Runtime, Status, Warmup};
use serde_json::json;

use crate::host::{Host, spec};

crate::cases![
    a_handler_gets_its_event_context_and_environment,
    results_are_encoded_as_on_lambda,
    the_short_path_answers_as_the_one_that_agents_wrap,
    a_failed_request_leaves_the_function_serving,
    a_runtime_that_dies_is_explained,
    a_slow_request_times_out,
    a_broken_init_fails_the_load,
    a_warm_up_runs_before_the_first_request,
    each_warm_up_has_a_trace_id_as_requests_do,
    output_is_stamped_and_bounded,
    a_custom_runtime_may_use_any_http_client,
];

/// Evaluates its event, which is an expression.
pub const EVALUATOR: &str = "
import ctypes, decimal, logging, os, sys, time
def handler(event, context):
    return eval(event)
";

pub fn quoted(expression: &str) -> String {
    json!(expression).to_string()
}

fn a_handler_gets_its_event_context_and_environment() {
    let source = "
import os
def main(event, c):
    return [event, c.aws_request_id, c.function_name, c.memory_limit_in_mb,
            c.client_context.custom, 0 < c.get_remaining_time_in_millis() <= 60_000,
            os.environ['GREETING'], os.environ['_X_AMZN_TRACE_ID'],
            os.popen('printf $_X_AMZN_TRACE_ID').read(), os.getcwd()]
";
    let mut host = Host::start("nested/app.py", source);
    let handler = "nested/app.main".into();
    host.load(FunctionSpec { handler, ..spec() }).unwrap();
    assert_eq!(
        host.invoke(r#"{"a": 1}"#).ok(),
        json!([{"a": 1}, "request-1", "test", "256", {"key": "välue"}, true, "hello", "Root=1", "Root=1", "/var/task"])
    );
}

fn results_are_encoded_as_on_lambda() {
    let mut host = Host::python(EVALUATOR, false);
    let mut result = |expression: &str| host.invoke(&quoted(expression)).payload;
    assert_eq!(result("None"), b"null");
    assert_eq!(result("b'\\xffraw'"), b"\xffraw");
    assert_eq!(
        result("[decimal.Decimal('1.5'), decimal.Decimal(7)]"),
        b"[1.5, 7]"
    );
    let large = format!("'{}'", "x".repeat(6_000_000));
    assert_eq!(result(&large).len(), large.len());
}

/// A request with a client context takes the longer path, which monitoring agents wrap.
fn the_short_path_answers_as_the_one_that_agents_wrap() {
    let marshaller = "sys.modules['awslambdaric.bootstrap'].LambdaRuntimeClient.marshaller";
    let patch =
        format!("setattr({marshaller}, 'marshal_response', lambda _: (bytearray(b'7'), ''))");
    let expressions = [
        "{1: ('é', None), 2.5: [10 ** 5000]}",
        "[__import__('collections').namedtuple('P', 'x')(1), b'a', decimal.Decimal('1.50')]",
        "(lambda it: it.append(it) or it)([])",
        "[{2}]",
        "'\\ud800'",
        "setattr(os, 'environ', {})",
        "os.environ['_X_AMZN_TRACE_ID']",
        &patch,
        "0",
    ];
    let odd_events = [" \"1\"\n", "\"1\" 2", ""].map(str::to_owned);
    let events = Vec::from_iter(odd_events.into_iter().chain(expressions.map(quoted)));
    let [wrappable, short] = [true, false].map(|has_context| {
        let mut host = Host::python(EVALUATOR, false);
        host.template.client_context.take_if(|_| !has_context);
        Vec::from_iter(events.iter().map(|it| host.invoke(it).payload))
    });
    // The patch takes effect at once only where the marshaller is still to be called.
    let [.., trace_id, _, last] = &short[..] else {
        unreachable!()
    };
    assert_eq!((&trace_id[..], &last[..]), (&b"\"Root=1\""[..], &b"7"[..]));
    assert_eq!(short[..events.len() - 2], wrappable[..events.len() - 2]);
}

fn a_failed_request_leaves_the_function_serving() {
    let mut host = Host::python(EVALUATOR, false);
    let raised = host.invoke(&quoted("1 / 0"));
    assert_eq!(raised.json()["errorMessage"], "division by zero");
    let first_frame = raised.json()["stackTrace"][0].to_string();
    assert!(first_frame.contains("/var/task/app.py"), "{first_frame}");
    assert!(raised.logs.starts_with("[ERROR] ZeroDivisionError"));
    for (event, error_type) in [
        (quoted("missing"), "NameError"),
        (quoted("object()"), "Runtime.MarshalError"),
        ("{not json".into(), "Runtime.UnmarshalError"),
        (quoted("'x' * 7_000_000"), "Function.ResponseSizeTooLarge"),
    ] {
        let reply = host.invoke(&event);
        assert!(reply.failed);
        assert_eq!(reply.json()["errorType"], error_type);
        assert_eq!(host.invoke(&quoted("2")).ok(), 2);
    }
}

fn a_runtime_that_dies_is_explained() {
    for ((expression, error_type, detail), rewind) in [
        ("sys.exit(3)", "Runtime.ExitError", "exit status 3"),
        (
            "os._exit(0)",
            "Runtime.ExitError",
            "without providing a reason",
        ),
        ("ctypes.string_at(0)", "Runtime.ExitError", "SIGSEGV"),
        ("os.abort()", "Runtime.ExitError", "SIGABRT"),
        ("b'x' * (400 << 20)", "Runtime.OutOfMemory", "256 MB"),
    ]
    .into_iter()
    .flat_map(|case| [(case, false), (case, true)])
    {
        let mut host = Host::python(EVALUATOR, rewind);
        let reply = host.invoke(&quoted(&format!("print('last words') or {expression}")));
        assert_eq!(reply.json()["errorType"], error_type);
        assert!(
            reply.json()["errorMessage"].to_string().contains(detail),
            "{expression}"
        );
        assert_eq!(reply.logs, "last words\n");
        assert!(reply.failed && matches!(reply.status, Status::Tainted(_)));
        assert!(host.processes().is_empty());
    }
}

fn a_slow_request_times_out() {
    let timeout = Duration::from_millis(100);
    let mut host = Host::start("app.py", EVALUATOR);
    host.load(FunctionSpec { timeout, ..spec() }).unwrap();
    let reply = host.invoke(&quoted("time.sleep(999)"));
    assert_eq!(reply.json()["errorType"], "Sandbox.Timedout");
    assert!(matches!(reply.status, Status::Tainted(_)));

    let mut host = Host::start("app.py", "while True: pass");
    let error = host
        .load(FunctionSpec {
            init_timeout: timeout,
            ..spec()
        })
        .unwrap_err();
    assert_eq!(error["errorType"], "Sandbox.Timedout");
}

fn a_broken_init_fails_the_load() {
    for (source, handler, error_type, detail) in [
        ("def f(:", "app.f", "Runtime.UserCodeSyntaxError", "def f(:"),
        (
            "import nowhere",
            "app.f",
            "Runtime.ImportModuleError",
            "import nowhere",
        ),
        (
            "",
            "other.f",
            "Runtime.ImportModuleError",
            "No module named 'other'",
        ),
        ("", "app.f", "Runtime.HandlerNotFound", "'f' missing"),
        ("", "app", "Runtime.MalformedHandlerName", "MODULE.FUNCTION"),
        ("{}['key']", "app.f", "KeyError", "line 1"),
        (
            "raise SystemExit(4)",
            "app.f",
            "Runtime.ExitError",
            "exit status 4",
        ),
    ] {
        let spec = FunctionSpec {
            handler: handler.into(),
            ..spec()
        };
        let error = Host::start("app.py", source).load(spec).unwrap_err();
        assert_eq!(error["errorType"], error_type);
        assert!(error.to_string().contains(detail), "{error}");
    }
    let spec = FunctionSpec {
        runtime: Runtime::Provided.into(),
        ..spec()
    };
    let error = Host::start("app.py", "").load(spec).unwrap_err();
    assert_eq!(error["errorType"], "Runtime.InvalidEntrypoint");
}

fn a_warm_up_runs_before_the_first_request() {
    let source =
        "seen = []\ndef handler(event, _):\n    seen.append(1 / event)\n    return len(seen)";
    let warmed = |event: &str, count| FunctionSpec {
        warmup: Some(Warmup {
            event: event.into(),
            count,
        }),
        ..spec()
    };
    for count in [Some(3), None] {
        let mut host = Host::start("app.py", source);
        let warmups = host.load(warmed("1", count)).unwrap().warmups;
        assert!(count.map_or(warmups > 1, |count| count == warmups));
        assert_eq!(host.invoke("1").ok(), warmups + 1);
    }
    let error = Host::start("app.py", source)
        .load(warmed("0", None))
        .unwrap_err();
    assert_eq!(error["errorType"], "ZeroDivisionError");
}

fn each_warm_up_has_a_trace_id_as_requests_do() {
    let source = "import os\nseen = set()\ndef handler(*_):\n    \
        seen.add(os.environ['_X_AMZN_TRACE_ID'])\n    return len(seen)";
    let mut host = Host::start("app.py", source);
    let warmup = Some(Warmup {
        event: "1".into(),
        count: Some(3),
    });
    host.load(FunctionSpec { warmup, ..spec() }).unwrap();
    assert_eq!(host.invoke("1").ok(), 4);
}

fn output_is_stamped_and_bounded() {
    let mut host = Host::python(EVALUATOR, false);
    let mut logs = |expression| host.invoke(&quoted(expression)).logs;
    assert!(logs("logging.warning('careful')").ends_with("Z\trequest-1\tcareful\n"));
    let flood = logs("print('x' * 5_000_000)");
    assert!(flood.len() < 1_100_000 && flood.ends_with("is dropped\n"));
    assert_eq!(logs("print('no newline', end='')"), "no newline");
    assert_eq!(
        logs("open('/dev/stderr', 'w').write('reopened')"),
        "reopened"
    );
}

/// `urllib` opens a connection for each call, and sends an iterator in chunks.
pub const CUSTOM_RUNTIME: &str = "#!/usr/bin/python3
import os
from urllib.request import urlopen
api = f'http://{os.environ[\"AWS_LAMBDA_RUNTIME_API\"]}/2018-06-01/runtime/invocation'
while True:
    with urlopen(f'{api}/next') as event:
        id, body = event.headers['Lambda-Runtime-Aws-Request-Id'], event.read()
    urlopen(f'{api}/{id}/response', iter([b'[', body, b']'])).close()
    print('after', id, flush=True)
";

fn a_custom_runtime_may_use_any_http_client() {
    let mut host = Host::start("bootstrap", CUSTOM_RUNTIME);
    host.load(FunctionSpec {
        runtime: Runtime::Provided.into(),
        ..spec()
    })
    .unwrap();
    for request in 1..30 {
        let reply = host.invoke(&request.to_string());
        assert_eq!(reply.ok(), json!([request]));
        assert_eq!(reply.logs, format!("after request-{request}\n"));
    }
}
