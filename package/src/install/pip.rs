//! Installs a `requirements.txt` with the local pip, for the guest's Python.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use fcfaas_protocol::RuntimeName;

use super::Job;
use super::requirements::{Requirement, Requirements, file_url};
use super::tool::{self, Failure};
use crate::Error;
use crate::folder;
use crate::wheels::{distribution, platforms};

pub const MANIFEST: &str = "requirements.txt";

/// By the name of its Debian package, which errors tell the user to install.
const PIP: &str = "python3-pip";
const PIP_FOR_GUEST: &str = include_str!("pip_for_guest.py");
/// The most wheels that are built from source. Each costs another run of pip.
const MAX_SOURCE_BUILDS: usize = 20;

/// Versions, by the names of distributions.
type Versions = BTreeMap<String, String>;

pub fn install(job: &mut Job, python: RuntimeName) -> Result<(), Error> {
    let mut requirements = Requirements::read(&job.folder, &job.folder.join(MANIFEST))?;
    let names = job.tree.named(job.top).map(|(name, _)| name);
    let vendored = names.filter_map(distribution);
    let vendored: Versions = vendored.map(|(name, it)| (name, it.to_owned())).collect();
    skip_vendored(&mut requirements.wanted, &vendored, job.progress);
    if requirements.wanted.is_empty() {
        return Ok(());
    }
    let version = python.version();
    (job.progress)(&format!("installing {MANIFEST} for Python {version}"));
    write_lists(&requirements, job.scratch)?;
    let target = job.scratch.join("site-packages");
    fs::create_dir(&target).map_err(Error::writing(&target))?;
    install_into(&target, job, python)?;
    tidy(&target, &vendored).map_err(Error::writing(&target))?;
    let installed = folder::list(job.tree, &target)?;
    // The user's own files take precedence over installed ones.
    job.tree.overlay(installed, job.top);
    job.tree.overlay(job.top, installed);
    Ok(())
}

fn skip_vendored(wanted: &mut Vec<Requirement>, vendored: &Versions, progress: &dyn Fn(&str)) {
    let is_vendored = |requirement: &Requirement| {
        let named = requirement.named();
        named.is_some_and(|(name, _)| vendored.contains_key(&name))
    };
    for (name, rest) in wanted.iter().filter_map(Requirement::named) {
        let pin = rest.trim_start().strip_prefix("==");
        let pin = pin.and_then(|pin| pin.trim_start().split([' ', ';']).next());
        if let (Some(pin), Some(version)) = (pin, vendored.get(&name))
            && !version.starts_with(pin.trim_end_matches('*'))
        {
            progress(&format!(
                "keeping the folder's {name} {version}, though {MANIFEST} asks for {pin}"
            ));
        }
    }
    // Where there are hashes, pip needs a line for every dependency.
    let has_hash =
        |it: &Requirement| matches!(it, Requirement::Line(line) if line.contains("--hash"));
    if !wanted.iter().any(has_hash) || wanted.iter().all(is_vendored) {
        wanted.retain(|requirement| !is_vendored(requirement));
    }
}

/// Writes the three files that pip is given, and copies local projects beside them.
fn write_lists(requirements: &Requirements, scratch: &Path) -> Result<(), Error> {
    let mut wanted = Vec::new();
    for (number, requirement) in requirements.wanted.iter().enumerate() {
        wanted.push(match requirement {
            Requirement::Line(line) => line.clone(),
            Requirement::Local { path, suffix } => {
                let name = path.file_name().unwrap_or("project".as_ref());
                let copy = Path::new(&format!("local-{number}")).join(name);
                folder::copy(path, &scratch.join(&copy))?;
                format!("./{}{suffix}", copy.display())
            }
        });
    }
    let mut options = requirements.options.clone();
    let wheels = scratch.join("wheels");
    options.push(format!("--find-links {}", file_url(&wheels)));
    let lists = [
        ("options.txt", &options),
        ("constraints.txt", &requirements.constraints),
        (MANIFEST, &wanted),
    ];
    for (name, lines) in lists {
        // Without a byte order mark, pip would read the file in the locale's encoding.
        let text = format!("\u{feff}{}\n", lines.join("\n"));
        fs::write(scratch.join(name), text).map_err(Error::writing(scratch))?;
    }
    fs::create_dir(wheels).map_err(Error::writing(scratch))
}

fn install_into(target: &Path, job: &Job, python: RuntimeName) -> Result<(), Error> {
    let version = python.version();
    let mut install = pip(job.scratch, python, "install");
    install.args(["--requirement", MANIFEST]);
    install.arg("--target").arg(target);
    install.args(["--python-version", version, "--implementation", "cp"]);
    install.args(["--abi", &format!("cp{}", version.replace('.', ""))]);
    install.args(platforms().map(|platform| format!("--platform={platform}")));
    install.args([
        "--only-binary=:all:",
        "--no-compile",
        "--no-user",
        "--no-warn-conflicts",
    ]);
    let mut built = Vec::new();
    while let Some(failure) = tool::run(PIP, &mut install)? {
        if failure.0.contains("No module named 'pip'") {
            return Err(Error::MissingTool(PIP));
        }
        let lacking = lacking_wheel(&failure).filter(|it| !built.contains(it));
        match lacking {
            Some(it) if built.len() < MAX_SOURCE_BUILDS && build_pure_wheel(&it, job, python)? => {
                built.push(it);
            }
            _ => {
                let advice = format!(
                    "each must be pure Python, or have a wheel for Python {version} on x86-64 Linux"
                );
                return Err(failure.into_error("pip", &advice));
            }
        }
    }
    Ok(())
}

fn pip(scratch: &Path, python: RuntimeName, action: &str) -> Command {
    let mut pip = Command::new("python3");
    pip.current_dir(scratch).env("PIP_REQUIRE_VIRTUALENV", "0");
    pip.args(["-c", PIP_FOR_GUEST, python.version(), action]);
    pip.args(["--quiet", "--no-input", "--disable-pip-version-check"]);
    pip.args(["--requirement", "options.txt"]);
    pip.args(["--constraint", "constraints.txt"]);
    pip
}

fn lacking_wheel(failure: &Failure) -> Option<String> {
    let Failure(said) = failure;
    let (_, rest) = said.split_once("No matching distribution found for ")?;
    Some(rest.lines().next()?.trim().to_owned())
}

/// Builds a wheel from source, and offers it to pip if it is pure Python. Returns whether it was.
fn build_pure_wheel(requirement: &str, job: &Job, python: RuntimeName) -> Result<bool, Error> {
    (job.progress)(&format!("{requirement} has no wheel; trying its source"));
    let out = tempfile::tempdir_in(job.scratch).map_err(Error::writing(job.scratch))?;
    let mut build = pip(job.scratch, python, "wheel");
    build.args(["--no-deps", "--wheel-dir"]).arg(out.path());
    // A wheel that needs a compiler cannot be used, so make its build fail at once.
    build.envs(["CC", "CXX", "RUSTC"].map(|compiler| (compiler, "false")));
    if tool::run(PIP, build.args(["--", requirement]))?.is_some() {
        return Ok(false);
    }
    let wheels = fs::read_dir(&out).map_err(Error::reading(out.path()))?;
    let is_pure = |it: &fs::DirEntry| it.file_name().to_string_lossy().ends_with("-none-any.whl");
    let Some(wheel) = wheels.flatten().find(is_pure) else {
        return Ok(false);
    };
    let offered = job.scratch.join("wheels").join(wheel.file_name());
    fs::rename(wheel.path(), &offered).map_err(Error::writing(&offered))?;
    Ok(true)
}

/// Removes installed copies of vendored distributions, and records of local projects' paths.
fn tidy(target: &Path, vendored: &Versions) -> std::io::Result<()> {
    for entry in fs::read_dir(target)?.collect::<Result<Vec<_>, _>>()? {
        let folder_name = entry.file_name();
        let Some((name, _)) = folder_name.to_str().and_then(distribution) else {
            continue;
        };
        let info = entry.path();
        let record = fs::read_to_string(info.join("RECORD")).unwrap_or_default();
        if vendored.contains_key(&name) {
            let files = record
                .lines()
                .filter_map(|line| line.rsplitn(3, ',').last());
            for file in files.filter(|it| !it.starts_with('/') && !it.contains("..")) {
                // A listed file may already be absent.
                let _ = fs::remove_file(target.join(file));
            }
            fs::remove_dir_all(info)?;
        } else if fs::remove_file(info.join("direct_url.json")).is_ok() {
            let lines = record.split_inclusive('\n');
            let kept = lines.filter(|it| !it.contains("/direct_url.json,"));
            fs::write(info.join("RECORD"), String::from_iter(kept))?;
        }
    }
    Ok(())
}
