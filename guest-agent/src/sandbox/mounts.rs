//! The sandbox's view of the file system.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::{chdir, pivot_root};

use crate::error::{Result, Step};
use crate::platform::Layout;

const NONE: Option<&str> = None;
const INERT: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// Builds the tree and makes it the root. The caller has a mount namespace of its own.
pub(super) fn enter(layout: &Layout) -> Result<()> {
    let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
    mount(NONE, "/", NONE, private, NONE).step("make the mounts private")?;
    umask(Mode::empty());

    bind_read_only(&layout.root, &layout.root).step("mount the root image")?;
    chdir(&layout.root).step("enter the root image")?;
    bind_read_only(&layout.launchers, "var/runtime".as_ref()).step("mount the launchers")?;
    bind_read_only(&layout.code, "var/task".as_ref()).step("mount the code")?;
    // Read-only, or the function could write its own code and reset its page tracking.
    let flags = INERT | MsFlags::MS_NOEXEC | MsFlags::MS_RDONLY;
    mount(
        Some("proc"),
        "proc",
        Some("proc"),
        flags,
        Some("hidepid=invisible"),
    )
    .step("mount /proc")?;
    populate_dev().step("populate /dev")?;
    tmpfs("tmp", INERT, "mode=1777,size=512m,nr_inodes=128k").step("mount /tmp")?;
    tmpfs("dev/shm", INERT, "mode=1777,size=64m,nr_inodes=16k").step("mount /dev/shm")?;

    pivot_root(".", ".").step("change the root")?;
    umount2(".", MntFlags::MNT_DETACH).step("detach the old root")?;
    umask(Mode::from_bits_truncate(0o022));
    chdir("/var/task").step("enter /var/task")
}

fn populate_dev() -> std::io::Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    tmpfs("dev", flags, "mode=755,size=64k")?;
    for (name, minor) in [
        ("null", 3),
        ("zero", 5),
        ("full", 7),
        ("random", 8),
        ("urandom", 9),
    ] {
        let mode = Mode::from_bits_truncate(0o666);
        mknod(
            &Path::new("dev").join(name),
            SFlag::S_IFCHR,
            mode,
            makedev(1, minor),
        )?;
    }
    symlink("/proc/self/fd", "dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("dev/{name}"))?;
    }
    fs::create_dir("dev/shm")?;
    Ok(make_read_only("dev".as_ref(), flags)?)
}

/// Without access times, reading a file leaves no mark for a later request.
fn tmpfs(target: &str, flags: MsFlags, options: &str) -> nix::Result<()> {
    let flags = flags | MsFlags::MS_NOATIME;
    mount(Some("tmpfs"), target, Some("tmpfs"), flags, Some(options))
}

fn bind_read_only(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)?;
    make_read_only(target, INERT)
}

fn make_read_only(target: &Path, flags: MsFlags) -> nix::Result<()> {
    let flags = flags | MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    mount(NONE, target, NONE, flags, NONE)
}
