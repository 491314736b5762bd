//! The initramfs: the agent, and what it needs before any drive is mounted.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use cpio::newc::{self, ModeFileType};
use elf::ElfBytes;
use elf::abi::{EM_X86_64, PT_INTERP};
use elf::endian::LittleEndian;

use crate::cache::{Cache, Entry};
use crate::error::{Error, IoContext};
use crate::{Kernel, Progress, files, launchers, program};

/// Part of the cache key. Raise it when a code change gives another result from the same inputs.
const REVISION: &str = "1";
const ARCHIVE: &str = "initramfs.cpio";
/// Where the dynamic loader of Debian and Ubuntu looks without a cache.
const LIBRARY_DIR: &str = "lib/x86_64-linux-gnu";

/// An uncompressed cpio archive of `/init` and its libraries, `/dev/console`,
/// `/modules` and `/launchers`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Initramfs {
    /// Changes whenever the archive does.
    pub id: String,
    /// The archive.
    pub path: PathBuf,
}

pub(crate) fn get(
    cache: &Cache,
    kernel: &Kernel,
    agent: &Path,
    progress: &dyn Progress,
) -> Result<Initramfs, Error> {
    // Read once, so that the archive holds the same bytes that were hashed for the cache key.
    let init = fs::read(agent).context("read the guest agent", agent)?;
    let recipe = launchers::digest().with(REVISION).with(&kernel.id);
    let slot = cache.slot("initramfs", recipe.with(&init));

    let Entry { id, dir } = slot.get_or_build(progress, |dirs| {
        progress.step("building the initramfs");
        let mut archive = Archive::default();
        for (path, source) in shared_libraries(agent, &init)? {
            archive.copy(path, &source, true)?;
        }
        archive.add("init".into(), init, true);
        archive.insert("dev/console".into(), Node::Console);
        archive.insert("modules".into(), Node::Folder);
        for module in fs::read_dir(&kernel.modules).context("list", &kernel.modules)? {
            let module = module.context("list", &kernel.modules)?;
            let path = Path::new("modules").join(module.file_name());
            archive.copy(path, &module.path(), false)?;
        }
        for file in launchers::FILES {
            let path = Path::new("launchers").join(file.path);
            archive.add(path, file.bytes.to_vec(), file.executable);
        }
        let path = dirs.out.join(ARCHIVE);
        archive.write(&path).context("write", &path)?;
        Ok(vec![ARCHIVE.to_owned()])
    })?;
    let path = dir.join(ARCHIVE);
    Ok(Initramfs { id, path })
}

/// The agent's loader and libraries, as paths in the guest and on the host.
fn shared_libraries(agent: &Path, bytes: &[u8]) -> Result<Vec<(PathBuf, PathBuf)>, Error> {
    let unusable = |problem: &str| Error::Agent {
        path: agent.to_owned(),
        problem: problem.to_owned(),
    };
    let elf = ElfBytes::<LittleEndian>::minimal_parse(bytes)
        .ok()
        .filter(|elf| elf.ehdr.e_machine == EM_X86_64)
        .ok_or_else(|| unusable("is not an x86-64 Linux program"))?;
    let mut segments = elf.segments().into_iter().flatten();
    let Some(segment) = segments.find(|segment| segment.p_type == PT_INTERP) else {
        return Ok(Vec::new());
    };
    let loader = elf
        .segment_data(&segment)
        .ok()
        .and_then(|name| str::from_utf8(name).ok()?.strip_suffix('\0'))
        .filter(|name| name.starts_with('/'))
        .ok_or_else(|| unusable("names no dynamic loader"))?;

    let agent = std::path::absolute(agent).context("resolve", agent)?;
    let mut list = Command::new(loader);
    list.env_remove("LD_PRELOAD").arg("--list").arg(agent);
    let listing = program::run(&mut list)?;

    let mut libraries = vec![(loader[1..].into(), loader.into())];
    for line in String::from_utf8_lossy(&listing).lines() {
        // NAME => PATH (ADDRESS)
        if let Some((name, rest)) = line.trim().split_once(" => ")
            && let Some((source, _)) = rest.rsplit_once(" (")
            && name != loader
        {
            libraries.push((Path::new(LIBRARY_DIR).join(name), source.into()));
        }
    }
    Ok(libraries)
}

enum Node {
    Folder,
    File { bytes: Vec<u8>, executable: bool },
    Console,
}

/// The archive's entries, sorted by path, which puts each folder before its contents.
#[derive(Default)]
struct Archive(BTreeMap<PathBuf, Node>);

impl Archive {
    fn insert(&mut self, path: PathBuf, node: Node) {
        let parents = path.ancestors().skip(1);
        for parent in parents.filter(|parent| parent.file_name().is_some()) {
            self.0.insert(parent.to_owned(), Node::Folder);
        }
        self.0.insert(path, node);
    }

    fn add(&mut self, path: PathBuf, bytes: Vec<u8>, executable: bool) {
        self.insert(path, Node::File { bytes, executable });
    }

    fn copy(&mut self, path: PathBuf, source: &Path, executable: bool) -> Result<(), Error> {
        self.add(path, fs::read(source).context("read", source)?, executable);
        Ok(())
    }

    fn write(&self, destination: &Path) -> io::Result<()> {
        let mut out = BufWriter::new(File::create(destination)?);
        for (inode, (path, node)) in (1..).zip(&self.0) {
            let header = newc::Builder::new(&path.to_string_lossy()).ino(inode);
            let (header, kind, bytes) = match node {
                Node::Folder => (header.mode(0o755), ModeFileType::Directory, &[][..]),
                Node::File { bytes, executable } => {
                    let header = header.mode(files::public_mode(*executable));
                    (header, ModeFileType::Regular, bytes.as_slice())
                }
                Node::Console => {
                    let header = header.mode(0o600).rdev_major(5).rdev_minor(1);
                    (header, ModeFileType::Char, &[][..])
                }
            };
            let size = u32::try_from(bytes.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
            let mut entry = header.set_mode_file_type(kind).write(&mut out, size);
            entry.write_all(bytes)?;
            entry.finish()?;
        }
        newc::trailer(out)?.flush()
    }
}
