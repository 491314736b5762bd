//! The inputs and results of packing and opening a package.

use fcfaas_protocol::{Container, Runtime, RuntimeName};
use serde::{Deserialize, Serialize};

/// A function's code as it was uploaded, with the settings that bear on it.
#[derive(Clone, Copy)]
pub struct Package<'a> {
    /// A zip or an image archive.
    pub code: &'a [u8],
    /// The layers' zips. Later layers override earlier ones.
    pub layers: &'a [&'a [u8]],
    /// The runtime, which is inferred if absent.
    pub runtime: Option<RuntimeName>,
    /// The handler, which is inferred if absent. For an image, it replaces the command.
    pub handler: Option<&'a str>,
    /// The function's runtime and handler before this deploy.
    pub earlier: Option<&'a Earlier>,
    /// Overrides that apply only to an image.
    pub image_config: &'a ImageConfig,
}

/// A function's runtime and handler before a redeploy. Each is kept, unless it is given anew or
/// does not fit the new code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Earlier {
    /// The earlier runtime. Its version is kept if the new code is in the same language.
    pub runtime: RuntimeName,
    /// The earlier handler. It is kept if the new code still has it.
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
    /// The runtime, as given or as inferred.
    pub runtime: RuntimeName,
    /// The handler, as given or as inferred.
    pub handler: String,
    /// The command and environment, if the package is an image.
    pub container: Option<Container>,
    /// The text of [`WARMUP_FILE`](crate::WARMUP_FILE), which is JSON.
    pub warmup: Option<String>,
    /// Things that may surprise the user, but are no reason to refuse the package.
    pub warnings: Vec<String>,
}

/// How to package a folder.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PackOptions {
    /// The runtime to install dependencies for. It is inferred if absent.
    pub runtime: Option<RuntimeName>,
    /// The handler, which helps to infer the runtime.
    pub handler: Option<String>,
    /// The function's runtime and handler before this deploy.
    pub earlier: Option<Earlier>,
    /// Whether to install what `requirements.txt` or `package.json` lists.
    pub install: bool,
}
