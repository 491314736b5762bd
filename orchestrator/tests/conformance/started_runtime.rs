//! Tests of functions that begin in clones of one started runtime.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::daemon::{Daemon, PATIENT, succeeds};

/// Returns what a function can see of its process, and last the values that a start draws.
const OBSERVER: &str = r#"
import ctypes, os, sys
def handler(event, context):
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_char_p
    first = dict(it.split("=", 1) for it in open("/proc/self/environ").read().split("\0")[:-1])
    mounts = [it.split()[4:6] for it in open("/proc/self/mountinfo")]
    names = ["GREETING", "AWS_LAMBDA_FUNCTION_NAME"]
    return {
        "own": [
            [os.environ[name], libc.getenv(name.encode()).decode(), first[name]] for name in names
        ] + [[context.function_name] * 3],
        "same": [
            sorted(os.environ.keys() - {"PYTHONX"}), sys.path, sys.argv, sorted(os.listdir()),
            sorted(mounts), sorted(os.listdir("/proc/self/fd")), context.memory_limit_in_mb,
        ],
        "drawn": [hash("text"), id(os)],
        "fresh": os.urandom(8).hex(),
    }
"#;

fn observe(daemon: &Daemon, name: &str, folder: &Path, flags: &[&str]) -> Value {
    let greeting = format!("--env=GREETING=é={name}");
    daemon.deploy(
        name,
        folder.to_str().unwrap(),
        &[&[&*greeting], flags].concat(),
    );
    let seen = daemon.invoke(name, &json!({})).result().clone();
    let own = [format!("é={name}"), name.into(), name.into()].map(|it| vec![it; 3]);
    assert_eq!(seen["own"], json!(own));
    seen
}

pub fn only_a_tenants_own_functions_share_a_start_and_none_can_tell(daemon: &mut Daemon) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("app.py"), OBSERVER).unwrap();
    let first = observe(daemon, "first", folder, &["--tenant=a"]);
    let second = observe(daemon, "second", folder, &["--tenant=a", "--timeout=170"]);
    assert_eq!(first["drawn"], second["drawn"]);
    assert_ne!(first["fresh"], second["fresh"]);
    let stranger = observe(daemon, "stranger", folder, &["--tenant=b"]);
    assert_ne!(first["drawn"][0], stranger["drawn"][0]);
    assert_ne!(first["drawn"][1], stranger["drawn"][1]);

    // Python might read such a variable as it starts.
    let alone = observe(daemon, "alone", folder, &["--tenant=a", "--env=PYTHONX=1"]);
    assert_ne!(first["drawn"], alone["drawn"]);
    assert_eq!(first["same"], alone["same"]);
    let diff = |name| daemon.function(name).unwrap()["snapshot_bytes"].as_u64();
    assert!(diff("first") < diff("alone"));

    // Each stored function has the runtime with it, and they share it again once they are read.
    daemon.ok(&["delete", "first"]);
    daemon.restore_settings();
    let woken = daemon.invoke("second", &json!({}));
    assert_eq!(
        (woken.start(), &woken.result()["drawn"]),
        ("wake", &first["drawn"])
    );
    let later = observe(daemon, "later", folder, &["--tenant=a"]);
    assert_eq!(later["drawn"], first["drawn"]);
    for name in ["second", "stranger", "alone", "later"] {
        daemon.ok(&["delete", name]);
    }
}

pub fn a_functions_own_keys_win_over_its_roles(daemon: &mut Daemon) {
    const SOURCE: &str = "import os\ndef handler(*_):\n    \
        return [os.environ.get(it) for it in ('AWS_ACCESS_KEY_ID', 'AWS_SESSION_TOKEN')]\n";
    let file = daemon.dir.path().join("keys.json");
    let keys = json!({"AccessKeyId": "ROLE", "SecretAccessKey": "hush", "SessionToken": "token"});
    fs::write(&file, keys.to_string()).unwrap();
    daemon.relaunch(&format!(
        "{PATIENT}\n[[roles]]\nrole = 'app'\ncredentials_file = {file:?}"
    ));
    for (variable, expected) in [
        ("--env=OTHER=1", json!(["ROLE", "token"])),
        ("--env=AWS_ACCESS_KEY_ID=OWN", json!(["OWN", null])),
    ] {
        daemon.deploy_source("signer", "app.py", SOURCE, &["--role=app", variable]);
        assert_eq!(daemon.invoke("signer", &json!({})).result(), &expected);
    }
    daemon.ok(&["delete", "signer"]);
    daemon.restore_settings();
}

pub fn a_library_in_the_package_is_found_by_its_name(daemon: &mut Daemon) {
    const SOURCE: &str = "import ctypes\nown = ctypes.CDLL('libown.so')\n\
        def handler(event, context):\n    return own.answer()\n";
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::create_dir(path("lib")).unwrap();
    fs::write(path("app.py"), SOURCE).unwrap();
    fs::write(path("own.c"), "int answer(void) { return 42; }").unwrap();
    let mut compile = std::process::Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o"]);
    succeeds(compile.arg(path("lib/libown.so")).arg(path("own.c")));
    daemon.deploy("linked", folder.path().to_str().unwrap(), &[]);
    assert_eq!(daemon.invoke("linked", &json!({})).result(), 42);
    daemon.ok(&["delete", "linked"]);
}

pub fn a_file_that_init_read_is_stored_only_in_the_code_image(daemon: &mut Daemon) {
    const SOURCE: &str = "import mmap, os, zlib\n\
        table = mmap.mmap(os.open('table', os.O_RDONLY), 0, prot=mmap.PROT_READ)\n\
        expected = zlib.crc32(table)\n\
        def handler(event, context):\n    return zlib.crc32(table) == expected\n";
    let (folder, mut table) = (tempfile::tempdir().unwrap(), vec![0; 8 << 20]);
    fastrand::Rng::with_seed(1).fill(&mut table);
    fs::write(folder.path().join("app.py"), SOURCE).unwrap();
    fs::write(folder.path().join("table"), table).unwrap();
    daemon.deploy("reader", folder.path().to_str().unwrap(), &[]);
    daemon.ok(&["dedup", "reader"]);
    let function = daemon.function("reader").unwrap();
    let mib = |field: &str| function[field].as_u64().unwrap() >> 20;
    assert!(
        mib("snapshot_bytes") > 8 && mib("stored_bytes") < 2,
        "{function}"
    );
    let woken = daemon.invoke("reader", &json!({}));
    assert_eq!((woken.start(), woken.result()), ("wake", &json!(true)));
    daemon.ok(&["delete", "reader"]);
}
