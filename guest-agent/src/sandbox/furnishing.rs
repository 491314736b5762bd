//! Gives a running launcher its function's code and variables.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use fcfaas_protocol::code_folder;
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::mounts::{CODE_MOUNTS, require_folder};
use crate::error::{Result, Step};
use crate::sys;

/// The loader also searches these subfolders of each folder on its path.
const PROCESSOR_FOLDERS: &[&str] = &[
    "avx512_1",
    "glibc-hwcaps",
    "haswell",
    "tls",
    "x86_64",
    "xeon_phi",
];
/// The field of `/proc/PID/stat` with the end of the environment, counted from the state.
const ENVIRONMENT_END_FIELD: usize = 48;

/// Whether the code may have libraries on `LD_LIBRARY_PATH` that a running loader would miss.
pub(super) fn has_libraries(code: &Path) -> bool {
    let (task, layers) = (code.join(code_folder::TASK), code.join(code_folder::LAYERS));
    // The loader has chosen the runtime's own libraries.
    let is_rival = |name: &str| name.starts_with("lib") && name.contains(".so");
    // It also remembers that these folders were absent, and a library may have any name.
    let is_hidden = |name: &str| !name.ends_with(".py") && !name.ends_with(".pyc");
    has_entry(&task, is_rival)
        || has_entry(&task.join("lib"), is_hidden)
        || has_entry(&layers.join("lib"), is_hidden)
}

/// Whether the loader could find a file in `folder` whose name `counts`.
fn has_entry(folder: &Path, counts: impl Fn(&str) -> bool) -> bool {
    let is_found = |entry: fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_folder = entry.file_type().is_ok_and(|it| it.is_dir());
        !is_folder && counts(&name) || PROCESSOR_FOLDERS.contains(&&*name)
    };
    // A link means something only inside the sandbox.
    folder.is_symlink() || fs::read_dir(folder).is_ok_and(|all| all.flatten().any(is_found))
}

/// Mounts the code in the sandbox of `pid`. The mounts keep the image's flags, and so are read-only.
pub(super) fn mount_code(pid: u32, code: &Path) -> Result<()> {
    let mut trees = Vec::new();
    for (folder, target) in CODE_MOUNTS {
        let (source, flags) = (code.join(folder), OpenTreeFlags::OPEN_TREE_CLONE);
        require_folder(&source)?;
        let tree = open_tree(CWD, source, flags | OpenTreeFlags::OPEN_TREE_CLOEXEC);
        trees.push((tree.step("open the code")?, target));
    }
    let open = |process: &str| File::open(format!("/proc/{process}/ns/mnt"));
    let enter = |it: File| move_into_link_name_space(it.as_fd(), Some(LinkNameSpaceType::Mount));
    // PID 1 shares its root with the kernel's threads, and so could enter no other namespace.
    sys::unshare(UnshareFlags::FS).step("take a root of its own")?;
    let home = open("self").step("open a namespace")?;
    enter(open(&pid.to_string()).step("open a namespace")?).step("enter the sandbox")?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    let mounted = (trees.iter()).try_for_each(|(tree, at)| move_mount(tree, "", CWD, *at, flags));
    enter(home).step("leave the sandbox")?;
    mounted.step("mount the code")
}

/// Overwrites the end of the environment that `pid` started with, which `/proc/PID/environ` shows.
pub(super) fn write_variables(pid: u32, variables: &str) -> io::Result<()> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(") ").map_or("", |it| it.1);
    let end = fields.split(' ').nth(ENVIRONMENT_END_FIELD);
    let start = end.and_then(|end| end.parse::<u64>().ok()?.checked_sub(variables.len() as u64));
    let memory = File::options()
        .write(true)
        .open(format!("/proc/{pid}/mem"))?;
    memory.write_all_at(
        variables.as_bytes(),
        start.ok_or(io::ErrorKind::InvalidData)?,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_loader_would_find_counts_as_a_library() {
        for (file, expected) in [
            ("task/libz.so.1", true),
            ("task/lib/libpq.so", true),
            ("layers/lib/magic.bin", true),
            ("task/lib/models/tree.json", false),
            ("task/glibc-hwcaps/x86-64-v3/libm.so.6", true),
            ("task/_cffi_backend.cpython-311-x86_64-linux-gnu.so", false),
            ("task/numpy.libs/libgfortran.so.5", false),
            ("task/lib/app.sources.py", false),
            ("layers/python/lib/libz.so", false),
        ] {
            let code = tempfile::tempdir().unwrap();
            let path = (code.path()).join(file.replacen("task", code_folder::TASK, 1).replacen(
                "layers",
                code_folder::LAYERS,
                1,
            ));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
            assert_eq!(has_libraries(code.path()), expected, "{file}");
        }
    }
}
