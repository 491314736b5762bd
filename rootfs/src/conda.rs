//! Installs an interpreter from conda-forge, without what only builds need.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, IoContext};
use crate::program::MICROMAMBA;
use crate::spec::{ImageSpec, LANG_PREFIX, Language};
use crate::{files, program, strip};

/// Debian 12's glibc version. The solver must use it rather than the host's.
const GLIBC: &str = "2.36";
/// Name prefixes of libraries that no interpreter or extension loads.
const UNUSED_LIBRARIES: &[&str] = &["libicutest", "libicutu", "libpython", "libtcl", "libtk"];
/// Path prefixes of unused parts of Python's library. `site-packages` has only installers.
const UNUSED_MODULES: &[&str] = &[
    "config-",
    "ensurepip/",
    "idlelib/",
    "lib-dynload/_test",
    "lib-dynload/_tkinter",
    "site-packages/",
    "tkinter/",
    "turtle",
];

/// Folders that are left out at any depth of Python's library.
const UNUSED_FOLDERS: &[&str] = &["__pycache__", "test", "tests"];

/// An environment in a scratch folder, whose files expect to be under [`LANG_PREFIX`].
pub(crate) struct Environment {
    spec: ImageSpec,
    dir: PathBuf,
}

impl Environment {
    pub(crate) fn download(spec: ImageSpec, scratch: &Path) -> Result<Self, Error> {
        let package = match spec.language {
            Language::Python => "python",
            Language::Nodejs => "nodejs",
            Language::Java => "openjdk",
        };
        let dir = scratch.join("conda");
        let mut create = program::command(MICROMAMBA)?;
        create.env("MAMBA_ROOT_PREFIX", scratch.join("mamba"));
        create.env("CONDA_OVERRIDE_GLIBC", GLIBC);
        create.env("CONDA_OVERRIDE_ARCHSPEC", "x86_64");
        create.args(["create", "--yes", "--quiet", "--platform=linux-64"]);
        create.args(["--override-channels", "--channel=conda-forge"]);
        // Copy rather than link: the files are modified, and links would lead into a shared cache.
        create.args(["--always-copy", "--no-pyc"]);
        create.arg(format!("--relocate-prefix=/{LANG_PREFIX}"));
        create.arg("--prefix").arg(&dir);
        create.arg(format!("{package}={}.*", spec.version));
        program::run(&mut create).map_err(Error::fetching(spec.name, MICROMAMBA))?;
        Ok(Self { spec, dir })
    }

    /// `NAME-VERSION-BUILD` for each package.
    pub(crate) fn packages(&self) -> Result<Vec<String>, Error> {
        let records = files::list(&self.dir.join("conda-meta"))?;
        let name = |path: &PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(".json")?.into());
        Ok(records.iter().filter_map(name).collect())
    }

    /// The folder in which Python keeps pip as a wheel.
    pub(crate) fn wheels(&self) -> PathBuf {
        let version = self.spec.version;
        (self.dir).join(format!("lib/python{version}/ensurepip/_bundled"))
    }

    /// Moves the interpreter and its libraries into an image's tree.
    pub(crate) fn move_into(&self, tree: &Path) -> Result<(), Error> {
        let prefix = tree.join(LANG_PREFIX);
        for entry in WalkDir::new(&self.dir).sort_by_file_name() {
            let entry = entry.context("list", &self.dir)?;
            let path = entry.path().strip_prefix(&self.dir).unwrap_or(entry.path());
            if entry.file_type().is_dir() || !self.is_needed(&path.to_string_lossy()) {
                continue;
            }
            let destination = prefix.join(path);
            files::rename(entry.path(), &destination)?;
            if entry.file_type().is_file() {
                strip::file(&destination)?;
            }
        }
        let zones = "../../../usr/share/zoneinfo";
        files::symlink(&prefix.join("share/zoneinfo"), zones)?;
        let entry_point = self.spec.entry_point();
        let target = entry_point.replacen("usr", &format!("../../{LANG_PREFIX}"), 1);
        files::symlink(&tree.join(entry_point), &target)
    }

    fn is_needed(&self, path: &str) -> bool {
        let python = format!("python{}", self.spec.version);
        let is_among = |starts: &[&str], path: &str| starts.iter().any(|it| path.starts_with(it));
        match path.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["bin", name] => ["node", "python", "python3", &python].contains(&name),
            ["lib", name] => name.contains(".so") && !is_among(UNUSED_LIBRARIES, name),
            ["lib", folder, module] if folder == python => {
                let is_unused = |name| UNUSED_FOLDERS.contains(&name);
                !is_among(UNUSED_MODULES, module) && !module.split('/').any(is_unused)
            }
            ["lib", "ossl-modules", _] | ["ssl", _] | ["share", "licenses", _] => true,
            _ => false,
        }
    }
}
