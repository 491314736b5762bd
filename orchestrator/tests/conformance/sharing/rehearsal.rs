//! Libraries are rehearsed before the checkpoint, and nobody can tell but by the time.

use std::io::{Read, Write};
use std::net::TcpListener;

use fcfaas_protocol::Runtime;
use serde_json::json;

use super::effects::{FLAGS, serve_secrets};
use crate::daemon::{Daemon, build_assets, newer_runtimes, stderr};
use crate::network::world::inside;

/// It says which files its call had to open.
const PYTHON: &str = "import boto3, sys\nopened = []\n\
    def handler(event, context):\n    \
    sys.addaudithook(lambda name, it: name == 'open' and opened.append(str(it[0])))\n    \
    boto3.client('secretsmanager').get_secret_value(SecretId='a')\n    \
    return [it for it in opened if it.endswith(('.pyc', '.gz'))]";
/// Node.js code that lists the modules of the SDK and of Node.js that a request loads.
const NODE: &str = "const loaded = () => [...process.moduleLoadList, ...Object.keys(require.cache)];\n\
    exports.handler = async () => {\n\
    const before = new Set(loaded()), sdk = require('@aws-sdk/client-secrets-manager');\n\
    await new sdk.SecretsManagerClient().send(new sdk.GetSecretValueCommand({ SecretId: 'a' }));\n\
    return loaded().filter((it) => !before.has(it)); };";

pub fn a_first_call_finds_its_libraries_ready_and_no_server_sees_why(daemon: &mut Daemon) {
    build_assets();
    let at_a_stop = PYTHON.replace("opened = []", "opened = []\n__import__('os').urandom(1)");
    // As Powertools does.
    let hooked = format!("import botocore\nbotocore.register_initializer(lambda _: 1)\n{PYTHON}");
    // So many calls make hundreds of connections.
    let busy = format!(
        "{NODE}\n// require('@aws-sdk/client-sqs') SendMessageCommand DeleteMessageCommand \
         GetQueueUrlCommand PurgeQueueCommand ListQueuesCommand ListSecretsCommand \
         CreateSecretCommand DeleteSecretCommand DescribeSecretCommand"
    );
    let mut cases = vec![
        ("python3".to_owned(), PYTHON, "whole"),
        ("python3".to_owned(), &at_a_stop, "part"),
        ("nodejs18.x".to_owned(), NODE, "whole"),
    ];
    if !daemon.backend.is_vm() {
        cases.push(("python3".to_owned(), &hooked, "whole"));
        cases.push(("nodejs18.x".to_owned(), &busy, "whole"));
        cases.extend(newer_runtimes().iter().map(|it| match it.runtime() {
            Runtime::Python3 => (it.to_string(), PYTHON, "whole"),
            _ => (it.to_string(), NODE, "whole"),
        }));
    }
    inside(daemon, "", |daemon, _| {
        let served = serve_secrets();
        for (count, (runtime, source, shared)) in (1..).zip(cases) {
            let file = if source.starts_with(NODE) {
                "index.js"
            } else {
                "app.py"
            };
            let flags = [&FLAGS[..], &["--runtime", &runtime]].concat();
            daemon.deploy_source("ready", file, source, &flags);
            assert_eq!(daemon.init_of("ready")["shared"], shared, "{runtime}");
            let reply = daemon.invoke("ready", &json!({}));
            assert_eq!(reply.result(), &json!([]), "{runtime}: {source}");
            assert_eq!(*served.lock().unwrap(), count);
        }
        daemon.ok(&["delete", "ready"]);
    });
}

pub fn a_handler_may_still_bring_its_own_files_and_modules(daemon: &mut Daemon) {
    let node = "const { STSClient } = require('@aws-sdk/client-sts');\n\
        exports.handler = async () => {\n\
        require('fs').writeFileSync('/tmp/config', '[default]\\nmax_attempts = 9');\n\
        return new STSClient().config.maxAttempts(); };";
    daemon.deploy_source(
        "own",
        "index.js",
        node,
        &["--env=AWS_CONFIG_FILE=/tmp/config"],
    );
    assert_eq!(daemon.invoke("own", &json!({})).result(), 9);

    let python = b"import boto3, os, sys\nsession = boto3.Session()\n\
        def handler(event, context):\n    \
        if event:\n        import requests\n        session.client('sts')\n    \
        os.makedirs('/tmp/mine/1'); open('/tmp/mine/1/service-2.json', 'w')\n    \
        session._loader.search_paths.append('/tmp')\n    \
        return ['mine' in session.get_available_services(), 'requests' in sys.modules]";
    daemon.deploy_files("own", &[("app.py", python), ("requests.py", b"")], &[]);
    assert_eq!(
        daemon.invoke("own", &json!({})).result(),
        &json!([true, false])
    );
    daemon.ok(&["delete", "own"]);
}

/// Each adds to `seen` when it sees a call.
const PYTHON_TRACERS: [&str; 6] = [
    "import sys; sys.addaudithook(lambda name, _: name == 'socket.connect' and note())",
    "import botocore.client as it; wrap(it.BaseClient, '_make_api_call')",
    "import http.client as it; wrap(it.HTTPConnection, 'putrequest')",
    "import botocore.handlers as it; it.BUILTIN_HANDLERS.append(('before-call', note))",
    "import logging as it; it.root.setLevel(1); it.getLogger('botocore.endpoint').addFilter(note)",
    "import botocore.handlers as it; it.BUILTIN_HANDLERS.append(('before-call', note))\n\
     __import__('os').urandom(1)",
];
const NODE_TRACERS: [&str; 5] = [
    "wrap(require('http').ClientRequest.prototype, 'end');",
    "wrap(require('http'), 'request'); wrap(require('http').Agent.prototype, 'addRequest');",
    "require('diagnostics_channel').subscribe('http.client.request.start', () => seen++);",
    "wrap(require('@aws-sdk/client-secrets-manager').SecretsManagerClient.prototype, 'send');",
    "const { prototype } = require('module'), load = prototype.require;\n\
     prototype.require = function (name) {\n\
     const found = load.call(this, name);\n\
     if (name !== 'node:crypto' && name !== 'crypto') return found;\n\
     return { ...found, createHmac: (...it) => (seen++, found.createHmac(...it)) }; };",
];

pub fn no_tracer_sees_a_rehearsal_and_each_sees_the_request(daemon: &mut Daemon) {
    build_assets();
    let python = PYTHON_TRACERS.map(|tracer| {
        let source = format!(
            "import boto3\nseen = []\nnote = lambda *_, **__: seen.append(1)\n\
             def wrap(owner, name):\n    real = getattr(owner, name)\n    \
             setattr(owner, name, lambda *it, **kw: note() or real(*it, **kw))\n\
             {tracer}\n\
             def handler(event, context):\n    before = len(seen)\n    \
             boto3.client('secretsmanager').get_secret_value(SecretId='a')\n    \
             return [before, len(seen) > 0]"
        );
        ("app.py", source)
    });
    let node = NODE_TRACERS.map(|tracer| {
        let source = format!(
            "let seen = 0;\n\
             const wrap = (owner, name, real = owner[name]) =>\n\
             owner[name] = function (...it) {{ seen++; return real.apply(this, it); }};\n\
             {tracer}\nconst sdk = require('@aws-sdk/client-secrets-manager');\n\
             exports.handler = async () => {{ const before = seen;\n\
             await new sdk.SecretsManagerClient().send(new sdk.GetSecretValueCommand({{}}));\n\
             return [before, seen > 0]; }};"
        );
        ("index.js", source)
    });
    inside(daemon, "", |daemon, _| {
        serve_secrets();
        for (file, source) in python.iter().chain(&node) {
            let printed = stderr(&daemon.deploy_source("traced", file, source, &FLAGS));
            let hinders = ["audithook", "Client.prototype", "prototype.require"];
            let is_hindered = hinders.iter().any(|it| source.contains(it));
            assert_eq!(printed.contains("not rehearsed"), is_hindered, "{source}");
            let reply = daemon.invoke("traced", &json!({}));
            assert_eq!(reply.result(), &json!([0, true]), "{source}");
        }
        daemon.ok(&["delete", "traced"]);
    });
}

pub fn a_rehearsal_takes_none_of_the_functions_memory(daemon: &mut Daemon) {
    // With boto3 loaded, it would have room for 90 MiB.
    let source = "import sys\ndef handler(event, context):\n    if event:\n        \
        import boto3\n        return boto3.client('s3').list_buckets()\n    \
        return ['boto3' in sys.modules, len(b'x' * (108 << 20)) >> 20]";
    daemon.deploy_source("roomy", "app.py", source, &[]);
    let reply = daemon.invoke("roomy", &json!({}));
    assert_eq!(reply.result(), &json!([true, 108]));
    daemon.ok(&["delete", "roomy"]);
}

pub fn the_launchers_practice_leaves_nothing_but_hot_code(daemon: &mut Daemon) {
    let app = "import os, sys\nloop = sys.modules['awslambdaric.bootstrap'].serve.__code__\n\
        found = [loop._co_code_adaptive != loop.co_code, os.getenv('_X_AMZN_TRACE_ID')]\n\
        def handler(event, context):\n    return [*found, getattr(sys, 'seen', None)]";
    let agent = "import sys\nfrom awslambdaric.lambda_context import LambdaContext\n\
        make, sys.seen = LambdaContext.__init__, 0\n\
        def count(it, *args):\n    sys.seen += 1\n    make(it, *args)\n    \
        it.account = it.invoked_function_arn.split(':')[4]\n\
        LambdaContext.__init__ = count";
    let files = [("app.py", app), ("sitecustomize.py", agent)].map(|(a, b)| (a, b.as_bytes()));
    let with_agent = ["--env", "PYTHONPATH=/var/task:/var/runtime/python3"];
    for (files, flags, expected) in [
        (&files[..1], &[][..], json!([true, null, null])),
        (&files, &with_agent, json!([false, null, 1])),
    ] {
        daemon.deploy_files("practised", files, flags);
        assert_eq!(daemon.invoke("practised", &json!({})).result(), &expected);
    }
    daemon.ok(&["delete", "practised"]);
}

pub fn a_rehearsal_that_goes_wrong_is_left_out(daemon: &mut Daemon) {
    let app = b"import sys\ndef handler(event, context):\n    if event:\n        \
        import requests\n    return 'requests' in sys.modules";
    for (library, why) in [
        ("import os; key = os.urandom(9)", "drew random bytes"),
        ("import os; os._exit(3)", "exit status 3"),
        ("table = b'x' * (60 << 20)", "it took 60 MiB"),
    ] {
        let files = [
            ("app.py", &app[..]),
            ("requests.py", library.as_bytes()),
            ("requests-1.dist-info", b""),
        ];
        let printed = stderr(&daemon.deploy_files("spoilt", &files, &[]));
        assert!(
            printed.contains("not rehearsed") && printed.contains(why),
            "{printed}"
        );
        assert_eq!(daemon.init_of("spoilt")["shared"], "whole");
        assert_eq!(daemon.invoke("spoilt", &json!({})).result(), false);
    }
    daemon.ok(&["delete", "spoilt"]);
}

pub fn a_connection_of_inits_waits_for_the_rehearsal(daemon: &mut Daemon) {
    build_assets();
    let connect = "const socket = require('net').connect(8001, 'host.fcfaas.internal');\n\
        const limit = setTimeout(() => socket.destroy(new Error('late')), 9000);\n\
        socket.on('connect', () => clearTimeout(limit)).end('hello');\nconst greeting = require('events').once(socket, 'data');\n";
    let report = "return [`${await greeting}`, drawn, loaded().filter((it) => !before.has(it))];";
    let body = NODE.replace("return loaded().filter((it) => !before.has(it));", report);
    inside(daemon, "", |daemon, _| {
        serve_secrets();
        let listener = TcpListener::bind("127.0.0.1:8001").unwrap();
        std::thread::spawn(move || {
            let mut kept = Vec::new();
            for (number, mut client) in listener.incoming().flatten().enumerate() {
                let mut said = String::new();
                if client.read_to_string(&mut said).is_ok() && said == "hello" {
                    let _gone = write!(client, "{number}");
                }
                kept.push(client);
            }
        });
        // A draw that follows must stop init at once, and so without a rehearsal.
        for (draw, is_rehearsed) in [("0", true), ("Math.random()", false)] {
            let source = format!("{connect}const drawn = {draw};\n{body}");
            let flags = [&FLAGS[1..], &["--network=host:8000,host:8001"]].concat();
            daemon.deploy_source("held", "index.js", &source, &flags);
            assert_eq!(daemon.init_of("held")["shared"], "part");
            let [one, other] = [(); 2].map(|()| daemon.invoke("held", &json!({})).result().clone());
            assert_ne!(one[0], other[0], "each has a connection of its own");
            assert_eq!(one[1] == other[1], is_rehearsed, "{one}");
            assert_eq!(one[2] == json!([]), is_rehearsed, "{one}");
        }
        daemon.ok(&["delete", "held"]);
    });
}

pub fn a_loaded_librarys_late_imports_come_ahead(daemon: &mut Daemon) {
    let source = "import datetime, socket, sys\ndef handler(event, context):\n    \
        before = set(sys.modules)\n    socket.getaddrinfo('localhost', 80)\n    \
        datetime.datetime.strptime('2024', '%Y')\n    return list(set(sys.modules) - before)";
    daemon.deploy_source("late", "app.py", source, &[]);
    assert_eq!(daemon.invoke("late", &json!({})).result(), &json!([]));
    daemon.ok(&["delete", "late"]);
}

pub fn code_is_compiled_ahead_only_where_there_is_room(daemon: &mut Daemon) {
    let unused = |number| {
        format!(
            "function f{number}(a) {{ return [{}]; }}\n",
            "a.b + 1, ".repeat(99)
        )
    };
    // The function can hold 64 MiB either way.
    let handler = "exports.handler = async () => Buffer.alloc(64 << 20, 1).length >> 20;";
    for (functions, is_left_out) in [(2_000, false), (12_000, true)] {
        let source = String::from_iter((0..functions).map(unused)) + handler;
        let printed = stderr(&daemon.deploy_source("bundle", "index.js", &source, &[]));
        assert_eq!(printed.contains("not rehearsed"), is_left_out, "{printed}");
        assert_eq!(daemon.invoke("bundle", &json!({})).result(), 64);
    }
    daemon.ok(&["delete", "bundle"]);
}
