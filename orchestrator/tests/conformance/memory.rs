//! Tests of the pages that functions share, and of damage to them.

use std::fs;

use serde_json::json;

use crate::daemon::Daemon;
use crate::host::{self, eventually};

pub fn a_tenants_functions_share_pages_and_outlive_each_other(daemon: &mut Daemon) {
    const TABLE_BYTES: u64 = 2 << 20;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.py");
    let source = format!(
        "import hashlib, zlib\ntable = hashlib.shake_128(b'').digest({TABLE_BYTES})\n\
         def handler(event, context):\n    return zlib.crc32(table)\n"
    );
    fs::write(&path, source).unwrap();
    let on_disk = || daemon.blob_bytes();
    let added_by = |name: &str, tenant: &str| {
        let before = on_disk();
        daemon.deploy(name, path.to_str().unwrap(), &["--tenant", tenant]);
        on_disk().saturating_sub(before)
    };
    assert!(added_by("first", "a") > TABLE_BYTES);
    assert!(added_by("second", "a") < TABLE_BYTES / 2);
    assert!(added_by("stranger", "b") > TABLE_BYTES);

    let answer = daemon.invoke("first", &json!({}));
    let with_all = on_disk();
    daemon.ok(&["delete", "first"]);
    daemon.ok(&["delete", "stranger"]);
    daemon.restore_settings();
    let survivor = daemon.invoke("second", &json!({}));
    assert_eq!(
        (survivor.start(), survivor.result()),
        ("wake", answer.result())
    );
    daemon.ok(&["delete", "second"]);
    eventually("both tables are freed", || {
        daemon.blob_bytes() < with_all - 2 * TABLE_BYTES
    });
}

pub fn damage_in_memory_costs_a_clone_or_a_rebuild(daemon: &mut Daemon) {
    // Random bytes are stored as they are, so the test can find them in the daemon.
    const SOURCE: &str = "import hashlib, os\n\
        table, cache = hashlib.shake_128(b'').digest(1 << 18), []\n\
        def handler(event, context):\n    \
            cache.append(os.urandom(1 << 18))\n    \
            return [len(cache), list(table[99999:][:24]), list(cache[0][99999:][:24])]\n";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.py");
    fs::write(&path, SOURCE).unwrap();
    let path = path.to_str().unwrap();
    daemon.ok(&["deploy", "frail", path, "--isolation=none", "--timeout=180"]);
    let mut reply = daemon.invoke("frail", &json!({}));
    let table = reply.result()[1].clone();
    for (part, start) in [(2, "clone"), (1, "boot")] {
        let bytes: Vec<u8> = serde_json::from_value(reply.result()[part].clone()).unwrap();
        let route = format!("dedup?snapshot={}", start == "boot");
        daemon.post(&format!("functions/frail/{route}"));
        assert!(host::corrupt(daemon.pid(), &bytes) > 0);
        reply = daemon.invoke("frail", &json!({}));
        let result = reply.result();
        assert_eq!(
            (reply.start(), &result[0], &result[1]),
            (start, &json!(1), &table)
        );
    }
    daemon.ok(&["delete", "frail"]);
}
