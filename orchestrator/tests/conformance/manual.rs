//! The commands in the README and the docs.
//!
//! Each page's `sh` blocks run in order, beside a daemon of its own. A block that cannot says why,
//! in a comment above it. Its `fcfaas` commands, and those in the text, are still parsed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::daemon::{Daemon, fcfaas, succeeds};

const NOT_RUN: &str = "<!-- not run: ";

/// What every page may assume. The namespace gives it the usual port, and no way out.
const PRELUDE: &str = r#"
ip link set lo up
sudo() { "$@"; }
fcfaas serve 2>serve.log &
trap 'kill $!; wait' EXIT
timeout 180 sh -c 'until curl -s 127.0.0.1:9001/healthz; do sleep 0.1; done'
"#;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(checkout().join("docs")).unwrap().flatten();
    let others = ["README.md", "CONTRIBUTING.md"].map(|it| checkout().join(it));
    let paths = docs
        .map(|it| it.path())
        .chain(others)
        .filter(|it| it.is_file());
    paths
        .map(|it| (it.clone(), fs::read_to_string(it).unwrap()))
        .collect()
}

/// Each `sh` block, and whether it is to run.
fn blocks(page: &str) -> Vec<(&str, bool)> {
    let block = |(at, fence): (usize, &str)| {
        let is_excused = page[..at].lines().last().unwrap().starts_with(NOT_RUN);
        (
            page[at + fence.len()..].split("```").next().unwrap(),
            !is_excused,
        )
    };
    page.match_indices("```sh\n").map(block).collect()
}

/// With the program under test first on PATH, and no credentials of the caller's.
fn shell(script: &str, folder: &Path, daemon: &Daemon, before: &[&str]) -> Command {
    let programs = Path::new(fcfaas().get_program())
        .parent()
        .unwrap()
        .to_owned();
    let words = [before, &["bash", "-euo", "pipefail", "-c", script]].concat();
    let mut shell = Command::new(words[0]);
    shell.args(&words[1..]).current_dir(folder).envs([
        (
            "PATH",
            format!(
                "{}:{}:/usr/sbin",
                programs.display(),
                std::env::var("PATH").unwrap()
            ),
        ),
        ("FCFAAS_BACKEND", daemon.backend.name()),
        (
            "FCFAAS_STATE_DIR",
            folder.join("state").display().to_string(),
        ),
    ]);
    shell.envs([
        ("FCFAAS_CONFIG", "/dev/null"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_DEFAULT_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("no_proxy", "*"),
    ]);
    shell.env_remove("FCFAAS_ENDPOINT");
    shell
}

pub fn the_manuals_commands_run(daemon: &mut Daemon) {
    if !crate::host::is_root() {
        return eprintln!("SKIPPED: the manual's commands need root, for a network namespace");
    }
    crate::daemon::build_assets();
    let mut excused = 0;
    for (_, page) in pages() {
        let (run, others): (Vec<_>, Vec<_>) = blocks(&page).into_iter().partition(|it| it.1);
        excused += others.len();
        if !run.is_empty() {
            let folder = TempDir::new().unwrap();
            symlink(checkout().join("examples"), folder.path().join("examples")).unwrap();
            let script = PRELUDE.to_owned() + &String::from_iter(run.iter().map(|it| it.0));
            succeeds(&mut shell(
                &script,
                folder.path(),
                daemon,
                &["unshare", "--net"],
            ));
        }
    }
    eprintln!("SKIPPED: {excused} of the manual's blocks are only parsed; each says why");
}

pub fn the_manuals_other_commands_parse(daemon: &mut Daemon) {
    let mut parsed = 0;
    for (_, page) in pages() {
        let in_blocks = String::from_iter(blocks(&page).iter().map(|it| it.0)).replace("\\\n", " ");
        let in_text = page
            .split("```")
            .step_by(2)
            .flat_map(|it| it.split('`').skip(1).step_by(2));
        for line in in_blocks.lines().chain(in_text) {
            let line = line.split(" #").next().unwrap();
            let starts = ["fcfaas ", "sudo fcfaas ", "target/release/fcfaas "];
            let bare = line.trim_start_matches("tools/lab ");
            let Some(words) = starts.iter().find_map(|it| bare.strip_prefix(it)) else {
                continue;
            };
            // What comes before `--help` is parsed, and nothing is run.
            let words = words
                .split(" -- ")
                .next()
                .unwrap()
                .replace(['\n', '…'], " ")
                .replace("COMMAND", "");
            succeeds(&mut shell(
                &format!("fcfaas {words} --help"),
                daemon.dir.path(),
                daemon,
                &[],
            ));
            parsed += 1;
        }
    }
    assert!(parsed > 50, "{parsed}");
}
