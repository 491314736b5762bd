//! The sandbox's view of the file system.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::{fs, io};

use fcfaas_protocol::{FUNCTION_UID, FunctionSpec, Runtime, code_folder};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::{chdir, fchdir, pivot_root};

use crate::error::{Error, Result, Step};
use crate::platform::Layout;

const NONE: Option<&str> = None;
const INERT: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// Where a managed runtime finds its launcher. An image has a `/var/runtime` of its own.
pub(super) fn launchers_folder(spec: &FunctionSpec) -> &'static str {
    match spec.container {
        Some(_) => "/dev/fcfaas",
        None => "/var/runtime",
    }
}

/// Builds the tree and makes it the root. The caller has a mount namespace of its own.
pub(super) fn enter(layout: &Layout, spec: &FunctionSpec) -> Result<()> {
    let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
    mount(NONE, "/", NONE, private, NONE).step("make the mounts private")?;
    umask(Mode::empty());

    match spec.container {
        Some(_) => enter_container_image(&layout.code)?,
        None => enter_root_image(layout)?,
    }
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
    let needs_launchers = spec.container.is_some() && spec.launcher() != Runtime::Provided;
    populate_dev(needs_launchers.then_some(&layout.launchers)).step("populate /dev")?;
    // To tmpfs, a size of 0 means no limit.
    let options = format!("mode=1777,size={}m,nr_inodes=128k", spec.tmp_mib.max(1));
    tmpfs("tmp", INERT, &options).step("mount /tmp")?;
    tmpfs("dev/shm", INERT, "mode=1777,size=64m,nr_inodes=16k").step("mount /dev/shm")?;

    pivot_root(".", ".").step("change the root")?;
    umount2(".", MntFlags::MNT_DETACH).step("detach the old root")?;
    umask(Mode::from_bits_truncate(0o022));
    Ok(())
}

/// Changes to a folder that an image may have named. The links in `/proc` could lead
/// out of the sandbox, by way of what the agent has open, so they are not followed.
pub(super) fn enter_working_dir(path: &str) -> nix::Result<()> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
    fchdir(openat2(AT_FDCWD, path, how)?)
}

fn enter_root_image(layout: &Layout) -> Result<()> {
    bind_read_only(&layout.root, &layout.root).step("mount the root image")?;
    chdir(&layout.root).step("enter the root image")?;
    bind_read_only(&layout.launchers, "var/runtime".as_ref()).step("mount the launchers")?;
    for (folder, target) in [
        (code_folder::TASK, "var/task"),
        (code_folder::LAYERS, "opt"),
    ] {
        let source = layout.code.join(folder);
        require_folder(&source)?;
        bind_read_only(&source, target.as_ref()).step("mount the code")?;
    }
    if layout.uid != FUNCTION_UID {
        name_the_user(layout.uid).step("name the function's user")?;
    }
    Ok(())
}

/// The root image knows the user by another number, and `getpwuid` must not fail.
fn name_the_user(uid: u32) -> io::Result<()> {
    tmpfs("tmp", INERT, "mode=700,size=64k")?;
    for name in ["passwd", "group"] {
        let (original, copy) = (Path::new("etc").join(name), Path::new("tmp").join(name));
        let text = fs::read_to_string(&original)?;
        let text = text.replace(&format!(":{FUNCTION_UID}"), &format!(":{uid}"));
        fs::write(&copy, text)?;
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o644))?;
        bind_read_only(&copy, &original)?;
    }
    Ok(umount2("tmp", MntFlags::MNT_DETACH)?)
}

fn enter_container_image(code: &Path) -> Result<()> {
    let root = code.join(code_folder::ROOT);
    require_folder(&root)?;
    bind_read_only(&root, &root).step("mount the container image")?;
    chdir(&root).step("enter the container image")?;
    let mut mount_points = ["dev", "proc", "tmp"].into_iter().map(Path::new);
    mount_points.try_for_each(require_folder)
}

/// A mount would follow a link, to anywhere. Nothing writes to the code, so the answer holds.
fn require_folder(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    let name = path.file_name().unwrap_or_default().display();
    Err(Error::Sandbox(format!(
        "the code has no real folder {name}"
    )))
}

fn populate_dev(launchers: Option<&Path>) -> io::Result<()> {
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
    if let Some(launchers) = launchers {
        fs::create_dir("dev/fcfaas")?;
        bind_read_only(launchers, "dev/fcfaas".as_ref())?;
    }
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
