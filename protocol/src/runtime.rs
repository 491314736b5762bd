//! The runtimes, by our names and by Lambda's.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The program that fetches a function's events and calls its handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    /// The managed Python launcher.
    Python3,
    /// The managed Node.js launcher.
    Nodejs,
    /// The managed Java launcher.
    Java,
    /// The package's own `bootstrap`, or a container image's entry point.
    Provided,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        RuntimeName::from(*self).fmt(f)
    }
}

/// One version of a runtime, under the name that its user chose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RuntimeName {
    name: &'static str,
    lambda_name: &'static str,
    runtime: Runtime,
}

const fn ours(name: &'static str, lambda_name: &'static str, runtime: Runtime) -> RuntimeName {
    RuntimeName {
        name,
        lambda_name,
        runtime,
    }
}

const fn lambdas(name: &'static str, runtime: Runtime) -> RuntimeName {
    ours(name, name, runtime)
}

const PYTHON3: RuntimeName = ours("python3", "python3.11", Runtime::Python3);
const NODEJS: RuntimeName = ours("nodejs", "nodejs22.x", Runtime::Nodejs);
const JAVA: RuntimeName = lambdas("java21", Runtime::Java);
const PROVIDED: RuntimeName = lambdas("provided", Runtime::Provided);

impl RuntimeName {
    /// Every name that is accepted.
    pub const ALL: &[Self] = &[
        PYTHON3,
        lambdas("python3.10", Runtime::Python3),
        lambdas("python3.11", Runtime::Python3),
        lambdas("python3.12", Runtime::Python3),
        lambdas("python3.13", Runtime::Python3),
        lambdas("python3.14", Runtime::Python3),
        NODEJS,
        lambdas("nodejs18.x", Runtime::Nodejs),
        lambdas("nodejs20.x", Runtime::Nodejs),
        lambdas("nodejs22.x", Runtime::Nodejs),
        lambdas("nodejs24.x", Runtime::Nodejs),
        lambdas("java17", Runtime::Java),
        JAVA,
        PROVIDED,
        lambdas("provided.al2", Runtime::Provided),
        lambdas("provided.al2023", Runtime::Provided),
    ];

    /// The versions that this name may stand for, best first. Only the bare `nodejs` has several,
    /// since not every host can build the newest.
    pub fn candidates(self) -> Vec<Self> {
        match self {
            NODEJS => ["nodejs22.x", "nodejs20.x", "nodejs18.x"]
                .map(|name| lambdas(name, Runtime::Nodejs))
                .into(),
            _ => vec![self],
        }
    }

    /// The version that this name means in a stored record. Only releases that took the bare
    /// `nodejs` for version 18 stored it.
    pub fn as_stored(self) -> Self {
        match self {
            NODEJS => lambdas("nodejs18.x", Runtime::Nodejs),
            _ => self,
        }
    }

    /// The launcher that runs this version.
    pub fn runtime(self) -> Runtime {
        self.runtime
    }

    /// Lambda's name for this runtime, which includes the version even for a default.
    pub fn lambda_name(self) -> &'static str {
        self.lambda_name
    }

    /// The version, such as `3.13` or `22`. It is empty for a custom runtime.
    pub fn version(self) -> &'static str {
        match self.runtime {
            Runtime::Python3 => self.lambda_name.trim_start_matches("python"),
            Runtime::Nodejs => {
                (self.lambda_name.trim_start_matches("nodejs")).trim_end_matches(".x")
            }
            Runtime::Java => self.lambda_name.trim_start_matches("java"),
            Runtime::Provided => "",
        }
    }
}

/// A runtime's default version.
impl From<Runtime> for RuntimeName {
    fn from(runtime: Runtime) -> Self {
        match runtime {
            Runtime::Python3 => PYTHON3,
            Runtime::Nodejs => NODEJS,
            Runtime::Java => JAVA,
            Runtime::Provided => PROVIDED,
        }
    }
}

impl fmt::Display for RuntimeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A runtime that fcfaas lacks. Another runtime is never substituted for it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the runtime {name:?} is not supported{advice}")]
pub struct UnsupportedRuntime {
    name: String,
    advice: String,
}

impl FromStr for RuntimeName {
    type Err = UnsupportedRuntime;

    fn from_str(name: &str) -> Result<Self, UnsupportedRuntime> {
        if let Some(known) = Self::ALL.iter().find(|known| known.name == name) {
            return Ok(*known);
        }
        let lowered = name.to_ascii_lowercase();
        let lacking = [("dotnet", ".NET"), ("ruby", "Ruby")];
        let lacking = lacking.iter().find(|(stem, _)| lowered.starts_with(stem));
        let stem = ["python", "node", "java"]
            .into_iter()
            .find(|it| lowered.starts_with(it));
        let offered = Self::ALL.iter().map(|known| known.name);
        let offered: Vec<_> = offered
            .filter(|it| it.starts_with(stem.unwrap_or("")))
            .collect();
        let advice = match lacking {
            Some((_, language)) => {
                format!(": fcfaas has no {language}, except in a container image")
            }
            None if lowered.starts_with("go") => "; build Go for provided.al2023".to_owned(),
            None => format!("; use one of {}", offered.join(", ")),
        };
        Err(UnsupportedRuntime {
            name: name.chars().take(64).collect(),
            advice,
        })
    }
}

impl Serialize for RuntimeName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for RuntimeName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_own_version() {
        for (name, version) in [
            ("python3", "3.11"),
            ("python3.13", "3.13"),
            ("nodejs22.x", "22"),
            ("java17", "17"),
        ] {
            let parsed: RuntimeName = name.parse().unwrap();
            assert_eq!(
                (parsed.to_string().as_str(), parsed.version()),
                (name, version)
            );
        }
    }

    #[test]
    fn what_is_lacking_is_refused_by_name() {
        for (name, advice) in [
            ("java11", "one of java17, java21"),
            ("dotnet8", "no .NET"),
            ("python3.8", "python3.13"),
            ("nodejs16.x", "nodejs22.x"),
            ("go1.x", "provided.al2023"),
        ] {
            let message = name.parse::<RuntimeName>().unwrap_err().to_string();
            assert!(
                message.contains(name) && message.contains(advice),
                "{message}"
            );
        }
    }
}
