//! Packs the file or folder that the user names into the bytes to upload.

mod layout;
mod writer;

use std::fs;
use std::path::Path;

use crate::disk::Local;
use crate::install::Job;
use crate::tree::{Content, Folder, Node, Tree};
use crate::unzip::starts_as_zip;
use crate::{
    Error, MAX_IMAGE_BYTES, MAX_UNZIPPED_BYTES, MAX_ZIP_BYTES, PackOptions, folder, image,
    is_image, program,
};

/// Enough leading bytes to recognise an archive's format.
const MAGIC_BYTES: u64 = 512;
/// Leaves room for the headers of a zip that is not compressed.
const MAX_ZIP_FILE_BYTES: u64 = 2 * MAX_UNZIPPED_BYTES;

/// Zips the file or folder at `path`. A zip or an image archive is returned as it is.
/// `progress` is told of each slow step, and of what is skipped.
pub fn pack(path: &Path, options: &PackOptions, progress: &dyn Fn(&str)) -> Result<Vec<u8>, Error> {
    let found = path.metadata().map_err(Error::reading(path))?;
    let checked = |archive: Vec<u8>| image::check(&archive).map(|()| archive);
    if layout::is_layout(path) {
        return checked(layout::tar(path)?);
    }
    if found.is_dir() {
        return pack_folder(path, options, progress);
    }
    let head = head(path)?;
    if is_image(&head) {
        return checked(read_within(path, MAX_IMAGE_BYTES, Error::ImageTooLarge)?);
    }
    if is_zip(path, &head) {
        return read_within(path, MAX_ZIP_FILE_BYTES, Error::UnzippedTooLarge);
    }
    let other_archives: [&[u8]; 4] = [b"\xfd7zXZ", b"7z\xbc\xaf", b"BZh9", b"Rar!\x1a"];
    if other_archives.iter().any(|magic| head.starts_with(magic)) {
        return Err(Error::NotAnImage);
    }
    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.ok_or_else(|| Error::bad_path(path, "is not UTF-8"))?;
    // A lone binary can only be a custom runtime, whatever the compiler called it.
    let is_bare = path
        .extension()
        .is_none_or(|end| end == "out" || end == "exe");
    let is_bootstrap = is_bare && program::is_binary(&head);
    let name = if is_bootstrap { "bootstrap" } else { name };
    let mut tree = Tree::new();
    let top = tree.new_folder();
    tree.insert(top, name, folder::local_file(path, &found))?;
    writer::zip(&tree, top)
}

/// Zips the folder at `path`, whose contents go to `/opt`. A zip is returned as it is.
pub fn pack_layer(path: &Path) -> Result<Vec<u8>, Error> {
    if path.is_dir() {
        let mut tree = Tree::new();
        let mut top = folder::list(&mut tree, path)?;
        // Runtimes search /opt/python and the like, so such a folder keeps its name.
        let real = path.canonicalize().map_err(Error::reading(path))?;
        let lacks = |name| tree.get(top, name).is_none();
        if let Some(name) = ["python", "nodejs", "java"]
            .iter()
            .find(|it| real.ends_with(it))
            && ["python", "nodejs", "java", "bootstrap"]
                .into_iter()
                .all(lacks)
        {
            let inner = std::mem::replace(&mut top, tree.new_folder());
            tree.insert(top, name, Node::Folder(inner))?;
        }
        writer::zip(&tree, top)
    } else if is_zip(path, &head(path)?) {
        read_within(path, MAX_ZIP_FILE_BYTES, Error::UnzippedTooLarge)
    } else {
        Err(unusable(path, "a layer is a folder or a zip"))
    }
}

fn pack_folder(
    path: &Path,
    options: &PackOptions,
    progress: &dyn Fn(&str),
) -> Result<Vec<u8>, Error> {
    let folder = path.canonicalize().map_err(Error::reading(path))?;
    let mut tree = Tree::new();
    let top = folder::list(&mut tree, &folder)?;
    if !options.install {
        return writer::zip(&tree, top);
    }
    let scratch = tempfile::tempdir().map_err(Error::writing(&std::env::temp_dir()))?;
    let job = Job {
        tree: &mut tree,
        folder,
        top,
        scratch: scratch.path(),
        progress,
    };
    job.run(options)?;
    let whole = writer::zip(&tree, top);
    let is_over = (whole.as_ref()).map_or_else(Error::is_too_large, |it| it.len() > MAX_ZIP_BYTES);
    // If bytecode takes the package over a limit, leave the bytecode out.
    if is_over && remove_bytecode(&mut tree, top) {
        let plain = writer::zip(&tree, top)?;
        if whole.is_err() || plain.len() <= MAX_ZIP_BYTES {
            progress("leaving out bytecode, to stay within Lambda's size limits");
            return Ok(plain);
        }
    }
    whole
}

/// Removes all `__pycache__` folders, and returns whether there were any.
fn remove_bytecode(tree: &mut Tree<Local>, top: Folder) -> bool {
    let folders = tree.walk(top).filter_map(|(_, node)| node.as_folder());
    let folders: Vec<_> = folders.chain([top]).collect();
    let remove = |folder| tree.remove(folder, "__pycache__");
    folders.into_iter().filter_map(remove).count() > 0
}

fn head(path: &Path) -> Result<Vec<u8>, Error> {
    // Opening a pipe would wait for ever.
    if !path.metadata().map_err(Error::reading(path))?.is_file() {
        return Err(unusable(path, "it is neither a file nor a folder"));
    }
    (Local(path.to_owned()).head(MAGIC_BYTES)).map_err(Error::reading(path))
}

fn is_zip(path: &Path, head: &[u8]) -> bool {
    let is_named_so = (path.extension()).is_some_and(|end| end.eq_ignore_ascii_case("zip"));
    is_named_so || starts_as_zip(head)
}

fn read_within(path: &Path, limit: u64, too_large: Error) -> Result<Vec<u8>, Error> {
    if path.metadata().map_err(Error::reading(path))?.len() > limit {
        return Err(too_large);
    }
    fs::read(path).map_err(Error::reading(path))
}

fn unusable(path: &Path, why: &'static str) -> Error {
    Error::reading(path)(std::io::Error::other(why))
}
