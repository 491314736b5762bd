//! Reads a runtime's files into the page cache before the base snapshot is taken,
//! so that every function shares them instead of holding them in its own diff.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::platform::Layout;

/// A file beside each launcher that lists paths in the root image. A folder means its files.
const LIST: &str = "preload.txt";

/// Reads the files that the launchers list, in each root image that has them.
pub fn runtime_files(layout: &Layout) -> io::Result<()> {
    let mut roots = std::iter::once(&layout.root).chain(&layout.more_roots);
    roots.try_for_each(|root| listed_files(&layout.launchers, root))
}

fn listed_files(launchers: &Path, root: &Path) -> io::Result<()> {
    for launcher in fs::read_dir(launchers)? {
        let list = fs::read_to_string(launcher?.path().join(LIST)).unwrap_or_default();
        for listed in list.lines().filter_map(|line| line.strip_prefix('/')) {
            let path = root.join(listed);
            match fs::read_dir(&path) {
                Ok(mut entries) => entries.try_for_each(|entry| read_through(&entry?.path()))?,
                Err(_) => read_through(&path)?,
            }
        }
    }
    Ok(())
}

fn read_through(path: &Path) -> io::Result<()> {
    if path.is_file() {
        io::copy(&mut File::open(path)?, &mut io::sink())?;
    }
    Ok(())
}
