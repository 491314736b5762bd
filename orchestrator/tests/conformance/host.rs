//! Reads a daemon's state from the kernel, without trusting the daemon's own reports.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn is_lab() -> bool {
    std::env::var_os("FCFAAS_LAB").is_some()
}

pub fn has_firecracker() -> bool {
    let on_path = |name| fcfaas_rootfs::find_program(name).is_ok();
    let downloaded = || {
        let cache = fcfaas_rootfs::default_cache_dir().unwrap();
        fcfaas_rootfs::Assets::new(cache)
            .cached_firecracker()
            .is_some()
    };
    (on_path("firecracker") && on_path("jailer")) || downloaded()
}

pub fn can_run_firecracker() -> bool {
    let doctor = crate::daemon::fcfaas()
        .args(["doctor", "--backend=firecracker"])
        .output();
    is_lab() || doctor.unwrap().status.success()
}

/// A field of `/proc/PID/status`; empty once the process has gone.
pub fn status(pid: u32, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap_or_default().trim().to_owned()
}

pub fn is_running(pid: u32) -> bool {
    !matches!(status(pid, "State").chars().next(), None | Some('Z' | 'X'))
}

/// Without the Firecrackers that have no guest.
pub fn children(parent: u32) -> Vec<u32> {
    all_children(parent)
        .into_iter()
        .filter(|&it| !is_spare(it))
        .collect()
}

pub fn spare_vmms(parent: u32) -> Vec<u32> {
    all_children(parent)
        .into_iter()
        .filter(|&it| is_spare(it) && is_running(it))
        .collect()
}

fn is_spare(pid: u32) -> bool {
    ["jailer", "firecracker"].contains(&status(pid, "Name").as_str())
        && fs::metadata(format!("/proc/{pid}/root/code")).is_err()
}

fn all_children(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| status(pid, "PPid") == parent.to_string())
        .collect()
}

/// The cgroups that a daemon made and put `pid` in.
pub fn cgroups(pid: u32) -> Vec<PathBuf> {
    let listed = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let folder = |line: &str| {
        let (controller, path) = line.split_once(':')?.1.split_once(":/")?;
        path.starts_with("fcfaas-")
            .then(|| ["/sys/fs/cgroup", controller, path].iter().collect())
    };
    listed.lines().filter_map(folder).collect()
}

pub fn descendants(parent: u32) -> Vec<u32> {
    let with_own = |child| std::iter::once(child).chain(descendants(child));
    all_children(parent)
        .into_iter()
        .flat_map(with_own)
        .collect()
}

pub fn signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid.try_into().unwrap()).unwrap();
    rustix::process::kill_process(pid, signal).unwrap();
}

/// The limit only ends a hang; nothing here is timed.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let give_up = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < give_up, "never true: {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn kill(pid: u32) {
    signal(pid, Signal::KILL);
    eventually("it has died", || !is_running(pid));
}

/// Flips a bit in each copy of `bytes` on a daemon's heap, and tells how many there were.
pub fn corrupt(pid: u32, bytes: &[u8]) -> usize {
    let path = format!("/proc/{pid}/mem");
    let memory = fs::File::options()
        .read(true)
        .write(true)
        .open(path)
        .unwrap();
    let mut copies = 0;
    for line in fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
    {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [span, "rw-p", _, _, "0", ..] = fields[..] else {
            continue;
        };
        let (start, end) = span.split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        let mut contents = vec![0; (end - start).try_into().unwrap()];
        // It may have been unmapped meanwhile.
        let _ = memory.read_exact_at(&mut contents, start);
        for offset in memchr::memmem::find_iter(&contents, bytes) {
            let flipped = memory.write_all_at(&[bytes[0] ^ 1], start + offset as u64);
            copies += usize::from(flipped.is_ok());
        }
    }
    copies
}

pub fn seconds_now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Gives this thread namespaces of its own.
#[allow(unsafe_code)]
pub fn unshare(namespaces: rustix::thread::UnshareFlags) {
    assert!(!namespaces.contains(rustix::thread::UnshareFlags::FILES));
    // SAFETY: the table of file descriptors stays shared.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }.unwrap();
}
