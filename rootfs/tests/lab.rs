//! `tools/lab`. Each boot takes seconds, so one test checks many things.

#![allow(clippy::unwrap_used)]

mod support;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use fcfaas_rootfs::find_program;
use support::skip;

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/lab");

fn lab() -> Option<Command> {
    if std::env::var_os("FCFAAS_LAB").is_some() {
        skip("this already is the lab");
        return None;
    }
    if let Err(missing) = find_program("qemu-system-x86_64") {
        skip(&missing.to_string());
        return None;
    }
    let mut lab = Command::new(LAB);
    lab.env("FCFAAS_LAB_MEMORY", "1024");
    Some(lab)
}

/// A process's `stat` line, which is empty once it has gone.
fn stat(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default()
}

/// A field that follows the name: 0 is the state, and 1 the parent.
fn stat_field(pid: u32, index: usize) -> Option<String> {
    Some(
        stat(pid)
            .rsplit_once(") ")?
            .1
            .split(' ')
            .nth(index)?
            .to_owned(),
    )
}

fn children_of(parent: u32) -> Vec<u32> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&pid| stat_field(pid, 1) == Some(parent.to_string()))
        .collect()
}

#[test]
fn a_command_runs_as_it_would_here_but_changes_nothing() {
    let Some(mut lab) = lab() else { return };
    let dir = tempfile::Builder::new()
        .prefix("a 'lab', ")
        .tempdir()
        .unwrap();
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    fs::write(dir.path().join("bytes"), &bytes).unwrap();

    let script = r#"
        set -e
        test -c /dev/kvm -a -e /sys/fs/cgroup/cgroup.controllers
        grep -qx 'Cpus_allowed_list:.1-2' /proc/self/status
        printf '[%s]' "$@" "$AWKWARD" "$FCFAAS_LAB" "$(id -u)" "$(stat -f -c %T "$TMPDIR")" \
            "$(ls /sys/class/net)" "$(cat /sys/class/net/lo/carrier)" >/dev/stderr
        sleep 1000 &
        cat bytes
        echo changed >bytes
        exit 42"#;
    lab.current_dir(&dir).env("AWKWARD", "$x\n'y'");
    let output = lab
        .args(["sh", "-c", script, "sh", "", "a  b", "\"*\\"])
        .output()
        .unwrap();

    let stderr = String::from_utf8(output.stderr).unwrap();
    let lines = stderr.split_inclusive('\n');
    let stderr: String = lines
        .filter(|line| !line.starts_with("lab: building"))
        .collect();
    assert_eq!(stderr, "[][a  b][\"*\\][$x\n'y'][1][0][tmpfs][lo][1]");
    assert_eq!(output.status.code(), Some(42));
    assert!(output.stdout == bytes);
    assert!(fs::read(dir.path().join("bytes")).unwrap() == bytes);
}

#[test]
fn killing_the_script_ends_all_that_it_started() {
    let Some(mut lab) = lab() else { return };
    lab.args(["sh", "-c", "echo up; sleep 1000"]);
    let mut script = lab.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(script.stdout.take().unwrap()).lines();
    assert_eq!(output.next().unwrap().unwrap(), "up");

    let children = children_of(script.id());
    assert!(
        children
            .iter()
            .any(|&pid| stat(pid).contains("(qemu-system"))
    );
    script.kill().unwrap();
    script.wait().unwrap();

    let is_running = |&pid: &u32| !matches!(stat_field(pid, 0).as_deref(), None | Some("Z"));
    let give_up = Instant::now() + Duration::from_secs(60);
    while children.iter().any(is_running) {
        assert!(Instant::now() < give_up, "one of {children:?} lives on");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn bad_settings_are_refused_before_anything_starts() {
    let Some(mut lab) = lab() else { return };
    let output = lab
        .env("FCFAAS_LAB_MEMORY", "lots")
        .arg("true")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert!(output.stderr.starts_with(b"lab: FCFAAS_LAB_MEMORY must be"));
}
