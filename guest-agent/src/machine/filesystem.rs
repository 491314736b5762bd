//! Moves the agent from the initramfs to a root of its own.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::chroot;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount, mount_move};
use rustix::system::finit_module;

/// Where the launchers are, both in the initramfs and after leaving it.
pub const LAUNCHERS: &str = "/launchers";
const MODULES: &str = "/modules";
const NEW_ROOT: &str = "/root.new";
const CGROUPS: &str = "/sys/fs/cgroup";

/// Loads the initramfs's modules, whose names sort in dependency order.
pub fn load_modules() -> io::Result<()> {
    let paths = fs::read_dir(MODULES)?.map(|entry| Ok(entry?.path()));
    let mut modules = paths.collect::<io::Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        finit_module(File::open(&module)?, c"", 0)?;
    }
    fs::remove_dir_all(MODULES)
}

/// Moves to a tmpfs root, because a sandbox cannot `pivot_root` out of an initramfs.
pub fn leave_initramfs() -> io::Result<()> {
    let new_root = Path::new(NEW_ROOT);
    mount_new("tmpfs", new_root, c"mode=755")?;
    copy_tree(Path::new(LAUNCHERS), &new_root.join(&LAUNCHERS[1..]))?;
    fs::remove_dir_all(LAUNCHERS)?;
    std::env::set_current_dir(new_root)?;
    mount_move(".", "/")?;
    chroot(".")?;
    std::env::set_current_dir("/")?;

    for (kind, target, options) in [
        ("devtmpfs", "/dev", c""),
        ("proc", "/proc", c""),
        ("sysfs", "/sys", c""),
        // Without `favordynmods`, each move into a cgroup waits for an RCU grace period.
        ("cgroup2", CGROUPS, c"favordynmods"),
    ] {
        mount_new(kind, Path::new(target), options)?;
    }
    fs::create_dir("/tmp")
}

/// Makes the cgroup that limits the function.
pub fn function_cgroup() -> io::Result<PathBuf> {
    let cgroups = Path::new(CGROUPS);
    fs::write(cgroups.join("cgroup.subtree_control"), "+memory +pids")?;
    let function = cgroups.join("function");
    fs::create_dir(&function)?;
    Ok(function)
}

fn mount_new(kind: &str, target: &Path, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount(kind, target, kind, MountFlags::NOSUID, options)?)
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
