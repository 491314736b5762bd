//! From the user's files to a tree.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::names::is_litter;
use crate::tree::{Content, FIXED_TIME, File, Folder, Node, Tree};
use crate::{Error, MAX_UNZIPPED_BYTES};

/// A file on the user's machine.
pub struct Local(pub PathBuf);

impl Content for Local {
    fn open(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(fs::File::open(&self.0)?))
    }
}

pub fn local_file(path: &Path, found: &Metadata) -> Node<Local> {
    Node::File(File {
        content: Local(path.to_owned()),
        size: found.len(),
        runs: found.mode() & 0o111 != 0,
        modified: FIXED_TIME,
    })
}

/// Lists what belongs in a package of `folder`, in a folder that is not yet in any other.
pub fn list(tree: &mut Tree<Local>, folder: &Path) -> Result<Folder, Error> {
    let top = tree.new_folder();
    let mut room = MAX_UNZIPPED_BYTES;
    add(tree, top, folder, &mut Vec::new(), &mut room)?;
    Ok(top)
}

/// `brought` holds the folders being listed, of which all but the first were reached by
/// a link. The guest cannot follow a link out of the package, so such a link brings its target.
fn add(
    tree: &mut Tree<Local>,
    top: Folder,
    folder: &Path,
    brought: &mut Vec<PathBuf>,
    room: &mut u64,
) -> Result<(), Error> {
    let real = folder.canonicalize().map_err(Error::reading(folder))?;
    if brought.iter().any(|outer| outer.starts_with(&real)) {
        return Err(Error::bad_path(
            folder,
            "is a link to a folder that holds it",
        ));
    }
    brought.push(real);
    let entries = WalkDir::new(folder).min_depth(1).into_iter();
    for entry in entries.filter_entry(|entry| !is_left_out(entry)) {
        let entry = entry.map_err(|error| Error::Read {
            path: error.path().unwrap_or(folder).to_owned(),
            cause: (error.into_io_error()).unwrap_or(ErrorKind::Other.into()),
        })?;
        let path = entry.path();
        let relative = path.strip_prefix(folder).unwrap_or(path);
        if relative.to_str().is_none_or(|name| name.contains('\\')) {
            return Err(Error::bad_path(path, "is not UTF-8, or has a backslash"));
        }
        let (parent, name) = tree.make_parent(top, relative)?;
        if let Ok(target) = path.read_link()
            && stays_inside(&target, entry.depth() - 1)
        {
            tree.insert(parent, name, Node::Link(target))?;
            continue;
        }
        match path.metadata() {
            Ok(found) if found.is_dir() => {
                let inner = tree.make_folders(parent, name)?;
                if entry.path_is_symlink() {
                    add(tree, inner, path, brought, room)?;
                }
            }
            Ok(found) if found.is_file() => {
                *room = (room.checked_sub(found.len())).ok_or(Error::UnzippedTooLarge)?;
                tree.insert(parent, name, local_file(path, &found))?;
            }
            // A socket, a pipe or a link to nothing has nothing to bring.
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if let Ok(target) = path.read_link()
                    && ["/opt", "/tmp"].iter().any(|it| target.starts_with(it))
                {
                    tree.insert(parent, name, Node::Link(target))?;
                }
            }
            Err(error) => return Err(Error::reading(path)(error)),
        }
    }
    brought.pop();
    Ok(())
}

fn is_left_out(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_environment = !entry.file_type().is_file() && entry.path().join("pyvenv.cfg").is_file();
    // A zip's fixed times would make this bytecode stale. Editors name their locks `.#FILE`.
    name == "__pycache__"
        || name == ".git"
        || name.starts_with(".#")
        || is_litter(&name)
        || is_environment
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
