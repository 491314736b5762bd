//! Compiling Python ahead of time, since the guest cannot cache bytecode in `/var/task`.
//!
//! The bytecode is validated by its source's hash, so changed file times do not invalidate it.

use std::fs;
use std::process::Command;

use fcfaas_protocol::RuntimeName;

use super::{Job, tool};
use crate::{Error, folder};

const COMPILE: &str = include_str!("compile.py");

/// Adds `__pycache__` folders to the package, if the guest's Python version is installed locally.
pub fn compile(job: &mut Job, python: RuntimeName) -> Result<(), Error> {
    let sources = job.tree.files(job.top).filter_map(|(name, file)| {
        let paths = [file.content.0.to_str()?, name.to_str()?];
        (name.extension()? == "py").then(|| paths.map(str::to_owned))
    });
    let sources = serde_json::Value::from_iter(sources).to_string();
    let out = job.scratch.join("bytecode");
    (fs::write(job.scratch.join("sources.json"), sources).and_then(|()| fs::create_dir(&out)))
        .map_err(Error::writing(job.scratch))?;
    let version = python.version();
    let compiles = |program: &String| {
        let mut command = Command::new(program);
        command.current_dir(job.scratch);
        command.args(["-I", "-S", "-c", COMPILE, version]);
        matches!(tool::run("python3", &mut command), Ok(None))
    };
    let programs = [format!("python{version}"), "python3".to_owned()];
    if !programs.iter().any(compiles) {
        (job.progress)(&format!(
            "not compiling to bytecode, which would shorten init: python{version} is not installed"
        ));
        return Ok(());
    }
    let compiled = folder::list_with_bytecode(job.tree, &out)?;
    job.tree.overlay(job.top, compiled);
    Ok(())
}
