//! The guest's drives: the root image, the code, and a workflow's further root images.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount};

/// Every backend attaches the root image first.
const ROOT_DRIVE: &str = "/dev/vda";
const CODE_DRIVE: &str = "/dev/vdb";

/// Mounts the root image.
pub fn mount_root(target: &Path) -> io::Result<()> {
    mount_image(ROOT_DRIVE, target)
}

/// Mounts each drive past the first two, and says where.
pub fn mount_more_roots() -> io::Result<Vec<PathBuf>> {
    let drives = ('c'..='z').map(|letter| (letter, format!("/dev/vd{letter}")));
    let mount = |(letter, drive): (char, String)| {
        let target = PathBuf::from(format!("/image-{letter}"));
        mount_image(&drive, &target).map(|()| target)
    };
    drives
        .take_while(|(_, drive)| Path::new(drive).exists())
        .map(mount)
        .collect()
}

/// Mounts the code image, which took the place of the blank drive that the guest
/// booted with. Nothing of that one is cached: the kernel drops a drive's pages
/// at its last close.
pub fn mount_code(target: &Path) -> io::Result<()> {
    mount_image(CODE_DRIVE, target)
}

fn mount_image(drive: &str, target: &Path) -> io::Result<()> {
    fs::create_dir_all(target)?;
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount(drive, target, "erofs", flags, None)?)
}
