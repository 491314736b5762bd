//! The functions that each use one library. The first line of each says what it requires.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use fcfaas_package::{PackOptions, pack};
use include_dir::{Dir, include_dir};
use serde_json::json;
use tempfile::TempDir;

use crate::findings::Unavailable;

static PROBES: Dir = include_dir!("$CARGO_MANIFEST_DIR/workloads/libraries");

/// The launchers' lists of harmless draws were tuned on the first, and never on the second.
pub(super) const GROUPS: [&str; 2] = ["studied", "unseen"];

pub(super) struct Probe {
    source: &'static str,
    extension: &'static str,
    /// Each with its version. The first is the library under test.
    requirements: Vec<(&'static str, &'static str)>,
}

impl Probe {
    pub fn all(group: &str) -> Result<Vec<Self>> {
        let languages = PROBES.get_dir(group).into_iter().flat_map(Dir::dirs);
        let read = |file: &'static include_dir::File| {
            let probe = file
                .path()
                .extension()
                .and_then(|extension| Self::parse(file.contents_utf8()?, extension.to_str()?));
            probe.with_context(|| format!("{} is no probe", file.path().display()))
        };
        languages.flat_map(Dir::files).map(read).collect()
    }

    fn parse(source: &'static str, extension: &'static str) -> Option<Self> {
        let (_, list) = source.lines().next()?.split_once("requires: ")?;
        let pinned = |it: &'static str| it.split_once("==").or(it.rsplit_once('@'));
        Some(Self {
            requirements: list.split(' ').map(pinned).collect::<Option<_>>()?,
            source,
            extension,
        })
    }

    fn is_python(&self) -> bool {
        self.extension == "py"
    }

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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_package_is_in_both_groups() {
        let groups = GROUPS.map(|group| Probe::all(group).unwrap());
        let probes = groups.iter().flatten();
        let names = BTreeSet::from_iter(probes.map(|it| (it.registry(), it.package())));
        assert_eq!(
            (groups[0].len(), groups[1].len(), names.len()),
            (100, 30, 130)
        );
    }
}
