//! Imports an operator's own agent.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Choice, Import};
use crate::cache::{BuildDirs, Cache};
use crate::error::{Error, IoContext};
use crate::{Progress, files};

const AGENT: &str = "fcfaas-agent";

pub(crate) fn take(
    choice: &mut Choice,
    cache: &Cache,
    path: &Path,
    shipped: &Path,
    progress: &dyn Progress,
) -> Result<(), Error> {
    let build = |BuildDirs { out, .. }: &BuildDirs| {
        let program = fs::read(path).context("read", path)?;
        files::write(&out.join(AGENT), &program, true)?;
        Ok(vec![AGENT.to_owned()])
    };
    let import = Import::make(cache, "agent", path, progress, build)?;
    choice.agent = Some((files::hash(shipped)?.to_string(), import));
    Ok(())
}

/// The path of the operator's agent if it was tested with this `shipped` agent, or else `shipped`.
pub(crate) fn in_use(choice: &Choice, cache: &Cache, shipped: &Path) -> Result<PathBuf, Error> {
    match &choice.agent {
        Some((beside, import)) if *beside == files::hash(shipped)?.to_string() => {
            Ok(import.entry(cache)?.dir.join(AGENT))
        }
        _ => Ok(shipped.to_owned()),
    }
}
