//! What a sandbox has in addition if its process is that of thread lanes.
//!
//! Each lane's thread changes its root folder, and so finds its own code and `/tmp` at the usual
//! paths. The process may do that only until its lanes have started.

use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use fcfaas_protocol::code_folder;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mount::{self, MountPropagationFlags};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use zeroize::Zeroizing;

use super::WRITABLE_FOLDERS;
use super::mounts::{INERT, bind_read_only, make_read_only, tmpfs};
use crate::platform::Layout;

/// The variable that gives the launcher the numbers of its files.
pub(super) fn variable(layout: &Layout) -> Option<Zeroizing<Vec<u8>>> {
    let numbers = layout.lane_files.iter().map(|it| it.file.as_raw_fd());
    let numbers = Vec::from_iter(numbers.map(|it| it.to_string())).join(" ");
    (!numbers.is_empty()).then(|| format!("_FCFAAS_LANES={numbers}").into_bytes().into())
}

/// Puts each lane's root at `var/task/N` of the sandbox's tree, which is the working directory.
pub(super) fn mount_roots(layout: &Layout) -> io::Result<()> {
    const CODE: [(&str, &str); 2] = [
        (code_folder::TASK, "var/task"),
        (code_folder::LAYERS, "opt"),
    ];
    for (_, folder) in CODE {
        tmpfs(folder, INERT, "mode=755,size=64k")?;
        // The loader never again searches a folder that was missing when the process started.
        fs::create_dir(Path::new(folder).join("lib"))?;
    }
    // Or else each lane's tree would contain those of the earlier lanes.
    mount::mount_change("var/task", MountPropagationFlags::UNBINDABLE)?;
    let functions = layout.lane_files.iter().filter_map(|it| it.function);
    for (lane, function) in functions.enumerate() {
        let root = Path::new("var/task").join(lane.to_string());
        fs::create_dir(&root)?;
        mount::mount_bind_recursive(".", &root)?;
        let code = layout.code.with_file_name(function.to_string());
        for (source, folder) in CODE {
            bind_read_only(&code.join(source), &root.join(folder))?;
        }
        for folder in WRITABLE_FOLDERS.map(|it| Path::new(&it[1..])) {
            let own = folder.join(lane.to_string());
            fs::create_dir(&own)?;
            fs::set_permissions(&own, fs::Permissions::from_mode(0o1777))?;
            mount::mount_bind(own, root.join(folder))?;
        }
    }
    (CODE.iter()).try_for_each(|(_, folder)| make_read_only(folder.as_ref(), INERT))
}

/// Calls `change_user`, and has the files and the right to change root folders outlast an exec.
pub(super) fn equip(layout: &Layout, change_user: impl Fn() -> io::Result<()>) -> io::Result<()> {
    const RIGHT: CapabilitySet = CapabilitySet::SYS_CHROOT;
    for it in &layout.lane_files {
        fcntl_setfd(&it.file, FdFlags::empty())?;
    }
    thread::set_keep_capabilities(true)?;
    change_user()?;
    let only_that = CapabilitySets {
        effective: RIGHT,
        permitted: RIGHT,
        inheritable: RIGHT,
    };
    thread::set_capabilities(None, only_that)?;
    Ok(thread::configure_capability_in_ambient_set(RIGHT, true)?)
}
