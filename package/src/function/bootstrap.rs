//! Makes a custom runtime able to start, whichever system it was zipped on.

use std::path::{Path, PathBuf};

use super::{OPT, TASK};
use crate::tree::{Content, File, ROOT, Tree};
use crate::unzip::Data;
use crate::{Error, decode_text, program};

/// The limit on the total size of the scripts that are converted.
const MAX_SCRIPT_BYTES: u64 = 4 << 20;

/// Makes `bootstrap` executable, and converts it and the package's shell scripts to Unix text.
pub fn prepare(tree: &mut Tree<Data>) -> Result<(), Error> {
    let places = [TASK, OPT].map(|folder| Path::new(folder).join("bootstrap"));
    let path = places.into_iter().find(|path| tree.file(path).is_some());
    let path = path.ok_or(Error::NoBootstrap)?;
    let mut room = MAX_SCRIPT_BYTES;
    if let Some(file) = tree.file_mut(&path) {
        let head = (file.content.head(program::HEAD_BYTES)).map_err(Error::damaged(&path))?;
        program::check_platform("bootstrap", &head)?;
        file.executable = true;
        convert(file, &mut room).map_err(Error::damaged(&path))?;
    }
    for path in shell_scripts(tree) {
        if let Some(file) = tree.file_mut(&path) {
            convert(file, &mut room).map_err(Error::damaged(&path))?;
        }
    }
    Ok(())
}

fn shell_scripts(tree: &Tree<Data>) -> Vec<PathBuf> {
    let files = (tree.folder(ROOT, TASK).into_iter()).flat_map(|top| tree.files(top));
    let paths = files.map(|(path, _)| Path::new(TASK).join(path));
    let scripts = paths.filter(|path| path.extension().is_some_and(|end| end == "sh"));
    scripts.take(1000).collect()
}

/// Rewrites a script as UTF-8 with LF line ends, within the `room` bytes that remain. The kernel
/// and shells accept neither a byte order mark nor carriage returns.
fn convert(file: &mut File<Data>, room: &mut u64) -> std::io::Result<()> {
    let Some(left) = room.checked_sub(file.size) else {
        return Ok(());
    };
    *room = left;
    let Ok(mut text) = decode_text(file.content.head(u64::MAX)?) else {
        return Ok(());
    };
    // A script with Unix line ends may have carriage returns on purpose, as in an HTTP request.
    if text.split('\n').next().is_some_and(|it| it.ends_with('\r')) {
        text = text.replace("\r\n", "\n");
    }
    file.executable |= program::is_program(text.as_bytes());
    if (text.len() as u64) < file.size {
        file.size = text.len() as u64;
        file.content = Data::stored(text.into_bytes());
    }
    Ok(())
}
