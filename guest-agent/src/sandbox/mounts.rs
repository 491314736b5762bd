//! The sandbox's view of the file system.

use std::ffi::CString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::{fs, io};

use fcfaas_protocol::{FUNCTION_UID, FunctionSpec, Runtime, code_folder};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, makedev, mknodat, openat2};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags, mount, unmount};
use rustix::process::{chdir, fchdir, pivot_root, umask};

use crate::error::{Error, Result, Step};
use crate::platform::Layout;

pub(super) const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// The folders of the code, and where they appear below the sandbox's root.
pub(super) const CODE_MOUNTS: [(&str, &str); 2] = [
    (code_folder::TASK, "var/task"),
    (code_folder::LAYERS, "opt"),
];

/// Where a managed runtime finds its launcher. An image has a `/var/runtime` of its own.
pub(super) fn launchers_folder(spec: &FunctionSpec) -> &'static str {
    match spec.container {
        Some(_) => "/dev/fcfaas",
        None => "/var/runtime",
    }
}

/// Builds the tree, as the working directory. The caller has a mount namespace of its own.
pub(super) fn build(layout: &Layout, spec: &FunctionSpec) -> Result<()> {
    let private = MountPropagationFlags::REC | MountPropagationFlags::PRIVATE;
    mount::mount_change("/", private).step("make the mounts private")?;
    umask(Mode::empty());

    match spec.container {
        Some(_) => enter_container_image(&layout.code)?,
        None => enter_root_image(layout, !spec.is_anonymous())?,
    }
    // Read-only, or the function could write its own code and reset its page tracking.
    let flags = INERT | MountFlags::NOEXEC | MountFlags::RDONLY;
    mount("proc", "proc", "proc", flags, c"hidepid=invisible").step("mount /proc")?;
    let needs_launchers = spec.container.is_some() && spec.launcher() != Runtime::Provided;
    populate_dev(needs_launchers.then_some(&layout.launchers)).step("populate /dev")?;
    // To tmpfs, a size of 0 means no limit.
    let options = format!("mode=1777,size={}m,nr_inodes=128k", spec.tmp_mib.max(1));
    tmpfs("tmp", INERT, &options).step("mount /tmp")?;
    tmpfs("dev/shm", INERT, "mode=1777,size=64m,nr_inodes=16k").step("mount /dev/shm")
}

/// Makes the tree that was built the root.
pub(super) fn enter() -> Result<()> {
    pivot_root(".", ".").step("change the root")?;
    unmount(".", UnmountFlags::DETACH).step("detach the old root")?;
    umask(Mode::from_bits_truncate(0o022));
    Ok(())
}

/// Changes to a folder that an image may have named. The links in `/proc` could lead
/// out of the sandbox, by way of what the agent has open, so they are not followed.
pub(super) fn enter_working_dir(path: &str) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_MAGICLINKS;
    Ok(fchdir(openat2(CWD, path, flags, Mode::empty(), resolve)?)?)
}

fn enter_root_image(layout: &Layout, has_code: bool) -> Result<()> {
    bind_read_only(&layout.root, &layout.root).step("mount the root image")?;
    chdir(&layout.root).step("enter the root image")?;
    bind_read_only(&layout.launchers, "var/runtime".as_ref()).step("mount the launchers")?;
    for (folder, target) in CODE_MOUNTS.into_iter().filter(|_| has_code) {
        let source = layout.code.join(folder);
        require_folder(&source)?;
        bind_read_only(&source, target.as_ref()).step("mount the code")?;
    }
    if layout.uid != FUNCTION_UID {
        name_the_user(layout.uid).step("name the function's user")?;
    }
    Ok(())
}

/// Rewrites `passwd` and `group`, which give the user another id, so that `getpwuid` succeeds.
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
    Ok(unmount("tmp", UnmountFlags::DETACH)?)
}

fn enter_container_image(code: &Path) -> Result<()> {
    let root = code.join(code_folder::ROOT);
    require_folder(&root)?;
    bind_read_only(&root, &root).step("mount the container image")?;
    chdir(&root).step("enter the container image")?;
    let mut mount_points = ["dev", "proc", "tmp"].into_iter().map(Path::new);
    mount_points.try_for_each(require_folder)
}

/// Refuses a link, which a mount would follow anywhere. The code is read-only, so there is no race.
pub(super) fn require_folder(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    let name = path.file_name().unwrap_or_default().display();
    let reason = format!("the code has no real folder {name}");
    Err(Error::Sandbox(reason))
}

fn populate_dev(launchers: Option<&Path>) -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    tmpfs("dev", flags, "mode=755,size=64k")?;
    for (name, minor) in [
        ("null", 3),
        ("zero", 5),
        ("full", 7),
        ("random", 8),
        ("urandom", 9),
    ] {
        let (path, mode) = (format!("dev/{name}"), Mode::from_bits_truncate(0o666));
        let device = makedev(1, minor);
        mknodat(CWD, path, FileType::CharacterDevice, mode, device)?;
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
    make_read_only("dev".as_ref(), flags)
}

/// Mounts a tmpfs without access times, so that reading a file leaves no mark for a later request.
pub(super) fn tmpfs(target: &str, flags: MountFlags, options: &str) -> io::Result<()> {
    let flags = flags | MountFlags::NOATIME;
    let options = CString::new(options)?;
    Ok(mount("tmpfs", target, "tmpfs", flags, options.as_c_str())?)
}

pub(super) fn bind_read_only(source: &Path, target: &Path) -> io::Result<()> {
    mount::mount_bind(source, target)?;
    make_read_only(target, INERT)
}

pub(super) fn make_read_only(target: &Path, flags: MountFlags) -> io::Result<()> {
    let flags = flags | MountFlags::BIND | MountFlags::RDONLY;
    Ok(mount::mount_remount(target, flags, "")?)
}
