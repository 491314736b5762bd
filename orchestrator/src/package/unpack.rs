//! From an untrusted zip to a folder.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use zip::ZipArchive;

use super::{MAX_ENTRIES, MAX_UNZIPPED_BYTES, too_large};

const MAX_LINK_BYTES: u64 = 4096;

/// Extracts `zip` into the new folder `into`, readable by every user.
pub fn unpack(zip: &[u8], into: &Path) -> Result<()> {
    let mut archive =
        ZipArchive::new(Cursor::new(zip)).context("the package is not a valid zip")?;
    ensure!(
        archive.len() <= MAX_ENTRIES,
        "the package has more than {MAX_ENTRIES} files"
    );
    ensure!(!archive.is_empty(), "the package is empty");
    fs::create_dir(into)?;
    let mut room = MAX_UNZIPPED_BYTES;
    let mut links = Vec::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).context("cannot read the package")?;
        let name = entry.name().replace('\\', "/");
        let path = into.join(relative_path(&name)?);
        // Stated sizes may lie, so the bytes that come out are counted too.
        ensure!(entry.size() <= room, too_large());
        let mut extract = || {
            if name.ends_with('/') {
                return Ok(fs::create_dir_all(&path)?);
            }
            fs::create_dir_all(path.parent().unwrap_or(into))?;
            let written = if entry.is_symlink() {
                let target = io::read_to_string(entry.by_ref().take(MAX_LINK_BYTES))?;
                let bytes = target.len() as u64;
                links.push((name.clone(), path.clone(), target));
                bytes
            } else {
                let runs = name == "bootstrap" || entry.unix_mode().unwrap_or(0) & 0o111 != 0;
                let mut options = File::options();
                options.write(true).create(true).truncate(true);
                let mut file = options.mode(if runs { 0o755 } else { 0o644 }).open(&path)?;
                io::copy(&mut entry.by_ref().take(room + 1), &mut file)?
            };
            room = room.checked_sub(written).ok_or_else(too_large)?;
            anyhow::Ok(())
        };
        extract().with_context(|| format!("cannot extract {name:?}"))?;
    }
    // Links come last, when every folder is there, so nothing is written through one.
    for (name, path, target) in links {
        symlink(target, path).with_context(|| format!("cannot extract the link {name:?}"))?;
    }
    Ok(())
}

fn relative_path(name: &str) -> Result<PathBuf> {
    ensure!(
        !name.starts_with('/') && name.split('/').all(|part| part != ".."),
        "the path {name:?} leaves the package"
    );
    Ok(name.split('/').filter(|part| *part != ".").collect())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;

    use tempfile::TempDir;
    use zip::ZipWriter;
    use zip::write::SimpleFileOptions;

    use super::*;

    /// Content that starts with `->` makes a link.
    fn unpacked(entries: &[(&str, &str)]) -> (TempDir, Result<()>) {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::default().unix_permissions(0o600);
        for (name, content) in entries {
            if let Some(target) = content.strip_prefix("->") {
                zip.add_symlink(*name, target, options).unwrap();
            } else {
                zip.start_file(*name, options).unwrap();
                zip.write_all(content.as_bytes()).unwrap();
            }
        }
        let dir = TempDir::new().unwrap();
        let outcome = unpack(zip.finish().unwrap().get_ref(), &dir.path().join("task"));
        (dir, outcome)
    }

    #[test]
    fn backslashes_links_and_a_bootstrap_without_its_run_bit_work() {
        let (dir, outcome) = unpacked(&[
            ("lib\\a.py", "A"),
            ("b.py", "->lib/a.py"),
            ("bootstrap", ""),
        ]);
        outcome.unwrap();
        assert_eq!(
            fs::read_to_string(dir.path().join("task/b.py")).unwrap(),
            "A"
        );
        let bootstrap = dir.path().join("task/bootstrap").metadata().unwrap();
        assert_ne!(bootstrap.permissions().mode() & 0o100, 0);
    }

    #[test]
    fn nothing_is_written_outside_the_folder() {
        for entries in [
            &[("../out", "x")][..],
            &[("a\\..\\..\\out", "x")],
            &[("up", "->.."), ("up/out", "x")],
            &[("up", "->.."), ("up/out", "->x")],
        ] {
            let (dir, outcome) = unpacked(entries);
            assert!(outcome.is_err(), "{entries:?}");
            assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1, "{entries:?}");
        }
    }

    #[test]
    fn a_packed_folder_comes_back_with_what_its_outside_links_lead_to() {
        let dir = TempDir::new().unwrap();
        let at = |path: &str| dir.path().join(path);
        fs::create_dir_all(at("source/.git")).unwrap();
        fs::write(at("common.py"), "shared").unwrap();
        fs::write(at("source/app.py"), "app").unwrap();
        symlink("../common.py", at("source/common.py")).unwrap();
        symlink("app.py", at("source/alias.py")).unwrap();
        symlink("../source/app.py", at("source/detour.py")).unwrap();
        symlink("nowhere", at("source/.#app.py")).unwrap();
        unpack(&crate::package::pack(&at("source")).unwrap(), &at("task")).unwrap();
        fs::remove_file(at("common.py")).unwrap();
        assert_eq!(fs::read_to_string(at("task/common.py")).unwrap(), "shared");
        assert_eq!(
            at("task/alias.py").read_link().unwrap(),
            Path::new("app.py")
        );
        assert_eq!(fs::read_to_string(at("task/detour.py")).unwrap(), "app");
        assert!(!at("task/.git").exists());
    }
}
