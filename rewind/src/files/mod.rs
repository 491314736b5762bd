//! The scratch folders, and files that are open but have no name.
//!
//! No task runs while these are walked, and parents are put right before their
//! children, so no path here can lead through a link that the process made.

pub(crate) mod inode;
mod watcher;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use self::inode::{Attributes, Contents, Identity, identity};
use self::watcher::{Watch, Watcher};
use crate::Pid;
use crate::error::{Result, Step, irreversible};
use crate::journal::Journal;

/// The most bytes of files to copy. The copies are outside the process's memory limit.
const MAX_COPIED_BYTES: u64 = 16 * 1024 * 1024;
const CAPTURE: &str = "copy the scratch files";
const RESTORE: &str = "restore the scratch files";

/// The inodes that the process holds at the checkpoint.
#[derive(Default)]
pub(crate) struct HeldInodes {
    /// Inodes that are open, mapped or the working directory, and so cannot be recreated.
    pub pinned: BTreeSet<Identity>,
    /// Inodes that can be written through a mapping, which raises no inotify event.
    pub writable: BTreeSet<Identity>,
    /// Paths under `/proc` to the open files that have no name.
    pub nameless: Vec<PathBuf>,
}

pub(crate) struct Files {
    root: PathBuf,
    /// Parents come before their children.
    entries: Vec<Entry>,
    watcher: Watcher,
    pub devices: Vec<u64>,
}

struct Entry {
    path: PathBuf,
    identity: Identity,
    kind: Kind,
    attributes: Attributes,
    nameless: bool,
    replaceable: bool,
    /// The inode's inotify watch, or `None` if it must be checked at every rewind.
    watch: Option<Watch>,
}

enum Kind {
    /// The names in the folder, in the order in which the kernel lists them.
    Folder(Vec<OsString>),
    /// A regular file, with a copy of its contents unless they are too large.
    File(Option<Contents>),
    Link(PathBuf),
    /// A socket or a FIFO.
    Other,
}

impl Files {
    pub fn capture(pid: Pid, scratch: &[&Path], held: &HeldInodes) -> Result<Self> {
        let root = PathBuf::from(format!("/proc/{pid}/root"));
        let mut files = Self {
            root,
            entries: Vec::new(),
            watcher: Watcher::new(),
            devices: Vec::new(),
        };
        let mut budget = MAX_COPIED_BYTES;
        for path in &held.nameless {
            files.add(path.clone(), true, held, &mut budget)?;
        }
        for folder in scratch {
            let mut paths = vec![files.root.join(folder.strip_prefix("/").unwrap_or(folder))];
            let device = fs::metadata(&paths[0]).step(CAPTURE)?.dev();
            files.devices.push(device);
            while let Some(path) = paths.pop() {
                let entry = files.add(path, false, held, &mut budget)?;
                if let Kind::Folder(names) = &entry.kind {
                    paths.extend(names.iter().map(|name| entry.path.join(name)));
                }
            }
        }
        Ok(files)
    }

    fn add(
        &mut self,
        path: PathBuf,
        nameless: bool,
        held: &HeldInodes,
        budget: &mut u64,
    ) -> Result<&Entry> {
        let metadata = stat(&path, nameless).step(CAPTURE)?;
        let identity = identity(&metadata);
        let kind = Kind::capture(&path, &metadata, budget).step(CAPTURE)?;
        let watched = !nameless && !held.writable.contains(&identity);
        let watch = watched.then(|| self.watcher.watch(&path)).flatten();
        if watch.is_none() && matches!(kind, Kind::File(None)) {
            let name = shown(&self.root, &path);
            irreversible!("init left {name} in use, and it is too large to copy");
        }
        let linked = !metadata.is_dir() && metadata.nlink() > 1;
        self.entries.push(Entry {
            attributes: Attributes::capture(&path, metadata).step(CAPTURE)?,
            replaceable: !linked && !held.pinned.contains(&identity),
            path,
            identity,
            kind,
            nameless,
            watch,
        });
        Ok(&self.entries[self.entries.len() - 1])
    }

    /// Restores the files that changed. The journal reveals what inotify misses: access times, and
    /// a mapped write to a file in flight on a Unix socket, which the kernel closes only later.
    pub fn restore(&mut self, journal: &Journal) -> Result<()> {
        let fired = self.watcher.take_changes();
        let is_suspect = |entry: &Entry| match (&fired, entry.watch) {
            _ if journal.passed_files() && matches!(entry.kind, Kind::File(Some(_))) => true,
            (Some(fired), Some(watch)) => fired.contains(&watch),
            _ => true,
        };
        // When a folder is moved away, its children raise no event, so all must be checked.
        let is_folder = |entry: &&Entry| matches!(entry.kind, Kind::Folder(_));
        let any_moved = self.entries.iter().filter(is_folder).any(is_suspect);
        let mut touched = Vec::new();
        for (index, entry) in self.entries.iter_mut().enumerate() {
            let suspect = is_suspect(entry);
            let replaced = (suspect || any_moved) && !entry.is_in_place();
            if replaced {
                entry.recreate(&self.root)?;
                entry.watch = self.watcher.watch(&entry.path);
            }
            if suspect || replaced {
                entry.restore_contents(&self.root)?;
                touched.push(index);
            } else if journal.changed_attributes && !entry.has_its_access_time() {
                touched.push(index);
            }
        }
        for &index in &touched {
            self.entries[index].restore_order(&self.root)?;
        }
        // Last, since restoring a child changes its folder's times.
        for entry in touched.iter().map(|&index| &self.entries[index]) {
            entry.attributes.restore(&entry.path).step(RESTORE)?;
        }
        if !touched.is_empty() {
            self.watcher.take_changes();
        }
        Ok(())
    }
}

impl Kind {
    fn capture(path: &Path, metadata: &Metadata, budget: &mut u64) -> io::Result<Self> {
        Ok(if metadata.is_dir() {
            Self::Folder(names_in(path)?)
        } else if metadata.is_file() {
            Self::File(Contents::capture(path, metadata, budget)?)
        } else if metadata.is_symlink() {
            Self::Link(fs::read_link(path)?)
        } else {
            Self::Other
        })
    }
}

impl Entry {
    fn is_in_place(&self) -> bool {
        stat(&self.path, self.nameless).is_ok_and(|now| {
            // Some file systems give a deleted inode's number to the next.
            let same_kind = match &self.kind {
                Kind::Folder(_) => now.is_dir(),
                Kind::File(_) => now.is_file(),
                Kind::Link(target) => fs::read_link(&self.path).is_ok_and(|now| now == *target),
                Kind::Other => !(now.is_dir() || now.is_file() || now.is_symlink()),
            };
            same_kind && identity(&now) == self.identity
        })
    }

    fn has_its_access_time(&self) -> bool {
        stat(&self.path, self.nameless).is_ok_and(|now| self.attributes.has_access_time(&now))
    }

    /// Restores the order of a folder's listing. tmpfs lists names by age, so a request can reorder
    /// them by renaming.
    fn restore_order(&self, root: &Path) -> Result<()> {
        let Kind::Folder(names) = &self.kind else {
            return Ok(());
        };
        let is_in_order = || names_in(&self.path).map(|now| now == *names).step(RESTORE);
        if names.len() < 2 || is_in_order()? {
            return Ok(());
        }
        let mut spare = OsString::from(".");
        while names.contains(&spare) || spare.len() < 3 {
            spare.push("~");
        }
        let spare = self.path.join(spare);
        let renew = |name| {
            let path = self.path.join(name);
            fs::rename(&path, &spare).and_then(|()| fs::rename(&spare, &path))
        };
        names.iter().rev().try_for_each(renew).step(RESTORE)?;
        if !is_in_order()? {
            names.iter().try_for_each(renew).step(RESTORE)?;
        }
        if !is_in_order()? {
            let name = shown(root, &self.path);
            irreversible!("the request changed the order of {name}");
        }
        Ok(())
    }

    fn recreate(&mut self, root: &Path) -> Result<()> {
        remove(&self.path).step(RESTORE)?;
        let created = match &self.kind {
            Kind::Folder(_) if self.replaceable => fs::create_dir(&self.path),
            Kind::File(Some(_)) if self.replaceable => fs::File::create_new(&self.path).map(drop),
            Kind::Link(target) if self.replaceable => symlink(target, &self.path),
            _ => irreversible!(
                "the request moved or deleted {}, which init left and which cannot be made again; leave it in place",
                shown(root, &self.path)
            ),
        };
        let metadata = created.and_then(|()| fs::symlink_metadata(&self.path));
        self.identity = identity(&metadata.step(RESTORE)?);
        Ok(())
    }

    fn restore_contents(&mut self, root: &Path) -> Result<()> {
        match &mut self.kind {
            Kind::Folder(names) => {
                let kept: BTreeSet<_> = names.iter().collect();
                let current = names_in(&self.path).step(RESTORE)?;
                let mut new = current.iter().filter(|name| !kept.contains(name));
                new.try_for_each(|name| remove(&self.path.join(name)))
            }
            Kind::File(Some(contents)) => contents.restore(&self.path),
            Kind::File(None) => irreversible!(
                "the request opened {} for writing, and it is too large to keep a copy of; open it read-only",
                shown(root, &self.path)
            ),
            Kind::Link(_) | Kind::Other => Ok(()),
        }
        .step(RESTORE)
    }
}

fn stat(path: &Path, follow: bool) -> io::Result<Metadata> {
    if follow {
        fs::metadata(path)
    } else {
        fs::symlink_metadata(path)
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name()))
        .collect()
}

/// Removes whatever is at `path`. It goes by whole paths, so that a tree of absurd
/// depth is an error and not a stack overflow.
fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
            names_in(path)?
                .iter()
                .try_for_each(|name| remove(&path.join(name)))?;
            fs::remove_dir(path)
        }
        removed => removed,
    }
}

/// The path as the process knows it.
fn shown(root: &Path, path: &Path) -> String {
    let inside = path.strip_prefix(root);
    inside.map_or("a file with no name".to_owned(), |path| {
        format!("/{}", path.display())
    })
}
