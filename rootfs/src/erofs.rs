//! Makes read-only file system images.
//!
//! Images are uncompressed, so that a guest's page cache holds the same pages
//! as the image. Only options that erofs-utils 1.4 has are used.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

use crate::error::{Error, IoContext};
use crate::{files, program};

/// Fixed, so that equal trees give equal images.
const UUID: &str = "fcfaa500-0000-4000-8000-000000000000";

/// Writes an erofs image of a function's folder to `image`, whole or not at all.
///
/// All files belong to root and keep their modes, so the function can read only
/// those that are readable by all. They keep their times too, which bytecode
/// caches depend on, with erofs-utils 1.5 or later.
pub fn code_image(tree: &Path, image: &Path) -> Result<(), Error> {
    fs::read_dir(tree).context("read the folder", tree)?;
    // Absolute, so that no name can pass for an option.
    let tree = path::absolute(tree).context("resolve", tree)?;
    let image = path::absolute(image).context("resolve", image)?;
    let draft = tempfile::NamedTempFile::new_in(image.parent().unwrap_or(&image))
        .context("create", &image)?;
    make(&tree, draft.path(), &[])?;
    fs::set_permissions(&draft, Permissions::from_mode(files::public_mode(false)))
        .and_then(|()| Ok(draft.persist(&image).map(drop)?))
        .context("create", &image)
}

/// Writes an image that depends on nothing but the names, modes and contents in
/// `tree`: every file has the time `seconds`.
pub(crate) fn reproducible_image(tree: &Path, image: &Path, seconds: u64) -> Result<(), Error> {
    make(tree, image, &[&format!("-T{seconds}")])
}

fn make(tree: &Path, image: &Path, options: &[&str]) -> Result<(), Error> {
    const NO_XATTRS: &str = "-x-1";
    let mut command = program::command("mkfs.erofs")?;
    command.args(["--all-root", NO_XATTRS, "-U", UUID]);
    program::run(command.args(options).arg(image).arg(tree)).map(drop)
}
