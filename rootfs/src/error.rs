//! The crate's errors.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use fcfaas_protocol::RuntimeName;

/// Why an asset could not be built or fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("there is no home folder to keep guest assets in; set FCFAAS_CACHE_DIR")]
    NoCacheDir,
    #[error("cannot write to {}; set FCFAAS_CACHE_DIR to a folder that you can write to", dir.display())]
    CacheNotWritable { dir: PathBuf, source: io::Error },
    #[error(transparent)]
    MissingProgram(#[from] MissingProgram),
    /// This host cannot build a runtime's image. No other version is substituted.
    #[error("cannot supply the runtime {runtime}: {problem}")]
    Unsupplied {
        runtime: RuntimeName,
        problem: String,
    },
    #[error("cannot {action} {}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("{program} failed ({status}):\n{output}")]
    Program {
        program: String,
        status: ExitStatus,
        output: String,
    },
    #[error(
        "cannot download Debian's packages; check the network and the clock, or choose mirrors \
         with FCFAAS_DEBIAN_MIRROR and FCFAAS_DEBIAN_SECURITY_MIRROR"
    )]
    Packages(#[source] Box<Error>),
    #[error("cannot download {what}; check the network, and the settings of {client}")]
    Registry {
        what: &'static str,
        client: &'static str,
        source: Box<Error>,
    },
    #[error("Debian's kernel package {problem}; a newer fcfaas may support it")]
    KernelPackage { problem: String },
    /// An operator's own asset cannot be used.
    #[error("{} {problem}", path.display())]
    Unfit { path: PathBuf, problem: String },
    #[error("the guest agent {} {problem}; reinstall fcfaas", path.display())]
    Agent { path: PathBuf, problem: String },
    #[error("cannot download {url}; check the network, or {remedy}")]
    Download {
        url: String,
        remedy: &'static str,
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error(
        "{url} has the SHA-256 checksum {actual}, not the published {expected}; \
         try again, and check any proxy or mirror in between"
    )]
    Checksum {
        url: String,
        expected: String,
        actual: String,
    },
    #[error("{url} {problem}; check that this address serves Firecracker's releases")]
    Release { url: String, problem: String },
}

/// A program that is not installed.
#[derive(Debug, thiserror::Error)]
#[error("`{name}` is not installed; {remedy}")]
pub struct MissingProgram {
    pub(crate) name: String,
    pub(crate) remedy: String,
}

impl Error {
    /// Names what a registry's client failed to fetch.
    pub(crate) fn fetching(what: &'static str, client: &'static str) -> impl FnOnce(Self) -> Self {
        move |error| Self::Registry {
            what,
            client,
            source: Box::new(error),
        }
    }
}

/// Names the step and the file in an I/O error.
pub(crate) trait IoContext<T> {
    /// `action` completes "cannot … PATH".
    fn context(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::Io {
            action,
            path: path.to_owned(),
            source: source.into(),
        })
    }
}
