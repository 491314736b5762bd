//! Tests of a function's environment, on each backend.

use std::fs;

use fcfaas_protocol::Runtime;
use reqwest::Method;
use serde_json::{Value, json};

use super::code;
use crate::daemon::{Daemon, Reply, newer_runtimes};
use crate::packages;

pub fn a_published_version_has_its_layers_and_lambdas_environment(daemon: &mut Daemon) {
    let layer = json!({"Content": code(&[("python/shared.py", "value = 42")])});
    let layer = daemon.call(Method::POST, "2018-10-31/layers/shared/versions", &layer);
    let probe = fs::read_to_string(packages::function("probe.py")).unwrap();
    // As Windows zips a folder.
    let package = code(&[("my app\\src\\привет.py", &probe), ("__MACOSX/._x", "")]);
    let fields = json!({
        "Code": package, "Handler": "src/привет.handler", "Publish": true,
        "Layers": [layer.body["LayerVersionArn"]],
    });
    assert_eq!(daemon.create("whole", "", fields).status, 201);
    let code = "import shared, shutil, resource, importlib.util; e = os.environ; result = [shared.__file__, \
        os.getcwd(), e['AWS_LAMBDA_FUNCTION_VERSION'], e['AWS_EXECUTION_ENV'], e['_X_AMZN_TRACE_ID'][:7], \
        shutil.disk_usage('/tmp').total >> 20, 0 < resource.getrlimit(resource.RLIMIT_NPROC)[1] <= 1024, \
        importlib.util.find_spec('boto3').name, str(event['z']), list(event)]";
    let event = format!(
        r#"{{"z": 123456789012345678901234567890, "code": {}, "a": 1}}"#,
        Value::from(code)
    );
    let expected = json!([
        "/opt/python/shared.py",
        "/var/task",
        "1",
        "AWS_Lambda_python3.11",
        "Root=1-",
        512,
        true,
        "boto3",
        "123456789012345678901234567890",
        ["z", "code", "a"],
    ]);
    assert_eq!(
        Reply::of(daemon.request("whole:1").body(event)).result(),
        &expected
    );
    daemon.ok(&["delete", "whole"]);
}

pub fn a_container_image_runs_and_is_rewound(daemon: &mut Daemon) {
    daemon.deploy("image", &packages::image(), &[]);
    assert_eq!(daemon.settled("image")["PackageType"], "Image");
    let [first, second] = [(); 2].map(|()| daemon.invoke("image", &json!({})));
    assert_eq!(
        (first.result(), first.instance()),
        (second.result(), second.instance())
    );
    daemon.ok(&["delete", "image"]);
}

pub fn newer_runtimes_are_what_they_say_and_are_rewound(daemon: &mut Daemon) {
    for runtime in newer_runtimes() {
        let run = |code: &str| daemon.invoke("newer", &json!({"code": code}));
        let named = format!("--runtime={runtime}");
        let code = if runtime.runtime() == Runtime::Python3 {
            // A larger /tmp needs another base, as this runtime does anyway.
            daemon.deploy(
                "newer",
                &packages::function("probe.py"),
                &[&named, "--tmp=600"],
            );
            let fill =
                "os.posix_fallocate(os.open('/tmp/f', os.O_CREAT | os.O_WRONLY), 0, 150 << 20)";
            run(fill).result();
            "import sys; result = ['%d.%d' % sys.version_info[:2], counter, random.random()]"
        } else {
            daemon.deploy("newer", &packages::function("probe.js"), &[&named]);
            "require.resolve('@aws-sdk/client-s3'); \
             callback(null, [process.versions.node.split('.')[0], counter, crypto.randomBytes(9)])"
        };
        let [first, second] = [(); 2].map(|()| run(code).result().as_array().unwrap().clone());
        assert_eq!(second[..2], [json!(runtime.version()), json!(1)]);
        assert_ne!(first[2], second[2]);
        assert_eq!(
            daemon.function("newer").unwrap()["taints"],
            json!({}),
            "{runtime}"
        );
        daemon.ok(&["delete", "newer"]);
    }
}
