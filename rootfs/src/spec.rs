//! Which image a runtime gets, and where that image's interpreter comes from.

use fcfaas_protocol::{Runtime, RuntimeName};

use crate::debian::Release;
use crate::java;

/// Where the JVM and conda-forge's interpreters are installed, as Lambda's are.
pub(crate) const LANG_PREFIX: &str = "var/lang";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Language {
    Python,
    Nodejs,
    Java,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// These packages, of the same release as the rest of the image.
    Debian(Release, &'static [&'static str]),
    /// conda-forge's build, laid over Debian 12.
    CondaForge,
}

/// The interpreter of a root image, and where it comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ImageSpec {
    /// Lambda's name for the runtime.
    pub(crate) name: &'static str,
    pub(crate) language: Language,
    /// Such as `3.13` or `22`.
    pub(crate) version: &'static str,
    pub(crate) source: Source,
}

impl ImageSpec {
    pub(crate) fn of(runtime: RuntimeName) -> Self {
        use Language::{Java, Nodejs, Python};
        use Release::{Bookworm, Trixie};

        let language = match runtime.runtime() {
            Runtime::Provided => return Self::of(Runtime::Python3.into()),
            Runtime::Python3 => Python,
            Runtime::Nodejs => Nodejs,
            Runtime::Java => Java,
        };
        let source = match (language, runtime.version()) {
            (Python, "3.11") => Source::Debian(Bookworm, &["python3", "python3-distutils", PIP]),
            (Python, "3.13") => Source::Debian(Trixie, &["python3", "tzdata-legacy", PIP]),
            (Nodejs, "18") => Source::Debian(Bookworm, &["nodejs"]),
            (Nodejs, "20") => Source::Debian(Trixie, &["nodejs", "tzdata-legacy"]),
            (Java, "17") => Source::Debian(Bookworm, java::PACKAGES),
            (Java, _) => Source::Debian(Trixie, java::PACKAGES),
            _ => Source::CondaForge,
        };
        Self {
            name: runtime.lambda_name(),
            language,
            version: runtime.version(),
            source,
        }
    }

    /// The Debian release, and the packages that it gives beyond those of every image.
    pub(crate) fn debian(self) -> (Release, &'static [&'static str]) {
        match self.source {
            Source::Debian(release, packages) => (release, packages),
            Source::CondaForge => (Release::Bookworm, &[]),
        }
    }

    /// The folder that has the interpreter's `bin` and `lib`.
    pub(crate) fn prefix(self) -> &'static str {
        match self.source {
            Source::Debian(..) => "usr",
            Source::CondaForge => LANG_PREFIX,
        }
    }

    /// The path of the interpreter that the agent runs.
    pub(crate) fn entry_point(self) -> &'static str {
        match self.language {
            Language::Python => "usr/bin/python3",
            Language::Nodejs => "usr/bin/node",
            Language::Java => "var/lang/bin/java",
        }
    }

    /// Whether the interpreter's answer to `--version` is a release of this version.
    pub(crate) fn is_version(self, answer: &str) -> bool {
        let number = answer.trim_start_matches(|c: char| !c.is_ascii_digit());
        let rest = number.strip_prefix(self.version);
        rest.is_some_and(|rest| rest.starts_with('.'))
    }
}

/// The Debian package that has pip as a wheel, which runs without being installed.
pub(crate) const PIP: &str = "python3-pip-whl";

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(name: &str) -> ImageSpec {
        ImageSpec::of(name.parse().unwrap())
    }

    #[test]
    fn names_for_one_version_share_an_image() {
        for name in ["python3", "provided", "provided.al2023"] {
            assert_eq!(spec(name), spec("python3.11"));
        }
        assert_eq!(spec("nodejs"), spec("nodejs22.x"));
        assert_ne!(spec("nodejs22.x"), spec("nodejs24.x"));
    }

    #[test]
    fn another_version_does_not_pass() {
        assert!(spec("python3.13").is_version("Python 3.13.5"));
        assert!(spec("nodejs22.x").is_version("v22.1.0"));
        for answer in ["Python 3.14.0", "Python 3.130.1", "Python 3.1.3", ""] {
            assert!(!spec("python3.13").is_version(answer), "{answer}");
        }
    }
}
