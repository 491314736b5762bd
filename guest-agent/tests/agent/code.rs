//! Packages, layers and container images: what is mounted, and what is run.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use fcfaas_protocol::{
    AwsClient, Checkpoint, Container, FunctionSpec, GuestMessage, HostMessage, Runtime, SharedInit,
    Status,
};
use serde_json::json;

use crate::host::{Host, ROOT, spec};
use crate::lambda::{CUSTOM_RUNTIME, EVALUATOR, quoted};

crate::cases![
    layers_are_read_only_at_opt,
    a_pth_file_adds_folders_and_runs_code,
    a_layers_bootstrap_runs_unless_the_package_has_one,
    a_wrapper_starts_a_managed_runtime,
    an_image_is_the_whole_root,
    an_image_with_awss_client_gets_our_launcher,
    no_mount_follows_an_images_link,
    an_image_that_cannot_start_says_why,
];

/// A runtime that needs only `bash`, and answers with what its event prints.
const SHELL_RUNTIME: &str = r#"#!/bin/bash
path=/2018-06-01/runtime/invocation
exec 3<>"/dev/tcp/${AWS_LAMBDA_RUNTIME_API/://}"
receive() {
    while IFS=$': \r' read -r name value <&3 && [ "$name" ]; do
        case $name in Content-Length) length=${value%$'\r'} ;; *Request-Id) id=${value%$'\r'} ;; esac
    done
    read -r -N "$length" body <&3
}
while printf 'GET %s/next HTTP/1.1\r\n\r\n' $path >&3 && receive; do
    said=$(eval "$body" 2>&1)
    printf 'POST %s/%s/response HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s' $path "$id" ${#said} "$said" >&3
    receive
done
"#;

fn layers_are_read_only_at_opt() {
    let mut host = Host::start("app.py", &format!("{EVALUATOR}\nimport shared"));
    host.add("opt/python/shared.py", "ANSWER = 42");
    host.load(spec()).unwrap();
    let expression = "[shared.ANSWER, os.statvfs('/opt').f_flag & os.ST_RDONLY]";
    assert_eq!(host.invoke(&quoted(expression)).ok(), json!([42, 1]));
}

fn a_pth_file_adds_folders_and_runs_code() {
    let mut host = Host::start("app.py", &format!("{EVALUATOR}\nimport shared"));
    let lines = "vendor\nimport os; os.environ['HOOKED'] = 'yes'\n";
    host.add("opt/python/more.pth", lines);
    host.add("opt/python/vendor/shared.py", "ANSWER = 42");
    host.load(spec()).unwrap();
    let expression = "[shared.ANSWER, os.environ['HOOKED']]";
    assert_eq!(host.invoke(&quoted(expression)).ok(), json!([42, "yes"]));
}

fn a_layers_bootstrap_runs_unless_the_package_has_one() {
    for (folders, chosen) in [
        (&["opt"][..], "/opt/bootstrap"),
        (&["opt", "task"], "/var/task/bootstrap"),
    ] {
        let mut host = Host::without_code();
        for folder in folders {
            let runtime = CUSTOM_RUNTIME.replace("b'[', body, b']'", "__file__.encode()");
            host.add(&format!("{folder}/bootstrap"), runtime);
        }
        let runtime = Runtime::Provided.into();
        host.load(FunctionSpec { runtime, ..spec() }).unwrap();
        assert_eq!(host.invoke("0").payload, chosen.as_bytes());
    }
}

fn a_wrapper_starts_a_managed_runtime() {
    let mut wrapped = spec();
    wrapped.checkpoint = true;
    let variable = "AWS_LAMBDA_EXEC_WRAPPER".to_owned();
    wrapped.env.insert(variable, "/opt/wrap".into());
    let mut host = Host::start("app.py", EVALUATOR);
    host.add("opt/wrap", "#!/bin/sh\nWRAPPED=$1 exec \"$@\"");
    let loaded = host.load(wrapped.clone()).unwrap();
    assert_eq!(loaded.checkpoint, Checkpoint::Taken);
    let program = host.invoke(&quoted("os.environ['WRAPPED'] == sys.executable"));
    assert_eq!(program.ok(), true);

    let error = Host::start("app.py", EVALUATOR).load(wrapped).unwrap_err();
    assert_eq!(error["errorType"], "Runtime.InvalidEntrypoint");
    assert!(error.to_string().contains("/opt/wrap"), "{error}");
}

/// A host whose image has `bash`, and the runtime as `/app/bin/serve`.
fn host_with_image() -> Host {
    let host = Host::without_code();
    let loader = "/lib64/ld-linux-x86-64.so.2";
    let listed = (Command::new("chroot").arg(&*ROOT))
        .args([loader, "--list", "/bin/bash"])
        .output()
        .unwrap();
    let listed = String::from_utf8(listed.stdout).unwrap();
    let libraries = listed.split_whitespace().filter(|it| it.starts_with('/'));
    for path in libraries.chain(["/bin/bash"]) {
        let mut cat = Command::new("chroot");
        let file = cat.arg(&*ROOT).args(["cat", path]).output().unwrap();
        host.add(&format!("root{path}"), file.stdout);
    }
    host.add("root/app/bin/serve", SHELL_RUNTIME);
    for folder in ["dev", "proc", "tmp"] {
        fs::create_dir(host.code.path().join("root").join(folder)).unwrap();
    }
    host
}

fn image(program: &str, working_dir: &str) -> FunctionSpec {
    let env = [
        ("PATH", "/app/bin"),
        ("GREETING", "the image's"),
        ("LAMBDA_TASK_ROOT", "/app"),
        ("AWS_REGION", "the image's"),
    ];
    FunctionSpec {
        runtime: Runtime::Provided.into(),
        container: Some(Container {
            arguments: vec![program.into(), "an argument".into()],
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            working_dir: working_dir.into(),
            aws_client: None,
        }),
        checkpoint: true,
        ..spec()
    }
}

fn an_image_is_the_whole_root() {
    let mut host = host_with_image();
    let loaded = host.load(image("serve", "/app")).unwrap();
    assert_eq!(loaded.checkpoint, Checkpoint::Taken);
    for (script, expected) in [
        (
            "echo $0 ${BASH_ARGV[0]} $PWD",
            "/app/bin/serve an argument /app",
        ),
        ("echo /*", "/app /bin /dev /lib /lib64 /proc /tmp"),
        (
            "echo $GREETING $LAMBDA_TASK_ROOT $AWS_REGION $AWS_EXECUTION_ENV $UV_USE_IO_URING",
            "hello /app local AWS_Lambda_Image 0",
        ),
        ("echo $UID $(ulimit -u)", "993 1024"),
        ("echo $(</proc/self/status)", "Seccomp: 2"),
        (": >/app/file", "Read-only file system"),
        (": >/tmp/file 2>/dev/null; echo /tmp/*", "/tmp/file"),
        ("echo /tmp/*", "/tmp/*"),
    ] {
        let said = String::from_utf8(host.invoke(script).payload).unwrap();
        assert!(said.contains(expected), "{script}: {said}");
    }
}

fn an_image_with_awss_client_gets_our_launcher() {
    let mut host = Host::without_code();
    let copied = (Command::new("cp").arg("-a").arg(&*ROOT))
        .arg(host.code.path().join("root"))
        .status();
    assert!(copied.unwrap().success());
    let source = "import os\nlabel = os.urandom(9).hex()\ndef main(*_): return label";
    host.add("root/app/mine.py", source);
    let mut spec = image("/usr/bin/false", "/app");
    spec.container.as_mut().unwrap().aws_client = Some(AwsClient {
        runtime: Runtime::Python3,
        interpreter: "/usr/bin/python3".into(),
        handler: "mine.main".into(),
        task_root: "/app".into(),
    });
    let shared = host.load(spec).unwrap().sharing.unwrap().shared;
    assert_eq!(shared, SharedInit::Until("/app/mine.py:2".into()));
    assert_ne!(host.invoke("0").ok(), host.invoke("0").ok());
}

fn no_mount_follows_an_images_link() {
    for folder in ["root", "root/dev", "root/proc", "root/tmp"] {
        let mut host = host_with_image();
        let [path, moved] = [folder, "moved"].map(|name| host.code.path().join(name));
        fs::rename(&path, &moved).unwrap();
        symlink(moved, path).unwrap();
        host.hello();
        host.send(&HostMessage::Load(Box::new(image("serve", "/"))), &[]);
        host.expect(GuestMessage::Status(Status::Initialising));
        let (answer, _) = host.receive();
        assert!(
            matches!(&answer, GuestMessage::Fault(why) if why.contains("no real folder")),
            "{answer:?}"
        );
    }
}

fn an_image_that_cannot_start_says_why() {
    for (program, working_dir, error_type) in [
        // The root image has it, and so has the agent's machine.
        ("sh", "/", "Runtime.InvalidEntrypoint"),
        ("nul\0", "/", "Runtime.InvalidEntrypoint"),
        ("serve", "/missing", "Runtime.InvalidWorkingDir"),
        ("serve", "/proc/1/root", "Runtime.InvalidWorkingDir"),
        ("serve", "/proc/self/root", "Runtime.InvalidWorkingDir"),
    ] {
        let error = host_with_image().load(image(program, working_dir));
        assert_eq!(error.unwrap_err()["errorType"], error_type);
    }
}
