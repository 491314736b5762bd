//! The drive that holds a VM's code. All of these functions block.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use fcfaas_model::{Context, Result, ensure};

use crate::host::{Scratch, Staged, data_extents};

/// The size of every code drive. A restored guest cannot be told of a new size, so each image is
/// padded with a hole to the size of the blank drive that it replaces.
pub const BYTES: u64 = 4 << 30;

pub fn holding(scratch: &Scratch, image: &[u8]) -> Result<Staged> {
    written_by(scratch, |path| Ok(fs::write(path, image)?))
}

pub fn written_by(scratch: &Scratch, write: impl FnOnce(&Path) -> Result<()>) -> Result<Staged> {
    let drive = scratch.stage("code.img");
    write(&drive).context("cannot make the code image")?;
    let file = File::options().write(true).open(&drive)?;
    ensure!(
        file.metadata()?.len() <= BYTES,
        "the code image is larger than its drive"
    );
    file.set_len(BYTES)?;
    Ok(drive)
}

/// Reads the code image from a drive, without the hole that pads it.
pub fn read_image(drive: &Path) -> Result<Vec<u8>> {
    let file = File::open(drive)?;
    let mut image = vec![0; image_bytes(&file)?.try_into()?];
    file.read_exact_at(&mut image, 0)?;
    Ok(image)
}

/// The size of a drive's code image. It moves the file's position.
pub fn image_bytes(drive: &File) -> Result<u64> {
    Ok(data_extents(drive)?.last().map_or(0, |extent| extent.end))
}
