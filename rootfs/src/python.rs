//! Completes a Python image with boto3 and bytecode, using the image's own interpreter.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Error, IoContext};
use crate::spec::{ImageSpec, Source};
use crate::{files, loader, program};

pub(crate) const REQUIREMENTS: &str = include_str!("../sdk/python3/requirements.txt");

/// The Python of a tree that is being built.
pub(crate) struct Python<'a> {
    pub(crate) spec: ImageSpec,
    pub(crate) tree: &'a Path,
}

impl Python<'_> {
    fn command(&self) -> Command {
        let mut python = loader::command(self.tree, self.spec.entry_point());
        python.env("PYTHONHOME", self.spec.prefix());
        python.env("PYTHONHASHSEED", "0").args(["-B", "-S"]);
        python
    }

    fn library(&self) -> String {
        let spec = self.spec;
        format!("{}/lib/python{}", spec.prefix(), spec.version)
    }

    pub(crate) fn compile_library(&self) -> Result<(), Error> {
        self.compile(&self.library())
    }

    /// Installs boto3 in the folder that is last on `sys.path`, where it costs other
    /// imports nothing. `wheels` is a folder that has pip's wheel.
    pub(crate) fn install_sdk(&self, wheels: &Path, scratch: &Path) -> Result<(), Error> {
        let (requirements, downloads) = (scratch.join("requirements.txt"), scratch.join("sdk"));
        files::write(&requirements, REQUIREMENTS.as_bytes(), false)?;
        let mut pip = self.command();
        pip.arg(pip_wheel(wheels)?.join("pip"));
        pip.args(["download", "--quiet", "--no-input", "--no-cache-dir"]);
        pip.args(["--disable-pip-version-check", "--require-hashes"]);
        pip.args(["--only-binary=:all:", "--requirement"]);
        pip.arg(requirements).arg("--dest").arg(&downloads);
        pip.env("PIP_REQUIRE_VIRTUALENV", "0");
        program::run(&mut pip).map_err(Error::fetching("boto3", "pip"))?;

        let site = match self.spec.source {
            Source::Debian(..) => "usr/lib/python3/dist-packages".to_owned(),
            Source::CondaForge => format!("{}/site-packages", self.library()),
        };
        // pip's own install would record this build's folder in the image.
        for wheel in files::list(&downloads)? {
            let mut unzip = self.command();
            program::run(unzip.args(["-m", "zipfile", "-e"]).arg(wheel).arg(&site))?;
        }
        self.compile(&site)
    }

    /// Makes bytecode caches. They are never checked against their sources, which
    /// cannot change, so they hold whatever the file times are.
    fn compile(&self, sources: &str) -> Result<(), Error> {
        let mut python = self.command();
        python.args(["-m", "compileall", "-q", "-f"]);
        python.args(["--invalidation-mode", "unchecked-hash"]);
        python.args(["-d", &format!("/{sources}"), sources]);
        program::run(&mut python).map(drop)
    }
}

fn pip_wheel(folder: &Path) -> Result<PathBuf, Error> {
    let is_pip = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with("pip-")
    };
    let wheel = files::list(folder)?.into_iter().find(is_pip);
    (wheel.ok_or(io::ErrorKind::NotFound)).context("find pip in", folder)
}
