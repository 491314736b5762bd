//! Writes the files of an image's merged tree to disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::archive::Archive;
use super::layers::Source;
use super::stream::{decompressed, each_entry};
use crate::tree::{File, ROOT, Tree};
use crate::{Error, MAX_IMAGE_BYTES, disk};

/// Each file, with the paths that are hard links to it.
type Files<'t> = BTreeMap<Source, (&'t File<Source>, Vec<PathBuf>)>;

fn files(tree: &Tree<Source>) -> Files<'_> {
    let mut files = Files::new();
    for (path, file) in tree.files(ROOT) {
        let (shared, paths) = files.entry(file.content).or_insert((file, Vec::new()));
        // Hard links share a mode, and one of the names may have been made to run.
        if file.executable {
            *shared = file;
        }
        paths.push(path);
    }
    files
}

/// The bytes of disk that [`write()`] needs.
pub fn footprint(tree: &Tree<Source>) -> u64 {
    let files = files(tree);
    let others = (tree.walk(ROOT).count() - files.len()) as u64;
    let of_files = files.values().map(|(file, _)| disk::footprint(file.size));
    of_files.sum::<u64>() + (others + 1) * disk::footprint(1)
}

/// Creates `into`, as the image's root.
pub fn write(archive: &Archive, tree: &Tree<Source>, into: &Path) -> Result<(), Error> {
    let files = files(tree);
    let write = |source: Source, content: &mut dyn Read| {
        let Some((file, [first, others @ ..])) = files.get(&source).map(|it| (it.0, &it.1[..]))
        else {
            return Ok(());
        };
        disk::write_file(into, first, file, content)?;
        others.iter().try_for_each(|other| {
            fs::hard_link(into.join(first), into.join(other)).map_err(Error::writing(other))
        })
    };
    disk::write_tree_with(tree, ROOT, into, || {
        let mut layers = BTreeSet::new();
        for &source in files.keys() {
            match source {
                Source::Layer(member, _) => drop(layers.insert(member)),
                Source::Fixed(text) => write(source, &mut text.as_bytes())?,
            }
        }
        let mut room = MAX_IMAGE_BYTES;
        archive.read(&layers, |member, blob| {
            each_entry(&mut decompressed(blob)?, &mut room, |number, entry| {
                write(Source::Layer(member, number), entry)
            })
        })
    })
}
