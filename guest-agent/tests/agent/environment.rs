//! The variables and headers that a runtime receives.

use fcfaas_protocol::FunctionSpec;
use serde_json::{Value, json};

use crate::host::{Host, spec};
use crate::lambda::{CUSTOM_RUNTIME, EVALUATOR, quoted};

crate::cases![
    a_managed_runtime_has_lambdas_variables,
    each_runtime_has_only_its_own_variables,
    headers_are_ascii_and_name_the_qualifier,
];

fn with_env(variables: &[(&str, &str)]) -> FunctionSpec {
    let env = variables.iter().map(|&(k, v)| (k.into(), v.into()));
    FunctionSpec {
        env: env.collect(),
        ..spec()
    }
}

fn a_managed_runtime_has_lambdas_variables() {
    let mut host = Host::start("app.py", EVALUATOR);
    host.load(FunctionSpec {
        version: "7".into(),
        ..with_env(&[("AWS_REGION", "mine"), ("TZ", "Asia/Tokyo")])
    })
    .unwrap();
    let env = host.invoke(&quoted("dict(os.environ)")).ok();
    for (name, value) in [
        ("AWS_REGION", "local"),
        ("TZ", "Asia/Tokyo"),
        ("LANG", "en_US.UTF-8"),
        ("AWS_LAMBDA_FUNCTION_VERSION", "7"),
        ("AWS_EXECUTION_ENV", "AWS_Lambda_python3.11"),
        ("AWS_XRAY_CONTEXT_MISSING", "LOG_ERROR"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ] {
        assert_eq!(env[name], value, "{name}");
    }
    for expression in [
        "{'/opt/bin', '/var/lang/bin'} <= set(os.get_exec_path())",
        "'/opt/lib' in os.environ['LD_LIBRARY_PATH'].split(':')",
        "sys.stdout.encoding == sys.getfilesystemencoding() == 'utf-8'",
        r"bool(__import__('re').fullmatch(r'20\d\d/\d\d/\d\d/\[7][0-9a-f]{32}', context.log_stream_name))",
    ] {
        assert_eq!(host.invoke(&quoted(expression)).ok(), true, "{expression}");
    }
}

/// A wrapper stands in for Node.js, which this root image lacks.
fn each_runtime_has_only_its_own_variables() {
    let node_path = "/opt/nodejs/node22/node_modules:/opt/nodejs/node_modules:\
        /var/runtime/node_modules:/var/runtime:/var/task";
    let node = json!(["AWS_Lambda_nodejs22.x", node_path, "0"]);
    for (runtime, expected) in [
        ("nodejs22.x", node),
        ("provided.al2023", json!([null, null, null])),
    ] {
        let dump = "__import__('json').dumps(dict(os.environ)).encode()";
        let source = CUSTOM_RUNTIME.replace("b'[', body, b']'", dump);
        let mut host = Host::start("bootstrap", &source);
        host.load(FunctionSpec {
            runtime: runtime.parse().unwrap(),
            ..with_env(&[("AWS_LAMBDA_EXEC_WRAPPER", "/var/task/bootstrap")])
        })
        .unwrap();
        let env = host.invoke("0").ok();
        let names = ["AWS_EXECUTION_ENV", "NODE_PATH", "UV_USE_IO_URING"];
        assert_eq!(Value::from(names.map(|name| env[name].clone())), expected);
    }
}

fn headers_are_ascii_and_name_the_qualifier() {
    let mut host = Host::python(EVALUATOR, false);
    let custom = json!({"key": "é 日本 🦀 \u{7f}\u{85}\u{2028}\r\n"});
    host.template.client_context = Some(format!("{{\"custom\":\r\n\t{custom}}}"));
    host.template.tenant_id = Some("é\r\nInjected: 1".into());
    host.template.qualifier = Some("live".into());
    let fields = "[context.client_context.custom, context.tenant_id, context.invoked_function_arn]";
    assert_eq!(
        host.invoke(&quoted(fields)).ok(),
        json!([custom, r"\u00e9  Injected: 1", spec().arn + ":live"])
    );
}
