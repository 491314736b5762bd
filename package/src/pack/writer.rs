//! Writes a tree as a zip that depends only on names, contents and executable bits.

use std::io::{self, Cursor, Read};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use crate::disk::Local;
use crate::tree::{Content, Folder, Node, Tree};
use crate::{Error, MAX_UNZIPPED_BYTES};

pub fn zip(tree: &Tree<Local>, top: Folder) -> Result<Vec<u8>, Error> {
    let sizes = tree.walk(top).map(|(_, node)| match node {
        Node::File(file) => file.size,
        Node::Link(target) => target.as_os_str().len() as u64,
        Node::Folder(_) => 0,
    });
    if sizes.sum::<u64>() > MAX_UNZIPPED_BYTES {
        return Err(Error::UnzippedTooLarge);
    }
    if tree.children(top).next().is_none() {
        return Err(Error::Empty);
    }
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .last_modified_time(DateTime::default());
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (path, node) in tree.walk(top) {
        let name = path.to_string_lossy();
        let mut add = || -> io::Result<()> {
            match node {
                Node::Folder(_) => zip.add_directory(&*name, options)?,
                Node::Link(target) => zip.add_symlink(&*name, target.to_string_lossy(), options)?,
                Node::File(file) => {
                    zip.start_file(&*name, options.unix_permissions(file.mode()))?;
                    io::copy(&mut file.content.open()?.take(file.size), &mut zip)?;
                }
            }
            Ok(())
        };
        add().map_err(Error::reading(&path))?;
    }
    let zip = zip.finish().map_err(Error::writing(Path::new("the zip")))?;
    Ok(zip.into_inner())
}
