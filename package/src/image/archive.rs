//! The outer tar, which holds an image's documents and layers.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use super::stream::{damaged, decompressed, each_entry};
use crate::bounds::Counter;
use crate::error::excerpt;
use crate::{Error, MAX_IMAGE_BYTES};

/// Many times the size of a real manifest or configuration.
const MAX_DOCUMENT_BYTES: u64 = 1 << 20;
const MAX_BYTES_OF_DOCUMENTS: u64 = 32 << 20;

/// Where a file lies in the tar, once that is decompressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Member {
    offset: u64,
    size: u64,
}

/// An index of an image archive. A compressed tar cannot be read from the middle, and may not fit
/// in memory. So one pass keeps its JSON documents, and a later pass reads its layers in order.
pub struct Archive<'a> {
    bytes: &'a [u8],
    members: HashMap<PathBuf, Member>,
    documents: HashMap<Member, Vec<u8>>,
}

impl<'a> Archive<'a> {
    pub fn index(bytes: &'a [u8]) -> Result<Self, Error> {
        if bytes.len() as u64 > MAX_IMAGE_BYTES {
            return Err(Error::ImageTooLarge);
        }
        let mut members = HashMap::new();
        let mut documents = HashMap::new();
        let mut links = Vec::new();
        let mut counter = Counter::default();
        let (mut room, mut document_room) = (MAX_IMAGE_BYTES, MAX_BYTES_OF_DOCUMENTS);
        let indexed = each_entry(&mut decompressed(bytes)?, &mut room, |_, entry| {
            let path = normalised(&entry.path().map_err(damaged)?);
            let target = entry.link_name().map_err(damaged)?.unwrap_or_default();
            counter.count(2 * path.as_os_str().len() + target.as_os_str().len())?;
            match entry.header().entry_type() {
                // `docker save` stores a repeated layer as a link to the first.
                EntryType::Symlink => {
                    links.push((normalised(&path.with_file_name(target.as_os_str())), path))
                }
                EntryType::Link => links.push((normalised(&target), path)),
                EntryType::Regular => {
                    let (offset, size) = (entry.raw_file_position(), entry.size());
                    members.insert(path, Member { offset, size });
                    if size <= MAX_DOCUMENT_BYTES.min(document_room) {
                        let mut content = Vec::new();
                        entry.read_to_end(&mut content).map_err(damaged)?;
                        if let [b'{' | b'[', ..] = content.trim_ascii_start() {
                            document_room -= size;
                            documents.insert(Member { offset, size }, content);
                        }
                    }
                }
                _ => {}
            }
            Ok(())
        });
        match indexed {
            Err(Error::BadImage(_)) if members.is_empty() => return Err(Error::NotAnImage),
            other => other?,
        }
        for (target, path) in links {
            if let Some(&member) = members.get(&target) {
                members.insert(path, member);
            }
        }
        Ok(Self {
            bytes,
            members,
            documents,
        })
    }

    pub fn member(&self, name: &str) -> Result<Member, Error> {
        let member = self.members.get(&normalised(name.as_ref())).copied();
        member.ok_or_else(|| Error::BadImage(format!("it lacks {}", excerpt(name))))
    }

    pub fn document(&self, name: &str) -> Result<&[u8], Error> {
        let document = self.documents.get(&self.member(name)?).map(Vec::as_slice);
        let problem = || format!("{} is not JSON of a usual size", excerpt(name));
        document.ok_or_else(|| Error::BadImage(problem()))
    }

    /// Calls `visit` with each of `wanted`, in one pass.
    pub fn read(
        &self,
        wanted: &BTreeSet<Member>,
        mut visit: impl FnMut(Member, &mut dyn Read) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut tar = decompressed(self.bytes)?;
        let mut position = 0;
        for &member in wanted {
            let mut gap = tar.by_ref().take(member.offset.saturating_sub(position));
            io::copy(&mut gap, &mut io::sink()).map_err(damaged)?;
            let mut content = tar.by_ref().take(member.size);
            visit(member, &mut content)?;
            position = member.offset + member.size - content.limit();
        }
        Ok(())
    }
}

/// Resolves `.` and `..` in `path`, and removes any leading slash.
pub fn normalised(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => drop(plain.pop()),
            _ => {}
        }
    }
    plain
}
