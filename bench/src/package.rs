//! Building the packages of workloads.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::findings::Unavailable;

pub(crate) type Source = (&'static str, &'static str);

/// A zip of `sources`, and of all that is in `folder`.
pub(crate) fn zip(sources: &[(&str, &str)], folder: Option<&Path>) -> Result<Vec<u8>> {
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .unix_permissions(0o755);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in sources {
        zip.start_file(name, options)?;
        zip.write_all(text.as_bytes())?;
    }
    if let Some(folder) = folder {
        for entry in WalkDir::new(folder).sort_by_file_name() {
            let path = entry?.into_path();
            if path.is_file() {
                zip.start_file_from_path(path.strip_prefix(folder)?, options)?;
                zip.write_all(&fs::read(path)?)?;
            }
        }
    }
    Ok(zip.finish()?.into_inner())
}

/// A zip whose only file is `app.py`.
pub(crate) fn python(source: &str) -> Result<Vec<u8>> {
    zip(&[("app.py", source)], None)
}

/// A folder that holds the static program `bootstrap`, compiled from C `sources`.
pub(crate) fn compile(sources: &[Source]) -> Result<TempDir> {
    let (input, output) = (TempDir::new()?, TempDir::new()?);
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-static", "-o"])
        .arg(output.path().join("bootstrap"));
    for (name, text) in sources {
        fs::write(input.path().join(name), text)?;
        cc.arg(input.path().join(name));
    }
    run(&mut cc).map(|()| output)
}

/// Downloads a Python package for `version`, or for the guests' default, and returns its folder.
pub(crate) fn wheel(requirement: &str, version: Option<&str>) -> Result<PathBuf> {
    let version = version.unwrap_or("3.11");
    downloaded(&format!("{requirement}-python{version}"), |folder| {
        let mut pip = Command::new("python3");
        pip.args("-m pip install --no-compile --only-binary=:all:".split(' '));
        pip.args([
            "--platform=manylinux_2_28_x86_64",
            "--platform=manylinux2014_x86_64",
        ]);
        pip.args(["--python-version", version, requirement, "--target"]);
        run(pip.arg(folder))
    })
}

/// Returns a folder in the cache, calling `fill` to create its contents if it does not exist yet.
pub(crate) fn downloaded(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = env::var_os("FCFAAS_CACHE_DIR").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache/fcfaas")));
    let workloads = cache.context("set FCFAAS_CACHE_DIR")?.join("workloads");
    let folder = workloads.join(name);
    if !folder.exists() {
        fs::create_dir_all(&workloads)?;
        let staging = TempDir::new_in(&workloads)?;
        fill(staging.path())?;
        fs::rename(staging.path(), &folder)?;
    }
    Ok(folder)
}

/// Runs a command. A failure is [`Unavailable`], as a host may lack a compiler, pip or a network.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|error| Unavailable(format!("{program} cannot be run: {error}")))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let last_line = complaint.trim().lines().last().unwrap_or_default();
    ensure!(
        output.status.success(),
        Unavailable(format!("{program} failed: {last_line}"))
    );
    Ok(())
}

/// The folder of the numpy that snapshots are measured with.
pub(crate) fn numpy() -> Result<PathBuf> {
    wheel("numpy==2.3.4", None)
}
