//! An operator's own kernel, agent and root images, in the place of the stock ones.
//!
//! Each is copied into the cache. `own/choice.json` there says which are in use.

pub(crate) mod agent;
pub(crate) mod kernel;
mod needs;
pub(crate) mod root;

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use fcfaas_protocol::RuntimeName;
use serde::{Deserialize, Serialize};

use crate::cache::{BuildDirs, Cache, Digest, Entry, Slot};
use crate::error::{Error, IoContext};
use crate::spec::ImageSpec;
use crate::{Progress, files};

/// Which assets are the operator's own. By default, none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub(crate) kernel: Option<Import>,
    /// The agent, with the hash of the shipped agent at the time. An upgrade may change the
    /// protocol.
    agent: Option<(String, Import)>,
    /// The root images, by Lambda's name for the runtime.
    pub(crate) roots: BTreeMap<String, Import>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Import {
    kind: String,
    key: String,
    source: PathBuf,
}

impl Import {
    /// Builds an entry of `kind` afresh, as `source` may have changed.
    fn make(
        cache: &Cache,
        kind: &str,
        source: &Path,
        progress: &dyn Progress,
        build: impl FnOnce(&BuildDirs) -> Result<Vec<String>, Error>,
    ) -> Result<Self, Error> {
        let import = Self {
            kind: format!("own-{kind}"),
            key: format!("{:?}", std::time::UNIX_EPOCH.elapsed().unwrap_or_default()),
            source: std::path::absolute(source).context("resolve", source)?,
        };
        // Mark the imports in use as recently used, so that failed trials do not evict them.
        Choice::read(cache)?
            .imports()
            .for_each(|it| drop(it.entry(cache)));
        import.slot(cache).get_or_build(progress, build)?;
        Ok(import)
    }

    fn slot(&self, cache: &Cache) -> Slot {
        cache.slot(&self.kind, Digest::default().with(&self.key))
    }

    pub(crate) fn entry(&self, cache: &Cache) -> Result<Entry, Error> {
        let entry = self.slot(cache).get();
        entry.ok_or_else(|| unfit(&self.source, "was copied into the cache, and that copy is damaged; give it to `fcfaas setup` again, or run `fcfaas setup --stock`"))
    }
}

impl Choice {
    fn path(cache: &Cache) -> PathBuf {
        cache.dir().join("own/choice.json")
    }

    pub(crate) fn read(cache: &Cache) -> Result<Self, Error> {
        let path = Self::path(cache);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            read => serde_json::from_slice(&read.context("read", &path)?)
                .map_err(|_| unfit(&path, "is damaged; run `fcfaas setup --stock`")),
        }
    }

    pub(crate) fn write(&self, cache: &Cache) -> Result<(), Error> {
        let path = Self::path(cache);
        let write = || {
            let dir = path.parent().unwrap_or(&path);
            files::create_dirs(dir)?;
            let mut draft = tempfile::NamedTempFile::new_in(dir)?;
            draft.write_all(&serde_json::to_vec_pretty(self)?)?;
            let public = fs::Permissions::from_mode(files::public_mode(false));
            draft.as_file().set_permissions(public)?;
            draft.as_file().sync_all()?;
            draft.persist(&path).map_err(io::Error::from)
        };
        write().map(drop).context("write", &path)
    }

    fn imports(&self) -> impl Iterator<Item = &Import> {
        let agent = self.agent.iter().map(|(_, import)| import);
        self.kernel.iter().chain(agent).chain(self.roots.values())
    }

    /// The files that the operator's assets were made from.
    pub fn sources(&self) -> Vec<&Path> {
        self.imports().map(|it| it.source.as_path()).collect()
    }

    /// Whether the kernel or the agent is the operator's own.
    pub fn has_boot_files(&self) -> bool {
        self.kernel.is_some() || self.agent.is_some()
    }

    /// The runtimes that have a root image of the operator's.
    pub fn runtimes(&self) -> Vec<RuntimeName> {
        self.roots.keys().flat_map(|name| name.parse()).collect()
    }

    pub(crate) fn root(&self, runtime: RuntimeName) -> Option<&Import> {
        self.roots.get(ImageSpec::of(runtime).name)
    }
}

fn unfit(path: &Path, problem: impl Into<String>) -> Error {
    Error::Unfit {
        path: path.to_owned(),
        problem: problem.into(),
    }
}
