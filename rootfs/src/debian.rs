//! Downloads and unpacks Debian's packages.

use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext};
use crate::{files, program};

/// A script, because `tools/lab` gets its kernel the same way.
const FETCH_DEBS: &[u8] = include_bytes!("../debian/fetch-debs");
const ARCHIVE_KEYS: &[u8] = include_bytes!("../debian/archive-keys.asc");

const MERGED_INTO_USR: &[&str] = &["bin", "lib", "lib64", "sbin"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// Debian 12.
    Bookworm,
    /// Debian 13.
    Trixie,
}

impl Release {
    pub(crate) fn codename(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        }
    }
}

/// Makes the links into `usr` that packages count on.
pub(crate) fn merge_usr(tree: &Path) -> Result<(), Error> {
    MERGED_INTO_USR.iter().try_for_each(|name| {
        let dir = tree.join("usr").join(name);
        files::create_dirs(&dir).context("create", &dir)?;
        files::symlink(&tree.join(name), &format!("usr/{name}"))
    })
}

pub(crate) struct Deb(PathBuf);

/// Downloads packages and all that they depend on, in order of name.
pub(crate) fn fetch_closure(
    scratch: &Path,
    release: Release,
    packages: &[&str],
) -> Result<Vec<Deb>, Error> {
    fetch(scratch, release, "closure", packages)
}

/// Downloads the kernel image that a metapackage currently names.
pub(crate) fn fetch_kernel(scratch: &Path, metapackage: &str) -> Result<Deb, Error> {
    let image = fetch(scratch, Release::Bookworm, "kernel", &[metapackage])?.pop();
    image.ok_or_else(|| Error::KernelPackage {
        problem: "names no image".into(),
    })
}

fn fetch(
    scratch: &Path,
    release: Release,
    mode: &str,
    packages: &[&str],
) -> Result<Vec<Deb>, Error> {
    program::find_program("apt-get")?;
    let (script, dir) = (scratch.join("fetch-debs"), scratch.join("debs"));
    files::write(&script, FETCH_DEBS, false)?;
    files::write(&scratch.join("archive-keys.asc"), ARCHIVE_KEYS, false)?;
    let mut command = program::command("sh")?;
    command.arg(&script).args(["--release", release.codename()]);
    command.arg(&dir).arg(mode).args(packages);
    program::run(&mut command).map_err(|error| Error::Packages(Box::new(error)))?;
    Ok(files::list(&dir)?.into_iter().map(Deb).collect())
}

impl Deb {
    /// The file's stem, `NAME_VERSION_ARCHITECTURE`.
    pub(crate) fn full_name(&self) -> &str {
        let stem = self.0.file_stem().and_then(|stem| stem.to_str());
        stem.unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.full_name().split('_').next().unwrap_or_default()
    }

    /// Unpacks the files whose relative paths are `wanted`. No script runs,
    /// and nothing is written outside `tree`, wherever its links lead.
    pub(crate) fn unpack(&self, tree: &Path, wanted: impl Fn(&Path) -> bool) -> Result<(), Error> {
        let mut command = program::command("dpkg-deb")?;
        let tar = program::run(command.arg("--fsys-tarfile").arg(&self.0))?;
        let unpack_all = || -> io::Result<()> {
            for entry in tar::Archive::new(tar.as_slice()).entries()? {
                let mut entry = entry?;
                let path = entry.path()?;
                let path = path.strip_prefix(".").unwrap_or(&path);
                // An existing link to a folder stays, as /bin does under dpkg.
                let is_there = entry.header().entry_type().is_dir() && tree.join(path).is_dir();
                if wanted(path) && !is_there {
                    entry.unpack_in(tree)?;
                }
            }
            Ok(())
        };
        unpack_all().context("unpack", &self.0)
    }
}
