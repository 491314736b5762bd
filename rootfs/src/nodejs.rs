//! Completes a Node.js image with the AWS SDK, and with the links that lead to it.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, IoContext};
use crate::spec::ImageSpec;
use crate::{files, npm, program};

const SDK_DIR: &str = "usr/lib/aws-sdk/node_modules";
/// Both `require` and `import` look in each parent of `/var/task`, nearest first. So
/// a package's own modules win, then a layer's, then the image's.
const LINKS: [[&str; 2]; 2] = [
    ["var/node_modules", "../opt/nodejs/node_modules"],
    ["node_modules", SDK_DIR],
];
/// TypeScript's declarations, which are most of the SDK's bytes.
const DECLARATIONS: &str = "dist-types";

/// The packages of one version of the SDK.
pub(crate) struct Sdk {
    manifest: &'static str,
    pub(crate) lock: &'static str,
}

impl Sdk {
    /// The newest SDK that runs on this version of Node.js.
    pub(crate) fn of(spec: ImageSpec) -> Self {
        match spec.version {
            "18" => Self {
                manifest: include_str!("../sdk/nodejs18/package.json"),
                lock: include_str!("../sdk/nodejs18/package-lock.json"),
            },
            _ => Self {
                manifest: include_str!("../sdk/nodejs/package.json"),
                lock: include_str!("../sdk/nodejs/package-lock.json"),
            },
        }
    }

    /// Downloads the packages, checked against the lock's hashes, and returns their folder.
    pub(crate) fn download(&self, scratch: &Path) -> Result<PathBuf, Error> {
        let project = scratch.join("sdk");
        for (name, text) in [
            ("package.json", self.manifest),
            ("package-lock.json", self.lock),
        ] {
            files::write(&project.join(name), text.as_bytes(), false)?;
        }
        let mut npm = npm::command(&scratch.join("npm"))?;
        npm.args(["ci", "--ignore-scripts", "--no-bin-links", "--no-audit"]);
        npm.args(["--no-fund", "--no-update-notifier", "--loglevel=error"]);
        npm.arg("--cache").arg(scratch.join("npm-cache"));
        npm.arg("--prefix").arg(&project);
        program::run(&mut npm).map_err(Error::fetching("the AWS SDK for Node.js", "npm"))?;

        let modules = project.join("node_modules");
        remove_declarations(&modules)?;
        Ok(modules)
    }
}

fn remove_declarations(modules: &Path) -> Result<(), Error> {
    let mut walk = WalkDir::new(modules).into_iter();
    while let Some(entry) = walk.next() {
        let entry = entry.context("list", modules)?;
        if entry.file_type().is_dir() && entry.file_name() == DECLARATIONS {
            walk.skip_current_dir();
            fs::remove_dir_all(entry.path()).context("remove", entry.path())?;
        }
    }
    Ok(())
}

/// Moves downloaded packages into an image's tree.
pub(crate) fn install_sdk(modules: &Path, tree: &Path) -> Result<(), Error> {
    files::rename(modules, &tree.join(SDK_DIR))?;
    (LINKS.iter()).try_for_each(|[path, target]| files::symlink(&tree.join(path), target))
}
