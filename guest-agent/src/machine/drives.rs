//! The guest's drives: the root image, the code, and a workflow's further root images.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount};

/// Every backend attaches the root image first.
pub const ROOT: &str = "/dev/vda";
/// The code image takes the place of a blank drive that the guest booted with. Nothing of the
/// blank drive stays cached: the kernel drops a drive's pages at its last close.
pub const CODE: &str = "/dev/vdb";

/// Mounts each drive after the first two, and returns the mount points.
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

pub fn mount_image(drive: &str, target: &Path) -> io::Result<()> {
    fs::create_dir_all(target)?;
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount(drive, target, "erofs", flags, None)?)
}
