//! The crate's errors.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use fcfaas_protocol::RuntimeName;

/// Why an asset could not be built or fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Neither the environment nor the user database names a home folder.
    #[error("there is no home folder to keep guest assets in; set FCFAAS_CACHE_DIR")]
    NoCacheDir,
    /// The cache cannot be changed.
    #[error("cannot write to {}; set FCFAAS_CACHE_DIR to a folder that you can write to", dir.display())]
    CacheNotWritable {
        /// The folder in the cache.
        dir: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// A program that the build runs is not installed.
    #[error(transparent)]
    MissingProgram(#[from] MissingProgram),
    /// This host cannot build a runtime's image. No other version is substituted.
    #[error("cannot supply the runtime {runtime}: {problem}")]
    Unsupplied {
        /// The requested runtime.
        runtime: RuntimeName,
        /// The reason, and its remedy.
        problem: String,
    },
    /// A file operation failed.
    #[error("cannot {action} {}", path.display())]
    Io {
        /// The operation, as a verb.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// A program that the build runs failed.
    #[error("{program} failed ({status}):\n{output}")]
    Program {
        /// The program's name.
        program: String,
        /// Its exit status.
        status: ExitStatus,
        /// The last lines of its output.
        output: String,
    },
    /// apt could not fetch or verify the packages.
    #[error(
        "cannot download Debian's packages; check the network and the clock, or choose mirrors \
         with FCFAAS_DEBIAN_MIRROR and FCFAAS_DEBIAN_SECURITY_MIRROR"
    )]
    Packages(#[source] Box<Error>),
    /// pip, npm or micromamba could not fetch or verify its packages.
    #[error("cannot download {what}; check the network, and the settings of {client}")]
    Registry {
        /// The package that was to be downloaded.
        what: &'static str,
        /// The program that was to fetch it.
        client: &'static str,
        /// The program's failure.
        source: Box<Error>,
    },
    /// The kernel package is not laid out as expected.
    #[error("Debian's kernel package {problem}; a newer fcfaas may support it")]
    KernelPackage {
        /// The defect, as a phrase.
        problem: String,
    },
    /// An operator's own asset cannot be used.
    #[error("{} {problem}", path.display())]
    Unfit {
        /// The file that was given.
        path: PathBuf,
        /// The defect, as a phrase.
        problem: String,
    },
    /// The agent cannot run in a guest.
    #[error("the guest agent {} {problem}; reinstall fcfaas", path.display())]
    Agent {
        /// The file that was given as the agent.
        path: PathBuf,
        /// The defect, as a phrase.
        problem: String,
    },
    /// A request failed, or its body was cut off.
    #[error("cannot download {url}; check the network, or put `firecracker` and `jailer` on PATH")]
    Download {
        /// The requested URL.
        url: String,
        /// The HTTP client's error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// A download is not what its publisher says that it should be.
    #[error(
        "{url} has the SHA-256 checksum {actual}, not the published {expected}; \
         try again, and check any proxy or mirror in between"
    )]
    Checksum {
        /// The requested URL.
        url: String,
        /// The published checksum.
        expected: String,
        /// The checksum of the downloaded bytes.
        actual: String,
    },
    /// A download is not part of a Firecracker release.
    #[error("{url} {problem}; check that this address serves Firecracker's releases")]
    Release {
        /// The requested URL.
        url: String,
        /// The defect, as a phrase.
        problem: String,
    },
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
