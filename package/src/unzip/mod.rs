//! Lists untrusted zips as a tree.

mod data;
mod directory;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use data::Data;
use directory::Entry;
pub use directory::starts_as_zip;
use rustix::fs::FileType;

use crate::bounds::Counter;
use crate::error::excerpt;
use crate::names::{composed, is_metadata};
use crate::tree::{Content, File, Folder, MAX_LINK_BYTES, Node, Tree};
use crate::{Error, MAX_UNZIPPED_BYTES, program};

/// Zips that together must fit Lambda's size limit, each in its own folder of one tree.
pub struct Unzipped<'a> {
    pub tree: Tree<Data<'a>>,
    /// The first path that a zip holds twice, with different contents.
    pub duplicate: Option<PathBuf>,
    room: u64,
}

impl<'a> Unzipped<'a> {
    pub fn new() -> Self {
        Self {
            tree: Tree::new(),
            duplicate: None,
            room: MAX_UNZIPPED_BYTES,
        }
    }

    /// Lists `zip` in a new, detached folder of the tree.
    pub fn add(&mut self, zip: &'a [u8]) -> Result<Folder, Error> {
        self.check_sizes(zip)?;
        let top = self.tree.new_folder();
        for entry in directory::entries(zip)? {
            self.add_entry(top, &entry?)?;
        }
        let is_empty = self.tree.children(top).next().is_none();
        if is_empty { Err(Error::Empty) } else { Ok(top) }
    }

    /// Refuses a zip bomb before any of it is decompressed.
    fn check_sizes(&mut self, zip: &[u8]) -> Result<(), Error> {
        let mut counter = Counter::default();
        let mut extents: Vec<Range<usize>> = Vec::new();
        for entry in directory::entries(zip)? {
            let entry = entry?;
            counter.count(entry.name.len())?;
            self.room = (self.room.checked_sub(entry.size)).ok_or(Error::UnzippedTooLarge)?;
            extents.push(entry.extent);
        }
        extents.sort_unstable_by_key(|extent| extent.start);
        if extents.windows(2).any(|pair| pair[0].end > pair[1].start) {
            return Err(Error::BadZip("its entries overlap, as in a zip bomb"));
        }
        Ok(())
    }

    fn add_entry(&mut self, top: Folder, entry: &Entry<'a>) -> Result<(), Error> {
        let Some(path) = clean_path(&entry.name)? else {
            return Ok(());
        };
        let kind = (entry.unix_mode).map(|mode| FileType::from_raw_mode(mode.into()));
        let is_marked = entry.marked_as_folder || kind == Some(FileType::Directory);
        if entry.name.ends_with(['/', '\\']) || (is_marked && entry.size == 0) {
            return self.tree.make_folders(top, &path).map(drop);
        }
        let (folder, name) = self.tree.make_parent(top, &path)?;
        let content = Data::of(entry)?;
        let node = if kind == Some(FileType::Symlink) {
            Node::Link(link_target(&content, &path)?)
        } else {
            Node::File(File {
                executable: executable(entry, &content, &path)?,
                content,
                size: entry.size,
                modified: entry.modified,
            })
        };
        match (self.tree.get(folder, name), &node) {
            (None, _) => {}
            (Some(Node::Folder(_)), _) => return Err(Error::Clash(path)),
            (Some(Node::File(old)), Node::File(new)) if old.content.looks_same_as(&new.content) => {
            }
            (Some(_), _) => drop(self.duplicate.get_or_insert_with(|| path.clone())),
        }
        self.tree.insert(folder, name, node).map(drop)
    }
}

/// Converts an entry's name to a Linux path. Returns `None` for a file manager's metadata.
fn clean_path(name: &str) -> Result<Option<PathBuf>, Error> {
    let name = composed(name);
    let parts = (name.split(['/', '\\'])).filter(|part| !["", "."].contains(part));
    let is_absolute = matches!(
        name.as_bytes(),
        [b'/' | b'\\', _, ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..]
    );
    if is_absolute || parts.clone().any(|part| part == "..") {
        return Err(Error::Escapes(excerpt(&name).into()));
    }
    Ok((!parts.clone().any(is_metadata)).then(|| parts.collect()))
}

fn link_target(content: &Data, path: &Path) -> Result<PathBuf, Error> {
    let target = (content.head(MAX_LINK_BYTES as u64 + 1)).map_err(Error::damaged(path))?;
    Ok(match str::from_utf8(&target) {
        Ok(text) => composed(text).replace('\\', "/").into(),
        Err(_) => OsStr::from_bytes(&target).into(),
    })
}

fn executable(entry: &Entry, content: &Data, path: &Path) -> Result<bool, Error> {
    match entry.unix_mode {
        Some(mode) => Ok(mode & 0o111 != 0),
        None => (content.head(program::HEAD_BYTES))
            .map(|head| program::is_program(&head))
            .map_err(Error::damaged(path)),
    }
}
