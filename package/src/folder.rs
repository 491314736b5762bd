//! Lists the user's files as a tree.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::disk::{self, Local};
use crate::names::is_metadata;
use crate::tree::{FIXED_TIME, File, Folder, Node, Tree};
use crate::{Error, MAX_UNZIPPED_BYTES};

pub fn local_file(path: &Path, found: &Metadata) -> Node<Local> {
    Node::File(File {
        content: Local(path.to_owned()),
        size: found.len(),
        executable: found.mode() & 0o111 != 0,
        modified: FIXED_TIME,
    })
}

/// Lists the files of `folder` that belong in a package, and returns them as a detached folder of
/// `tree`. Bytecode is left out, because a zip's fixed file times would make it stale.
pub fn list(tree: &mut Tree<Local>, folder: &Path) -> Result<Folder, Error> {
    list_files(tree, folder, false)
}

/// Like [`list`], but keeps bytecode. Use it for bytecode that does not depend on file times.
pub fn list_with_bytecode(tree: &mut Tree<Local>, folder: &Path) -> Result<Folder, Error> {
    list_files(tree, folder, true)
}

fn list_files(tree: &mut Tree<Local>, from: &Path, keeps_bytecode: bool) -> Result<Folder, Error> {
    let top = tree.new_folder();
    let mut lister = Lister {
        tree,
        keeps_bytecode,
        open: Vec::new(),
        room: MAX_UNZIPPED_BYTES,
    };
    lister.add_folder(top, from).map(|()| top)
}

/// Copies a file, or what belongs in a package of a folder, to the new path `to`.
pub fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    fs::create_dir_all(to.parent().unwrap_or(to)).map_err(Error::writing(to))?;
    if from.is_file() {
        return fs::copy(from, to).map(drop).map_err(Error::reading(from));
    }
    let mut tree = Tree::new();
    let top = list(&mut tree, from)?;
    disk::write_tree(&tree, top, to)
}

struct Lister<'a> {
    tree: &'a mut Tree<Local>,
    keeps_bytecode: bool,
    /// The folders being listed, of which all but the first were reached by a link.
    open: Vec<PathBuf>,
    room: u64,
}

impl Lister<'_> {
    fn add_folder(&mut self, top: Folder, folder: &Path) -> Result<(), Error> {
        let real = folder.canonicalize().map_err(Error::reading(folder))?;
        if self.open.iter().any(|outer| outer.starts_with(&real)) {
            let problem = "is a link to a folder that holds it";
            return Err(Error::bad_path(folder, problem));
        }
        self.open.push(real);
        let keeps_bytecode = self.keeps_bytecode;
        let belongs = |entry: &DirEntry| {
            !is_left_out(entry) && (keeps_bytecode || entry.file_name() != "__pycache__")
        };
        let entries = WalkDir::new(folder).min_depth(1).into_iter();
        for entry in entries.filter_entry(belongs) {
            let entry = entry.map_err(|error| Error::Read {
                path: error.path().unwrap_or(folder).to_owned(),
                cause: error.into_io_error().unwrap_or(ErrorKind::Other.into()),
            })?;
            let relative = entry.path().strip_prefix(folder).unwrap_or(entry.path());
            self.add_entry(top, relative, &entry)?;
        }
        self.open.pop();
        Ok(())
    }

    fn add_entry(&mut self, top: Folder, relative: &Path, entry: &DirEntry) -> Result<(), Error> {
        let path = entry.path();
        if relative.to_str().is_none() {
            return Err(Error::bad_path(path, "is not UTF-8"));
        }
        let (parent, name) = self.tree.make_parent(top, relative)?;
        let target = path.read_link().ok();
        // The guest cannot follow a link that leaves the package, so the target is packed instead.
        let node = match (target, path.metadata()) {
            (Some(target), _) if stays_inside(&target, entry.depth() - 1) => Node::Link(target),
            (target, Ok(found)) if found.is_dir() => {
                let inner = self.tree.make_folders(parent, name)?;
                return target.map_or(Ok(()), |_| self.add_folder(inner, path));
            }
            (_, Ok(found)) if found.is_file() => {
                self.room = (self.room.checked_sub(found.len())).ok_or(Error::UnzippedTooLarge)?;
                local_file(path, &found)
            }
            // A dangling link may point to a file in the guest, such as a layer's.
            (Some(target), _) => Node::Link(target),
            // Sockets and pipes are left out.
            (None, Ok(_)) => return Ok(()),
            (None, Err(error)) => return Err(Error::reading(path)(error)),
        };
        self.tree.insert(parent, name, node).map(drop)
    }
}

fn is_left_out(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_environment = !entry.file_type().is_file() && entry.path().join("pyvenv.cfg").is_file();
    let is_editor_lock = name.starts_with(".#");
    name == ".git" || is_metadata(&name) || is_environment || is_editor_lock
}

/// Whether a link that is `depth` folders down never climbs out of the package.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.starts_with("/var/task") || target.components().try_fold(depth, step).is_some()
}
