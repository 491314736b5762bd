//! What the daemon is given, and what it learns by opening it.

use fcfaas_protocol::{Container, Runtime, RuntimeName};
use serde::{Deserialize, Serialize};

/// A function's code as it was uploaded, with the settings that bear on it.
#[derive(Clone, Copy)]
pub struct Package<'a> {
    /// A zip or an image archive.
    pub code: &'a [u8],
    /// Zips, of which the later override the earlier.
    pub layers: &'a [&'a [u8]],
    /// Inferred if absent.
    pub runtime: Option<RuntimeName>,
    /// Inferred if absent. For an image, it replaces the command.
    pub handler: Option<&'a str>,
    /// What the function had before this code.
    pub earlier: Option<&'a Earlier>,
    /// Applies to an image only.
    pub image_config: &'a ImageConfig,
}

/// A function's runtime and handler before a redeploy. Each is kept, unless it is given anew or
/// does not fit the new code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Earlier {
    /// Its version is kept for any code in its language.
    pub runtime: RuntimeName,
    /// It is kept if the new code still has it.
    pub handler: String,
}

impl Earlier {
    pub(crate) fn version_of(&self, language: Runtime) -> Option<RuntimeName> {
        Some(self.runtime).filter(|it| it.runtime() == language)
    }
}

/// Lambda's overrides of an image's settings. An empty one overrides nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageConfig {
    /// In place of `ENTRYPOINT`.
    pub entry_point: Option<Vec<String>>,
    /// In place of `CMD`.
    pub command: Option<Vec<String>>,
    /// In place of `WORKDIR`.
    pub working_directory: Option<String>,
}

/// How to run an opened package.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Opened {
    /// As asked for, or as inferred.
    pub runtime: RuntimeName,
    /// As asked for, or as inferred.
    pub handler: String,
    /// Set for an image.
    pub container: Option<Container>,
    /// The text of [`WARMUP_FILE`](crate::WARMUP_FILE), which is JSON.
    pub warmup: Option<String>,
    /// What may surprise the user, but is no reason to refuse.
    pub warnings: Vec<String>,
}

/// How to package a folder.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PackOptions {
    /// What to install for; inferred if absent.
    pub runtime: Option<RuntimeName>,
    /// Helps to infer the runtime.
    pub handler: Option<String>,
    /// What the function had before this code.
    pub earlier: Option<Earlier>,
    /// Whether to install what `requirements.txt` or `package.json` lists.
    pub install: bool,
}
