//! Helpers of the integration tests.

#![allow(dead_code, reason = "each test program uses a part")]

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use fcfaas_protocol::{Runtime, RuntimeName};
use fcfaas_rootfs::{Assets, Root, default_cache_dir, find_program};

/// Ignores progress reports.
pub fn quiet(_: &str) {}

/// Reports that a test cannot run. It writes directly to stderr, which the harness does not
/// capture.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED: {}: {reason}\n", thread.name().unwrap_or("test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// An image from the usual cache.
pub fn root(runtime: impl Into<RuntimeName>) -> Root {
    Assets::new(default_cache_dir().unwrap())
        .root(runtime, &quiet)
        .unwrap()
}

/// A command whose root is the tree, or `None` where that is not allowed.
pub fn confined(tree: &Path) -> Option<Command> {
    confined_with(tree, &[])
}

/// Like [`confined`], with host folders mounted in the tree for that command alone.
pub fn confined_with(tree: &Path, mounts: &[(&Path, &str)]) -> Option<Command> {
    const NAMESPACES: [&str; 2] = ["--map-root-user", "--mount"];
    const ENTER: &str = r#"
        while [ "$1" != --root ]; do mount --bind "$1" "$2"; shift 2; done
        exec unshare "$@""#;
    if !works(Command::new("unshare").args(NAMESPACES).arg("true")) {
        skip("this user may not create user namespaces");
        return None;
    }
    let mut command = Command::new(find_program("unshare").unwrap());
    command
        .env_clear()
        .envs([("PATH", "/usr/bin"), ("LANG", "C.UTF-8")]);
    // With no /proc, the loader cannot tell where a program from conda-forge is.
    command.env("LD_ORIGIN_PATH", "/var/lang/bin");
    command.args(NAMESPACES).args(["sh", "-ec", ENTER, "sh"]);
    for (folder, place) in mounts {
        command.arg(folder).arg(tree.join(place));
    }
    command.arg("--root").arg(tree);
    Some(command)
}

/// Whether the command can be run, and succeeds.
pub fn works(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

/// The output of a command that must succeed.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}

/// The versions of a runtime to test, with their images: Debian 12's and `current`,
/// or all under `FCFAAS_THOROUGH`.
pub fn versions(runtime: Runtime, current: &str) -> Vec<(RuntimeName, Root)> {
    let assets = Assets::new(default_cache_dir().unwrap());
    let is_thorough = std::env::var_os("FCFAAS_THOROUGH").is_some();
    let oldest = RuntimeName::from(runtime)
        .candidates()
        .pop()
        .unwrap()
        .lambda_name();
    let is_wanted = |name: &&RuntimeName| {
        let text = name.to_string();
        let is_chosen = is_thorough || [oldest, current].contains(&text.as_str());
        name.runtime() == runtime && text == name.lambda_name() && is_chosen
    };
    let is_known = RuntimeName::ALL
        .iter()
        .filter(is_wanted)
        .any(|it| it.lambda_name() == current);
    assert!(is_known, "{current} is not a version of this runtime");
    let is_supplied = |name: &&RuntimeName| {
        let supply = assets.check_supply(**name);
        supply.inspect_err(|error| skip(&error.to_string())).is_ok()
    };
    let names = RuntimeName::ALL
        .iter()
        .filter(is_wanted)
        .filter(is_supplied);
    names.map(|name| (*name, root(*name))).collect()
}
