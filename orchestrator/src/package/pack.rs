//! From a file, a folder or a zip to a zip.

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{MAX_UNZIPPED_BYTES, too_large};

type Writer = ZipWriter<Cursor<Vec<u8>>>;

/// Zips what is at `path`, unless it is a zip already.
pub fn pack(path: &Path) -> Result<Vec<u8>> {
    let pack = || {
        let mut zip = Writer::new(Cursor::default());
        let mut room = MAX_UNZIPPED_BYTES;
        let found = path.metadata()?;
        if found.is_dir() {
            add_folder(&mut zip, path, &mut room)?;
        } else if is_zip(path)? {
            ensure!(found.len() <= room, too_large());
            return Ok(fs::read(path)?);
        } else {
            let name = lone_file_name(path)?;
            let is_archive = [".tar", ".gz", ".tgz", ".xz", ".zst", ".7z"]
                .iter()
                .any(|end| name.ends_with(end));
            ensure!(
                !is_archive,
                "the only archive that fcfaas opens is a zip; pass the unpacked folder"
            );
            add_file(&mut zip, path, &name, &mut room)?;
        }
        Ok(zip.finish()?.into_inner())
    };
    pack().with_context(|| format!("cannot package {}", path.display()))
}

fn is_zip(path: &Path) -> Result<bool> {
    let mut magic = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut magic)?;
    let named_so = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("zip"));
    Ok(named_so || magic == b"PK\x03\x04")
}

fn lone_file_name(path: &Path) -> Result<String> {
    let name = path.file_name().and_then(|name| name.to_str());
    Ok(name.context("its name is not UTF-8")?.to_owned())
}

fn add_folder(zip: &mut Writer, folder: &Path, room: &mut u64) -> Result<()> {
    // The guest cannot follow a link out of the package, so such a link brings its target.
    let mut entries = WalkDir::new(folder)
        .min_depth(1)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git");
    while let Some(entry) = entries.next() {
        let entry = match entry {
            // A link to nothing, such as an editor's lock, has nothing to bring.
            Err(error)
                if error
                    .io_error()
                    .is_some_and(|it| it.kind() == ErrorKind::NotFound) =>
            {
                continue;
            }
            entry => entry.map_err(|error| anyhow!("{error}"))?,
        };
        let (path, is_dir) = (entry.path(), entry.file_type().is_dir());
        let name = path.strip_prefix(folder)?.to_str();
        let name = name.with_context(|| format!("the name {} is not UTF-8", path.display()))?;
        if entry.path_is_symlink() && stays_inside(&path.read_link()?, entry.depth() - 1) {
            zip.add_symlink(name, path.read_link()?.to_string_lossy(), options())?;
            if is_dir {
                entries.skip_current_dir();
            }
        } else if is_dir {
            zip.add_directory(name, options())?;
        } else {
            add_file(zip, path, name, room).with_context(|| format!("cannot add {name}"))?;
        }
    }
    Ok(())
}

/// Whether a link that is `depth` folders down never climbs out of the package.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.components().try_fold(depth, step).is_some()
}

fn add_file(zip: &mut Writer, path: &Path, name: &str, room: &mut u64) -> Result<()> {
    let found = path.metadata()?;
    if !found.is_file() {
        bail!("it is not a regular file");
    }
    *room = room.checked_sub(found.len()).ok_or_else(too_large)?;
    zip.start_file(name, options().unix_permissions(found.mode()))?;
    io::copy(&mut File::open(path)?.take(found.len()), zip)?;
    Ok(())
}

fn options() -> SimpleFileOptions {
    SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(1))
}
