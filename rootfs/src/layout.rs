//! The files and folders that every root image has, whether stock or an operator's own.

use std::fs;
use std::path::Path;

use fcfaas_protocol::FUNCTION_UID;
use fcfaas_protocol::network::RESOLV_CONF;

use crate::error::{Error, IoContext};
use crate::{erofs, files};

/// The time of every file in an image: the day that Debian 12 was released.
const FILE_TIME: u64 = 1_686_355_200;

pub(crate) const IMAGE: &str = "root.erofs";
pub(crate) const TREE: &str = "tree";

pub(crate) const MOUNT_POINTS: &[&str] = &[
    "dev",
    "opt",
    "proc",
    "sys",
    "tmp",
    "var/runtime",
    "var/task",
];

/// The files in `etc` that a sandbox relies on, each with its text.
pub(crate) fn settings() -> [(&'static str, String); 5] {
    let id = FUNCTION_UID;
    let passwd = format!(
        "root:x:0:0:root:/root:/usr/bin/false\n\
         function:x:{id}:{id}:function:/tmp:/usr/bin/sh\n\
         nobody:x:65534:65534:nobody:/nonexistent:/usr/bin/false\n"
    );
    let group = format!("root:x:0:\nfunction:x:{id}:\nnogroup:x:65534:\n");
    let nsswitch = "passwd: files\ngroup: files\nhosts: files dns\n\
                    protocols: files\nservices: files\n";
    [
        ("etc/passwd", passwd),
        ("etc/group", group),
        ("etc/hosts", "127.0.0.1 localhost\n::1 localhost\n".into()),
        ("etc/nsswitch.conf", nsswitch.into()),
        ("etc/resolv.conf", RESOLV_CONF.into()),
    ]
}

pub(crate) fn write_settings(tree: &Path) -> Result<(), Error> {
    for (path, text) in settings() {
        files::write(&tree.join(path), text.as_bytes(), false)?;
    }
    Ok(())
}

pub(crate) fn make_mount_points(tree: &Path) -> Result<(), Error> {
    for dir in MOUNT_POINTS.iter().map(|name| tree.join(name)) {
        // A link there could lead out of the tree.
        let _ = fs::remove_file(&dir);
        files::create_dirs(&dir).context("create", &dir)?;
    }
    Ok(())
}

/// Makes the [`IMAGE`] in `out` from the [`TREE`] there, and makes both durable.
pub(crate) fn write_image(out: &Path) -> Result<(), Error> {
    let tree = out.join(TREE);
    erofs::reproducible_image(&tree, &out.join(IMAGE), FILE_TIME)?;
    files::sync_all_of(&tree)
}
