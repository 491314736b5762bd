//! Why a package is refused.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{MAX_IMAGE_BYTES, MAX_UNZIPPED_BYTES, WARMUP_FILE};

/// Why a package cannot be made or opened. Names from a package are shown escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(
        "the code and its layers are over Lambda's limit of {MAX_UNZIPPED_BYTES} bytes \
         unzipped; leave files out, or deploy a container image"
    )]
    UnzippedTooLarge,
    #[error(
        "the image is over the limit of {MAX_IMAGE_BYTES} bytes, packed or unpacked; \
         build it on a smaller base"
    )]
    ImageTooLarge,
    #[error("the package has too many files and folders; leave out those that are not needed")]
    TooManyFiles,

    #[error("the package is empty; put the function's files in it")]
    Empty,
    #[error("this is not a valid zip: {0}; zip the files again")]
    BadZip(&'static str),
    #[error("{0:?} is encrypted; zip the files without a password")]
    Encrypted(String),
    #[error("{name:?} is compressed with {method}; zip the files with Deflate")]
    Compression { name: String, method: String },
    #[error("cannot read {path:?} in the package: {cause}; make the package again")]
    Damaged { path: PathBuf, cause: io::Error },
    #[error("the path {0:?} leaves the package; make the package from inside its folder")]
    Escapes(PathBuf),
    #[error("the path {path:?} {problem}; rename it or leave it out")]
    BadPath {
        path: PathBuf,
        problem: &'static str,
    },
    #[error("{0:?} is both a folder and a file or link in the package; leave one out")]
    Clash(PathBuf),

    #[error("{0}; pass --handler MODULE.FUNCTION")]
    NoHandler(String),
    #[error("{0}; pass --handler PACKAGE.CLASS::METHOD")]
    NoJavaHandler(String),
    #[error("{0:?} is not compiled; build the project, and deploy its jar or zip")]
    JavaSource(String),
    #[error("the runtime would not load {0:?}; deploy that jar itself, or move it into lib/")]
    MisplacedJar(String),
    #[error("the runtime would not load {0:?}; write its extension in lower case")]
    UpperCaseExtension(String),
    #[error("cannot tell the runtime of the handler {0:?}; pass --runtime")]
    NoRuntime(String),
    #[error(
        "a custom runtime needs a program named bootstrap; put it at the top of the package \
         or of a layer"
    )]
    NoBootstrap,
    #[error("this is a {0} package, and {0} is not supported; bring it as a container image")]
    Language(&'static str),
    #[error("{what} is built for {platform}, which is not supported; build it for x86-64 Linux")]
    Platform { what: String, platform: String },
    #[error("Lambda extensions are not supported; leave out {0:?}")]
    Extension(PathBuf),
    #[error(
        "the wheel {wheel:?} is built for {built_for}, but the function runs Python {python} \
         on x86-64 Linux with glibc 2.36; {advice}"
    )]
    Wheel {
        wheel: String,
        built_for: String,
        python: &'static str,
        advice: String,
    },
    #[error("cannot use {WARMUP_FILE}: {0}")]
    Warmup(String),
    #[error("it is not valid {0}; save it as UTF-8")]
    Encoding(&'static str),
    #[error("it has NUL characters, as in UTF-16 without a byte order mark; save it as UTF-8")]
    NulInText,

    #[error(
        "this archive is neither a zip nor a container image; pass a folder, a zip, \
         what `docker save` writes, or an OCI layout archived with `tar -C FOLDER .`"
    )]
    NotAnImage,
    #[error("the image archive is damaged: {0}; save the image again")]
    BadImage(String),
    #[error("cannot run the image: {0}")]
    UnusableImage(String),

    #[error("cannot package {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot install from {}: {problem}", path.display())]
    Manifest { path: PathBuf, problem: String },
    #[error(
        "{0} is needed to install the dependencies; run `sudo apt-get install {0}`, or put them in the folder"
    )]
    MissingTool(&'static str),
    #[error("{tool} could not install the dependencies; {advice}. It ended with:\n{last_lines}")]
    Install {
        tool: &'static str,
        advice: String,
        last_lines: String,
    },
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
}

impl Error {
    /// Whether the package is over a size limit.
    pub fn is_too_large(&self) -> bool {
        matches!(
            self,
            Self::UnzippedTooLarge | Self::ImageTooLarge | Self::TooManyFiles
        )
    }

    /// Whether this host is at fault, as with a full disk, rather than the package.
    pub fn is_host_fault(&self) -> bool {
        match self {
            Self::Write { cause, .. } => cause.kind() != ErrorKind::TooManyLinks,
            Self::MissingTool(_) => true,
            _ => false,
        }
    }

    pub(crate) fn reading<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::Read {
            path: path.to_owned(),
            cause: cause.into(),
        }
    }

    pub(crate) fn writing<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::Write {
            path: path.to_owned(),
            cause: cause.into(),
        }
    }

    pub(crate) fn damaged(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Damaged {
            path: path.to_owned(),
            cause,
        }
    }

    pub(crate) fn link_loop(path: &Path) -> Self {
        Self::bad_path(path, "leads through a loop of links")
    }

    pub(crate) fn bad_path(path: &Path, problem: &'static str) -> Self {
        Self::BadPath {
            path: excerpt(&path.to_string_lossy()).into(),
            problem,
        }
    }
}

/// Shortens text from a package and replaces its control characters, for use in a message.
pub(crate) fn excerpt(text: &str) -> String {
    let shown = |c: char| if c.is_control() { '\u{fffd}' } else { c };
    text.chars().take(200).map(shown).collect()
}
