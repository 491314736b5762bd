//! Checks a host against Firecracker's guide to production hosts, using `/proc` and `/sys`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fcfaas_model::{Context, Result, ensure};

/// Holds the folder that contains `proc` and `sys`, which is `/` except in tests.
pub struct Inspection(pub PathBuf);

impl Inspection {
    /// Each check's name, with its finding if it passed or the remedy if it failed.
    pub fn all(&self) -> Vec<(&'static str, Result<String>)> {
        vec![
            ("host kernel", self.kernel()),
            ("ptrace scope", self.ptrace_scope()),
            ("swap", self.swap()),
            ("smt", self.smt()),
            ("ksm", self.ksm()),
            ("cpu flaws", self.flaws()),
            ("ecc memory", self.ecc()),
            ("kernel console", self.console()),
            ("vm creation", self.creation()),
            ("guest timers", self.timers()),
        ]
    }

    /// Returns an empty string if the file cannot be read.
    fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.0.join(path))
            .unwrap_or_default()
            .trim()
            .to_owned()
    }

    fn kernel(&self) -> Result<String> {
        /// From `docs/kernel-policy.md` in Firecracker 1.16.
        const TESTED: [&str; 3] = ["5.10", "6.1", "6.18"];
        let release = self.read("proc/sys/kernel/osrelease");
        let series = Vec::from_iter(release.split(['.', '-']).take(2)).join(".");
        ensure!(
            TESTED.contains(&series.as_str()),
            "Firecracker is not tested on Linux {series}; it is on {}",
            TESTED.join(", ")
        );
        Ok(format!("Firecracker is tested on Linux {series}"))
    }

    /// The daemon reads and writes its VMMs' memory, which Yama treats as tracing them.
    fn ptrace_scope(&self) -> Result<String> {
        ensure!(
            self.read("proc/sys/kernel/yama/ptrace_scope") != "3",
            "no snapshot can be taken; set kernel.yama.ptrace_scope to 2 or less, and reboot"
        );
        Ok("root may read its VMMs' memory".into())
    }

    fn swap(&self) -> Result<String> {
        ensure!(
            self.read("proc/swaps").lines().count() <= 1,
            "guests' memory could reach the disk; run `swapoff -a`, and take swap out of /etc/fstab"
        );
        Ok("off".into())
    }

    fn smt(&self) -> Result<String> {
        ensure!(
            self.read("sys/devices/system/cpu/smt/active") != "1",
            "tenants could share a core; boot with `nosmt`"
        );
        Ok("off".into())
    }

    fn ksm(&self) -> Result<String> {
        ensure!(
            self.read("sys/kernel/mm/ksm/run") != "1",
            "merged pages are a side channel; write 2 to /sys/kernel/mm/ksm/run"
        );
        Ok("off".into())
    }

    fn flaws(&self) -> Result<String> {
        let listed = fs::read_dir(self.0.join("sys/devices/system/cpu/vulnerabilities"));
        let listed = listed
            .ok()
            .context("the kernel does not report them; update it")?;
        // SMT has a check of its own.
        let is_open = |verdict: String| {
            verdict
                .to_lowercase()
                .replace("smt vulnerable", "")
                .contains("vulnerable")
        };
        let open = listed.flatten().filter(|it| is_open(self.read(it.path())));
        let mut open: Vec<_> = open
            .map(|it| it.file_name().display().to_string())
            .collect();
        open.sort();
        ensure!(
            open.is_empty(),
            "open to {}; update the kernel and the microcode, and turn no mitigation off",
            open.join(", ")
        );
        Ok("all that the kernel knows of are mitigated".into())
    }

    fn ecc(&self) -> Result<String> {
        ensure!(
            self.0.join("sys/devices/system/edac/mc/mc0").exists(),
            "the kernel reports none; against Rowhammer, check that the memory has ECC and TRR"
        );
        Ok("present".into())
    }

    fn console(&self) -> Result<String> {
        const QUIET: u8 = 4;
        let level = self
            .read("proc/sys/kernel/printk")
            .split_whitespace()
            .next()
            .and_then(|it| it.parse().ok());
        let is_serial = self.read("proc/consoles").contains("ttyS");
        ensure!(
            !is_serial || level <= Some(QUIET),
            "writing to a serial port slows each start; boot with `quiet loglevel=1`"
        );
        Ok("quiet, or not serial".into())
    }

    /// Since Linux 6.0, a move into a cgroup waits for an RCU grace period, unless `favordynmods`.
    fn creation(&self) -> Result<String> {
        if self.read("proc/self/mounts").contains("favordynmods") {
            return Ok("cgroups favour changes".into());
        }
        let release = self.read("proc/sys/kernel/osrelease");
        ensure!(
            release.starts_with(['4', '5']),
            "each VMM waits to enter its cgroup; run `mount -o remount,favordynmods /sys/fs/cgroup`, or boot with `cgroup_favordynmods=true`"
        );
        Ok("this kernel's cgroups change quickly".into())
    }

    fn timers(&self) -> Result<String> {
        const DEFAULT_MICROS: u32 = 200;
        let period: u32 = self
            .read("sys/module/kvm/parameters/min_timer_period_us")
            .parse()
            .ok()
            .context("KVM is not loaded")?;
        ensure!(
            period > DEFAULT_MICROS,
            "a guest's timer can use CPU outside its cgroup; raise the kvm module's min_timer_period_us from {period}"
        );
        Ok(format!("at most one in {period} µs"))
    }
}

/// The jailer trusts its inputs, so only root may be able to change them or their parent folders.
pub fn check_only_root_can_write<'p>(paths: impl IntoIterator<Item = &'p Path>) -> Result<String> {
    const STICKY: u32 = 0o1000;
    for path in paths {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        for step in real.ancestors() {
            let Ok(found) = step.metadata() else { continue };
            let is_guarded =
                found.mode() & 0o022 == 0 || (found.mode() & STICKY != 0 && step != real);
            ensure!(
                found.uid() == 0 && is_guarded,
                "others can change {}; make it root's, and writable by root alone",
                step.display()
            );
        }
    }
    Ok("only root can change them".into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// Each check's name and file, with contents that pass and contents that fail.
    const FILES: [[&str; 4]; 9] = [
        [
            "host kernel",
            "proc/sys/kernel/osrelease",
            "6.1.0-37-amd64",
            "6.12.30",
        ],
        [
            "ptrace scope",
            "proc/sys/kernel/yama/ptrace_scope",
            "2",
            "3",
        ],
        [
            "swap",
            "proc/swaps",
            "Filename Type",
            "Filename Type\n/swapfile file",
        ],
        ["smt", "sys/devices/system/cpu/smt/active", "0", "1"],
        ["ksm", "sys/kernel/mm/ksm/run", "2", "1"],
        [
            "cpu flaws",
            "sys/devices/system/cpu/vulnerabilities/mds",
            "Mitigation: Clear CPU buffers; SMT vulnerable",
            "Mitigation: Retpolines; BHI: Vulnerable",
        ],
        [
            "kernel console",
            "proc/sys/kernel/printk",
            "4\t4\t1\t7",
            "7\t4\t1\t7",
        ],
        [
            "vm creation",
            "proc/self/mounts",
            "cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0",
            "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0",
        ],
        [
            "guest timers",
            "sys/module/kvm/parameters/min_timer_period_us",
            "500",
            "200",
        ],
    ];

    #[test]
    fn each_fault_fails_its_own_check_alone() {
        let dir = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let failed = || {
            let checks = Inspection(dir.path().into()).all().into_iter();
            Vec::from_iter(checks.filter(|it| it.1.is_err()).map(|it| it.0))
        };
        write("proc/consoles", "ttyS0 -W- (EC p a) 4:64");
        FILES
            .iter()
            .for_each(|[_, path, good, _]| write(path, good));
        assert_eq!(failed(), ["ecc memory"]);
        write("sys/devices/system/edac/mc/mc0/ce_count", "0");
        for [name, path, good, bad] in FILES {
            write(path, bad);
            assert_eq!(failed(), [name]);
            write(path, good);
        }
    }

    #[test]
    fn a_folder_that_others_can_write_is_named() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
        let refusal = check_only_root_can_write([&*dir.path().join("jailer")])
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(dir.path().to_str().unwrap()));
        check_only_root_can_write([Path::new("/usr/bin/env")]).unwrap();
    }
}
