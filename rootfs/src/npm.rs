//! Finds an npm to run: the host's, or else Debian's, unpacked for the occasion.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::debian::{self, Release};
use crate::error::{Error, IoContext};
use crate::{files, loader, program};

const LIBNODE: &str = "libnode.so.108";
const MODULES: &str = "usr/share/nodejs";

/// A command for the host's npm, or else Debian's. Both read the user's `.npmrc`.
pub(crate) fn command(scratch: &Path) -> Result<Command, Error> {
    program::command("npm").or_else(|_| debians(scratch))
}

fn debians(scratch: &Path) -> Result<Command, Error> {
    let tree = scratch.join("tree");
    debian::merge_usr(&tree)?;
    for deb in debian::fetch_closure(scratch, Release::Bookworm, &["npm"])? {
        deb.unpack(&tree, |path| !path.starts_with("usr/share/doc"))?;
    }
    relocate(&tree.join(loader::LIBRARY_DIR).join(LIBNODE))?;
    let mut node = loader::command(&tree, "usr/bin/node");
    node.env("NODE_PATH", MODULES);
    node.arg(format!("{MODULES}/npm/bin/npm-cli.js"));
    Ok(node)
}

/// Debian's Node.js loads parts of itself from absolute paths, which the host lacks,
/// and has no setting for them. This makes them relative, at the same length.
fn relocate(library: &Path) -> Result<(), Error> {
    let (absolute, relative) = (format!("/{MODULES}/"), format!("{MODULES}//"));
    let mut bytes = fs::read(library).context("read", library)?;
    for start in 0..bytes.len() {
        if bytes[start..].starts_with(absolute.as_bytes()) {
            bytes[start..][..relative.len()].copy_from_slice(relative.as_bytes());
        }
    }
    files::write(library, &bytes, true)
}
