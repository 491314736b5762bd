//! Finds the native libraries that two functions cannot both load into one process.
//!
//! The loader keeps one library for each name. Python's extension modules are exempt, as each lane
//! gets its own instance of them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The libraries in a function's code, by file name. A library that may be shared has its size.
pub(super) struct Libraries(BTreeMap<String, Option<u64>>);

impl Libraries {
    pub fn find(code: &Path) -> Self {
        let (mut found, mut folders) = (BTreeMap::new(), vec![code.to_owned()]);
        while let Some(folder) = folders.pop() {
            // A wheel bundles C libraries in such a folder, each under a name with its hash.
            let is_bundle = folder.extension().is_some_and(|it| it == "libs");
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                let has = |part: &str| name.contains(part);
                if entry.file_type().is_ok_and(|it| it.is_dir()) {
                    folders.push(entry.path());
                } else if (name.ends_with(".so") || has(".so."))
                    && !has(".cpython-")
                    && !has(".abi3.")
                {
                    let size = entry.metadata().map(|it| it.len());
                    found.insert(name, size.ok().filter(|_| is_bundle));
                }
            }
        }
        Self(found)
    }

    /// The name of a library that would take the place of one in this root image, for every lane.
    pub fn replaces(&self, root: &Path) -> Option<&str> {
        let folders = ["usr/lib/x86_64-linux-gnu", "var/lang/lib"].map(|it| root.join(it));
        let is_there = |name: &&String| {
            folders
                .iter()
                .any(|it| it.join(name).symlink_metadata().is_ok())
        };
        self.0.keys().find(is_there).map(String::as_str)
    }

    /// The name of a library that both have, and that cannot serve both.
    pub fn clash(&self, other: &Self) -> Option<&str> {
        let clashes = |(name, size): &(&String, &Option<u64>)| {
            (other.0.get(*name)).is_some_and(|theirs| size.is_none() || theirs != *size)
        };
        self.0.iter().find(clashes).map(|(name, _)| name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bundled_libraries_and_extension_modules_may_be_in_both() {
        let with = |path: &str, bytes: &str| {
            let code = tempfile::tempdir().unwrap();
            let file = code.path().join(path);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, bytes).unwrap();
            Libraries::find(code.path())
        };
        for (path, other_bytes, clashes) in [
            ("opt/lib/libpq.so.5", "one", true),
            ("task/counter.so", "one", true),
            ("task/numpy.libs/libopenblas-1a2b.so", "one", false),
            ("task/numpy.libs/libopenblas-1a2b.so", "another", true),
            (
                "task/yaml/_yaml.cpython-311-x86_64-linux-gnu.so",
                "another",
                false,
            ),
            ("task/_rust.abi3.so", "another", false),
            ("task/app.py", "another", false),
        ] {
            let (one, other) = (with(path, "one"), with(path, other_bytes));
            assert_eq!(one.clash(&other).is_some(), clashes, "{path}");
        }
    }
}
