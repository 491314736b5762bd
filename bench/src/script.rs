//! A function of one file, whose first lines say what it requires.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use fcfaas_package::{PackOptions, pack};
use serde_json::json;
use tempfile::TempDir;

use crate::findings::Unavailable;

pub(crate) struct Script {
    source: &'static str,
    extension: &'static str,
    /// The required packages, each with its version.
    requirements: Vec<(&'static str, &'static str)>,
}

impl Script {
    /// Returns `None` unless the source requires at least one package, and pins every version.
    pub fn parse(source: &'static str, extension: &'static str) -> Option<Self> {
        let lists = source.lines().map_while(|it| it.split_once("requires: "));
        let pinned = |it: &'static str| it.split_once("==").or(it.rsplit_once('@'));
        let requirements = lists.flat_map(|(_, list)| list.split(' ').map(pinned));
        let requirements = requirements.collect::<Option<Vec<_>>>()?;
        (!requirements.is_empty()).then_some(Self {
            source,
            extension,
            requirements,
        })
    }

    fn is_python(&self) -> bool {
        self.extension == "py"
    }

    /// The name of the first required package.
    pub fn package(&self) -> &str {
        self.requirements[0].0
    }

    pub fn registry(&self) -> &str {
        if self.is_python() { "PyPI" } else { "npm" }
    }

    pub fn runtime(&self) -> &str {
        if self.is_python() {
            "python3"
        } else {
            "nodejs22.x"
        }
    }

    /// Installs its requirements as `deploy` would, and zips it.
    pub fn pack(&self) -> Result<Vec<u8>> {
        let folder = TempDir::with_prefix("fcfaas-bench-")?;
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text);
        let requirements = self.requirements.iter().copied();
        if self.is_python() {
            let lines = requirements.map(|(name, version)| format!("{name}=={version}\n"));
            write("requirements.txt", &String::from_iter(lines))?;
            write("app.py", self.source)?;
        } else {
            let manifest = json!({"dependencies": BTreeMap::from_iter(requirements)});
            write("package.json", &manifest.to_string())?;
            write(&format!("index.{}", self.extension), self.source)?;
        }
        let options = PackOptions {
            runtime: self.runtime().parse().ok(),
            handler: None,
            earlier: None,
            install: true,
        };
        let packed = pack(folder.path(), &options, &|_| {});
        Ok(packed.map_err(|error| Unavailable(format!("it cannot be installed: {error}")))?)
    }
}
