//! Files, folders and links in memory, where following a link cannot reach the host.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use crate::Error;
use crate::bounds::{Counter, check_path};

/// The most steps in resolving a path, which ends loops of links and bounds long chains.
const MAX_STEPS: usize = 256;

/// The longest target that a link can have.
pub const MAX_LINK_BYTES: usize = 4095;

/// The start of 1980, which is the earliest time that a zip can hold.
pub const FIXED_TIME: i64 = 315_532_800;

/// The source of a file's bytes.
pub trait Content {
    fn open(&self) -> io::Result<Box<dyn Read + '_>>;

    fn head(&self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// A folder of one tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Folder(usize);

/// The folder that absolute links start from.
pub const ROOT: Folder = Folder(0);

/// The package's path in the guest. Trees use the same path, so links resolve as in the guest.
pub const TASK: &str = "var/task";

/// Where the guest has the layers.
pub const OPT: &str = "opt";

#[derive(Debug, Clone)]
pub struct File<C> {
    pub content: C,
    pub size: u64,
    pub executable: bool,
    /// The modification time, in seconds since 1970.
    pub modified: i64,
}

impl<C> File<C> {
    /// Its permissions, on disk and in a zip.
    pub fn mode(&self) -> u32 {
        if self.executable { 0o755 } else { 0o644 }
    }
}

#[derive(Debug, Clone)]
pub enum Node<C> {
    Folder(Folder),
    File(File<C>),
    Link(PathBuf),
}

impl<C> Node<C> {
    pub fn as_folder(&self) -> Option<Folder> {
        match self {
            Self::Folder(folder) => Some(*folder),
            _ => None,
        }
    }

    pub fn as_file(&self) -> Option<&File<C>> {
        match self {
            Self::File(file) => Some(file),
            _ => None,
        }
    }
}

/// One map holds all folders' entries, so that a folder costs no more than a file.
pub struct Tree<C> {
    nodes: BTreeMap<(Folder, OsString), Node<C>>,
    last_folder: usize,
    counter: Counter,
}

impl<C> Tree<C> {
    pub fn new() -> Self {
        Self {
            nodes: BTreeMap::new(),
            last_folder: ROOT.0,
            counter: Counter::default(),
        }
    }

    /// Creates an empty folder that is not yet attached to any parent.
    pub fn new_folder(&mut self) -> Folder {
        self.last_folder += 1;
        Folder(self.last_folder)
    }

    pub fn get(&self, folder: Folder, name: impl AsRef<OsStr>) -> Option<&Node<C>> {
        self.nodes.get(&(folder, name.as_ref().to_owned()))
    }

    /// The real folder at `path`, following no link.
    pub fn folder(&self, from: Folder, path: impl AsRef<Path>) -> Option<Folder> {
        let step = |folder, name| self.get(folder, name)?.as_folder();
        path.as_ref().iter().try_fold(from, step)
    }

    /// The folder's entries, in order of name.
    pub fn children(&self, folder: Folder) -> impl Iterator<Item = (&OsStr, &Node<C>)> {
        let range = (folder, OsString::new())..(Folder(folder.0 + 1), OsString::new());
        (self.nodes.range(range)).map(|((_, name), node)| (name.as_os_str(), node))
    }

    pub fn named(&self, folder: Folder) -> impl Iterator<Item = (&str, &Node<C>)> {
        (self.children(folder)).filter_map(|(name, node)| Some((name.to_str()?, node)))
    }

    /// All that is under `top`, each folder before its contents, following no link.
    pub fn walk(&self, top: Folder) -> impl Iterator<Item = (PathBuf, &Node<C>)> {
        let mut open = vec![(PathBuf::new(), self.children(top))];
        std::iter::from_fn(move || {
            loop {
                let (parent, children) = open.last_mut()?;
                let Some((name, node)) = children.next() else {
                    open.pop();
                    continue;
                };
                let path = parent.join(name);
                if let Node::Folder(folder) = node {
                    open.push((path.clone(), self.children(*folder)));
                }
                return Some((path, node));
            }
        })
    }

    /// The files among [`Self::walk`].
    pub fn files(&self, top: Folder) -> impl Iterator<Item = (PathBuf, &File<C>)> {
        self.walk(top)
            .filter_map(|(path, node)| Some((path, node.as_file()?)))
    }

    /// Inserts `node`, and returns the node that it replaces.
    pub fn insert(
        &mut self,
        folder: Folder,
        name: impl AsRef<OsStr>,
        node: Node<C>,
    ) -> Result<Option<Node<C>>, Error> {
        let name = name.as_ref();
        let mut target_bytes = 0;
        if let Node::Link(target) = &node {
            let target = target.as_os_str().as_encoded_bytes();
            if !(1..=MAX_LINK_BYTES).contains(&target.len()) || target.contains(&0) {
                return Err(Error::bad_path(name.as_ref(), "is a link to no valid path"));
            }
            target_bytes = target.len();
        }
        self.counter.count(name.len() + target_bytes)?;
        Ok(self.nodes.insert((folder, name.to_owned()), node))
    }

    pub fn remove(&mut self, folder: Folder, name: impl AsRef<OsStr>) -> Option<Node<C>> {
        self.nodes.remove(&(folder, name.as_ref().to_owned()))
    }

    /// Empties `folder`, and returns what it held.
    pub fn drain(&mut self, folder: Folder) -> Vec<(OsString, Node<C>)> {
        let names: Vec<_> = self.children(folder).map(|it| it.0.to_owned()).collect();
        let entries = names.into_iter().map(|name| (folder, name));
        let entries = entries.filter_map(|key| self.nodes.remove_entry(&key));
        entries.map(|((_, name), node)| (name, node)).collect()
    }

    /// Makes each folder of `path` that is missing. A file or a link in the way is an error.
    pub fn make_folders(&mut self, from: Folder, path: impl AsRef<Path>) -> Result<Folder, Error> {
        let path = path.as_ref();
        check_path(path)?;
        let mut folder = from;
        for (depth, name) in path.iter().enumerate() {
            folder = match self.get(folder, name) {
                Some(Node::Folder(inner)) => *inner,
                Some(_) => return Err(Error::Clash(path.iter().take(depth + 1).collect())),
                None => {
                    let inner = self.new_folder();
                    self.insert(folder, name, Node::Folder(inner))?;
                    inner
                }
            };
        }
        Ok(folder)
    }

    /// Creates the parent folders of `path`. Returns the innermost one, and the path's last name.
    pub fn make_parent<'p>(
        &mut self,
        from: Folder,
        path: &'p Path,
    ) -> Result<(Folder, &'p OsStr), Error> {
        check_path(path)?;
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => Ok((self.make_folders(from, parent)?, name)),
            _ => Err(Error::bad_path(path, "has no name")),
        }
    }

    /// Moves the contents of `upper` into `lower`. Folders are merged, and other entries replaced.
    pub fn overlay(&mut self, lower: Folder, upper: Folder) {
        let entries = self.drain(upper);
        let replaces_source = entries.iter().any(|(name, _)| {
            name.as_encoded_bytes().ends_with(b".py") && self.get(lower, name).is_some()
        });
        // Bytecode of the old source would be trusted if the size and time happened to match.
        if replaces_source {
            self.remove(lower, "__pycache__");
        }
        for (name, node) in entries {
            match (self.folder(lower, &name), node) {
                (Some(lower), Node::Folder(upper)) => self.overlay(lower, upper),
                (_, node) => drop(self.nodes.insert((lower, name), node)),
            }
        }
    }

    /// Where `path` leads from the root once its links are followed, whether or not
    /// anything is there. The result is relative and has no link in it.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let mut ahead = vec![path.as_ref().components()];
        let mut real = PathBuf::new();
        let mut folders = Vec::new();
        for _ in 0..MAX_STEPS {
            let Some(parts) = ahead.last_mut() else {
                return Some(real);
            };
            match parts.next() {
                None => drop(ahead.pop()),
                Some(Component::CurDir | Component::Prefix(_)) => {}
                Some(Component::RootDir) => {
                    real.clear();
                    folders.clear();
                }
                Some(Component::ParentDir) => {
                    real.pop();
                    folders.pop();
                }
                Some(Component::Normal(name)) => {
                    let folder = folders.last().copied().unwrap_or(Some(ROOT));
                    match folder.and_then(|folder| self.get(folder, name)) {
                        Some(Node::Link(target)) => ahead.push(target.components()),
                        node => {
                            real.push(name);
                            folders.push(node.and_then(Node::as_folder));
                        }
                    }
                }
            }
        }
        None
    }

    /// The file that `path` leads to from the root, with its real path.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<(PathBuf, &File<C>)> {
        let real = self.resolve(path)?;
        let node = self.get(self.folder(ROOT, real.parent()?)?, real.file_name()?)?;
        Some((real, node.as_file()?))
    }

    /// Like [`Self::file`], but mutable and without the path.
    pub fn file_mut(&mut self, path: impl AsRef<Path>) -> Option<&mut File<C>> {
        let real = self.resolve(path)?;
        let folder = self.folder(ROOT, real.parent()?)?;
        let key = (folder, real.file_name()?.to_owned());
        match self.nodes.get_mut(&key)? {
            Node::File(file) => Some(file),
            _ => None,
        }
    }
}
