//! The probe functions. Each tests one library, which is the first that it requires.

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use crate::script::Script;

static PROBES: Dir = include_dir!("$CARGO_MANIFEST_DIR/workloads/libraries");

/// The launchers' lists of harmless random draws were tuned on `studied`, and never on `unseen`.
pub(super) const GROUPS: [&str; 2] = ["studied", "unseen"];

pub(super) fn all(group: &str) -> Result<Vec<Script>> {
    let languages = PROBES.get_dir(group).into_iter().flat_map(Dir::dirs);
    let read = |file: &'static include_dir::File| {
        let extension = file.path().extension();
        let probe = extension.and_then(|it| Script::parse(file.contents_utf8()?, it.to_str()?));
        probe.with_context(|| format!("{} is no probe", file.path().display()))
    };
    languages.flat_map(Dir::files).map(read).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_package_is_in_both_groups() {
        let groups = GROUPS.map(|group| all(group).unwrap());
        let probes = groups.iter().flatten();
        let names = BTreeSet::from_iter(probes.map(|it| (it.registry(), it.package())));
        assert_eq!(
            (groups[0].len(), groups[1].len(), names.len()),
            (100, 30, 130)
        );
    }
}
