//! Merges an image's layers into the tree that a container sees.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use super::archive::{Archive, Member, normalised};
use super::manifest::Image;
use super::stream::{Hashed, check_digest, damaged, decompressed, each_entry};
use crate::bounds::{Counter, check_path};
use crate::error::excerpt;
use crate::tree::{FIXED_TIME, File, Node, ROOT, Tree};
use crate::{Error, MAX_IMAGE_BYTES};

/// Where a file's bytes are. Hard links share a source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A layer, and the number of an entry in it.
    Layer(Member, usize),
    Fixed(&'static str),
}

/// The change that a layer makes at one path.
enum Change {
    Folder,
    File(File<Source>),
    Link(PathBuf),
    HardLink(PathBuf),
    /// A device or a pipe, which is dropped, but still hides what was there.
    Special,
    Whiteout,
    /// Hides all that lower layers have in this folder.
    Opaque,
}

type Changes = Vec<(PathBuf, Change)>;

/// Merges the layers, reading each one once and checking its digest.
pub fn merge(archive: &Archive, image: &Image) -> Result<Tree<Source>, Error> {
    let mut room = MAX_IMAGE_BYTES;
    let mut counter = Counter::default();
    let mut scanned = BTreeMap::new();
    let members = image.layers.iter().map(|layer| layer.member).collect();
    archive.read(&members, |member, blob| {
        let mut scan = |tar: &mut dyn Read| scan(member, tar, &mut room, &mut counter);
        let (changes, digest) = if image.digests_are_of_tars {
            let mut tar = Hashed::new(decompressed(blob)?);
            (scan(&mut tar)?, tar.digest()?)
        } else {
            let mut blob = Hashed::new(blob);
            let changes = scan(&mut decompressed(&mut blob)?)?;
            (changes, blob.digest()?)
        };
        scanned.insert(member, (changes, digest));
        Ok(())
    })?;
    let mut tree = Tree::new();
    // A layer may be listed many times, and links may make its paths longer.
    let mut counter = Counter::default();
    for layer in &image.layers {
        let (changes, digest) = &scanned[&layer.member];
        check_digest(&layer.digest, digest)?;
        // Whiteouts apply to lower layers only, whatever their position within their own layer.
        for (path, change) in changes {
            hide(&mut tree, path, change);
        }
        for (path, change) in changes {
            counter.count(add(&mut tree, path, change)?.as_os_str().len())?;
        }
    }
    Ok(tree)
}

fn scan(
    member: Member,
    tar: &mut dyn Read,
    room: &mut u64,
    counter: &mut Counter,
) -> Result<Changes, Error> {
    let mut changes = Vec::new();
    each_entry(tar, room, |number, entry| {
        let path = inside_image(&entry.path().map_err(damaged)?)?;
        let target = entry.link_name().map_err(damaged)?.unwrap_or_default();
        counter.count(path.as_os_str().len() + target.as_os_str().len())?;
        let Some(name) = path.file_name().map(OsStr::as_bytes) else {
            return Ok(());
        };
        let header = entry.header();
        if let Some(hidden) = name.strip_prefix(b".wh.") {
            let (name, change) = match hidden {
                b".wh..opq" => (OsStr::new(""), Change::Opaque),
                _ => (OsStr::from_bytes(hidden), Change::Whiteout),
            };
            changes.push((path.with_file_name(name), change));
            return Ok(());
        }
        let change = match header.entry_type() {
            EntryType::XGlobalHeader => return Ok(()),
            EntryType::Directory => Change::Folder,
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => Change::Folder,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let modified = header.mtime().ok().and_then(|it| u32::try_from(it).ok());
                Change::File(File {
                    content: Source::Layer(member, number),
                    size: entry.size(),
                    executable: header.mode().is_ok_and(|mode| mode & 0o111 != 0),
                    modified: modified.map_or(FIXED_TIME, i64::from),
                })
            }
            EntryType::Symlink => Change::Link(target.into_owned()),
            EntryType::Link => Change::HardLink(inside_image(&target)?),
            _ => Change::Special,
        };
        changes.push((path, change));
        Ok(())
    })?;
    Ok(changes)
}

fn inside_image(path: &Path) -> Result<PathBuf, Error> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(Error::Escapes(excerpt(&path.to_string_lossy()).into()));
    }
    let path = normalised(path);
    check_path(&path).map(|()| path)
}

/// Applies a whiteout. It follows no link: a folder that replaces a link must not empty its target.
fn hide(tree: &mut Tree<Source>, path: &Path, change: &Change) -> Option<()> {
    match change {
        Change::Opaque => drop(tree.drain(tree.folder(ROOT, path)?)),
        Change::Whiteout => {
            drop(tree.remove(tree.folder(ROOT, path.parent()?)?, path.file_name()?))
        }
        _ => {}
    }
    Some(())
}

/// Applies a change that is not a whiteout, and returns the real path that was changed.
fn add(tree: &mut Tree<Source>, path: &Path, change: &Change) -> Result<PathBuf, Error> {
    if matches!(change, Change::Whiteout | Change::Opaque) {
        return Ok(path.to_owned());
    }
    let real = with_real_parent(tree, path)?;
    let (folder, name) = tree.make_parent(ROOT, &real)?;
    let node = match change {
        Change::Folder if tree.folder(folder, name).is_some() => return Ok(real),
        Change::Folder => Some(Node::Folder(tree.new_folder())),
        Change::File(file) => Some(Node::File(file.clone())),
        Change::Link(target) => Some(Node::Link(target.clone())),
        Change::HardLink(target) => linked(tree, &with_real_parent(tree, target)?),
        Change::Special | Change::Whiteout | Change::Opaque => None,
    };
    match node {
        Some(node) => tree.insert(folder, name, node)?,
        None => tree.remove(folder, name),
    };
    Ok(real)
}

/// The node that a hard link copies. `None` if the target is a folder or was dropped, like a
/// device.
fn linked(tree: &Tree<Source>, real: &Path) -> Option<Node<Source>> {
    let node = tree.get(tree.folder(ROOT, real.parent()?)?, real.file_name()?)?;
    (!matches!(node, Node::Folder(_))).then(|| node.clone())
}

/// Resolves links in the parent of `path` only: an entry replaces a link that has its own name.
pub fn with_real_parent(tree: &Tree<Source>, path: &Path) -> Result<PathBuf, Error> {
    let real = || Some(tree.resolve(path.parent()?)?.join(path.file_name()?));
    real().ok_or_else(|| Error::link_loop(path))
}
