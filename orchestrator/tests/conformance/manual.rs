//! The commands in the README and the docs.
//!
//! Each page's `sh` blocks run in order, beside a daemon of its own. A block that cannot says why,
//! in a comment above it. A unit test still parses its `fcfaas` commands.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::daemon::{Daemon, fcfaas, succeeds};
use crate::pages::{checkout, pages};

const NOT_RUN: &str = "<!-- not run: ";

/// The set-up for each page. The namespaces give it the usual port, no way out, and system
/// folders that forget its changes.
const PRELUDE: &str = r#"
ip link set lo up
sudo() { "$@"; }
mkdir layers
mount -t tmpfs layers layers
for folder in /etc /usr/local/bin; do
    mkdir -p "layers/upper$folder" "layers/work$folder"
    mount -t overlay -o "lowerdir=$folder,upperdir=layers/upper$folder,workdir=layers/work$folder" overlay "$folder"
done
"#;
/// A page starts its daemon with this line, or has one started for it.
const SERVE: &str = "sudo fcfaas serve";
const IN_ANOTHER_TERMINAL: &str = r#"fcfaas serve 2>serve.log &
trap 'kill $!; wait' EXIT
timeout 180 sh -c 'until curl -s 127.0.0.1:9001/healthz; do sleep 0.1; done' "#;

fn programs() -> PathBuf {
    let program = PathBuf::from(fcfaas().get_program());
    program.parent().unwrap().to_owned()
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
fn shell(script: &str, folder: &Path, daemon: &Daemon) -> Command {
    let mut shell = Command::new("unshare");
    shell.args(["--net", "--mount", "bash", "-euo", "pipefail", "-c", script]);
    shell.current_dir(folder).envs([
        (
            "PATH",
            format!(
                "{}:{}:/usr/sbin",
                programs().display(),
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
        return eprintln!("SKIPPED: the manual's commands need root, for their namespaces");
    }
    crate::daemon::build_assets();
    let mut excused = 0;
    for page in pages() {
        let (run, others): (Vec<_>, Vec<_>) = blocks(&page).into_iter().partition(|it| it.1);
        excused += others.len();
        if !run.is_empty() {
            let folder = TempDir::new().unwrap();
            symlink(checkout().join("examples"), folder.path().join("examples")).unwrap();
            fs::create_dir(folder.path().join("target")).unwrap();
            symlink(programs(), folder.path().join("target/release")).unwrap();
            let mut script = String::from_iter(run.iter().map(|it| it.0));
            if !script.contains(SERVE) {
                script.insert_str(0, &format!("{SERVE}\n"));
            }
            let script = PRELUDE.to_owned() + &script.replace(SERVE, IN_ANOTHER_TERMINAL);
            succeeds(&mut shell(&script, folder.path(), daemon));
        }
    }
    eprintln!("SKIPPED: {excused} of the manual's blocks are only parsed; each says why");
}
