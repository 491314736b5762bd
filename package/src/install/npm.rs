//! Installs a `package.json` with the local npm, for x86-64 Linux.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fcfaas_protocol::RuntimeName;
use serde_json::Value;

use super::{Job, tool};
use crate::{Error, decode_text, folder};

pub const MANIFEST: &str = "package.json";

const LOCKS: [&str; 2] = ["npm-shrinkwrap.json", "package-lock.json"];
const PRODUCTION: [&str; 3] = ["dependencies", "optionalDependencies", "workspaces"];

pub fn install(job: &mut Job, node: RuntimeName) -> Result<(), Error> {
    if job.tree.get(job.top, "node_modules").is_some() {
        return Ok(());
    }
    let manifest = read_json(&job.folder.join(MANIFEST))?;
    let lists_some = |key: &&str| match &manifest[key] {
        Value::Object(names) => !names.is_empty(),
        Value::Array(patterns) => !patterns.is_empty(),
        _ => false,
    };
    if !PRODUCTION.iter().any(lists_some) {
        return Ok(());
    }
    (job.progress)(&format!("installing {MANIFEST}"));
    let stage = stage(&job.folder, job.scratch, &mut BTreeSet::new())?;
    let mut npm = Command::new("npm");
    override_version(node, &mut npm, job.scratch)?;
    if LOCKS.iter().any(|lock| stage.join(lock).exists()) {
        npm.arg("ci");
    } else {
        npm.args(["install", "--no-package-lock"]);
    }
    npm.args(["--omit=dev", "--os=linux", "--cpu=x64", "--libc=glibc"]);
    // Install scripts would build for the local Node.js, and the project's own need its dev tools.
    npm.args([
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--no-update-notifier",
    ]);
    if let Some(failure) = tool::run("npm", npm.current_dir(&stage))? {
        return Err(failure.into_error("npm", "check that it can install them in the folder"));
    }
    report_skipped_scripts(&stage, job.progress);
    let installed = folder::list(job.tree, &stage)?;
    job.tree.overlay(job.top, installed);
    Ok(())
}

/// Makes npm see the guest's Node.js version. npm omits an optional dependency that needs a later
/// Node.js than the one it runs on, and has no option to name another version.
fn override_version(node: RuntimeName, npm: &mut Command, scratch: &Path) -> Result<(), Error> {
    let (path, version) = (scratch.join("guest-version.cjs"), node.version());
    let script =
        format!("Object.defineProperty(process, 'version', {{ value: 'v{version}.99.0' }});");
    fs::write(&path, script).map_err(Error::writing(&path))?;
    let own = std::env::var("NODE_OPTIONS").unwrap_or_default();
    let quoted = Value::from(path.to_string_lossy());
    npm.env("NODE_OPTIONS", format!("{own} --require={quoted}"));
    Ok(())
}

/// Copies `source` and the local packages that it names. Each keeps its whole path under
/// `scratch`, so that relative paths in a lock still hold.
fn stage(source: &Path, scratch: &Path, staged: &mut BTreeSet<PathBuf>) -> Result<PathBuf, Error> {
    let source = source.canonicalize().map_err(Error::reading(source))?;
    let copy = scratch.join(source.strip_prefix("/").unwrap_or(&source));
    if !staged.insert(source.clone()) {
        return Ok(copy);
    }
    if !copy.exists() {
        folder::copy(&source, &copy)?;
    }
    if !source.join(MANIFEST).is_file() {
        return Ok(copy);
    }
    // Neither npm nor Node reads UTF-16.
    for name in LOCKS.into_iter().chain([MANIFEST]) {
        let path = copy.join(name);
        if path.is_file() && !path.is_symlink() {
            fs::write(&path, read_text(&source.join(name))?).map_err(Error::writing(&path))?;
        }
    }
    let manifest = read_json(&source.join(MANIFEST))?;
    let lists = PRODUCTION.iter().chain(&["devDependencies"]);
    let specs = lists.filter_map(|key| manifest[key].as_object()).flatten();
    for spec in specs.filter_map(|(_, spec)| spec.as_str()) {
        let local = (spec.strip_prefix("file:")).or(spec.starts_with('.').then_some(spec));
        if let Some(path) = local.map(|it| source.join(it)).filter(|it| it.exists()) {
            stage(&path, scratch, staged)?;
        }
    }
    Ok(copy)
}

fn report_skipped_scripts(stage: &Path, progress: &dyn Fn(&str)) {
    let lock = read_json(&stage.join("node_modules/.package-lock.json")).unwrap_or_default();
    let packages = lock["packages"].as_object().into_iter().flatten();
    let scripted = packages.filter(|(_, package)| package["hasInstallScript"] == true);
    let names: Vec<_> =
        (scripted.filter_map(|(path, _)| path.rsplit("node_modules/").next())).collect();
    if !names.is_empty() {
        progress(&format!(
            "the install scripts of {} were not run; if they are needed, run npm in the folder",
            names.join(", ")
        ));
    }
}

fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = fs::read(path).map_err(Error::reading(path))?;
    decode_text(bytes).map_err(|error| Error::Manifest {
        path: path.to_owned(),
        problem: error.to_string(),
    })
}

fn read_json(path: &Path) -> Result<Value, Error> {
    serde_json::from_str(&read_text(path)?).map_err(|error| Error::Manifest {
        path: path.to_owned(),
        problem: format!("it is not JSON ({error}); correct it"),
    })
}
