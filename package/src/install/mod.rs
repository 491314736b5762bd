//! Installing a folder's dependencies for the guest, on the user's machine, without
//! changing the folder.

mod bytecode;
mod npm;
mod pip;
mod requirements;
mod tool;

use std::path::{Path, PathBuf};

use fcfaas_protocol::{Runtime, RuntimeName};

use crate::disk::Local;
use crate::function::wrapper;
use crate::tree::{Folder, TASK, Tree};
use crate::{Error, PackOptions, names, wheels};

/// The installation of one folder's dependencies.
pub struct Job<'a> {
    pub tree: &'a mut Tree<Local>,
    pub folder: PathBuf,
    /// The node in `tree` that corresponds to `folder`.
    pub top: Folder,
    /// Holds all that is installed, until it is zipped.
    pub scratch: &'a Path,
    pub progress: &'a dyn Fn(&str),
}

impl Job<'_> {
    /// Adds the dependencies to the tree.
    pub fn run(mut self, options: &PackOptions) -> Result<(), Error> {
        let asked = options.runtime.map(RuntimeName::runtime);
        let handler = options.handler.as_deref().map(names::handler);
        let earlier = options.earlier.as_ref();
        let found = wrapper::resolve(self.tree, self.top, asked, handler.as_deref(), earlier);
        let handler = found.as_ref().ok().map(|found| found.handler.clone());
        // If the runtime cannot be inferred, leave the error to the daemon: a layer may supply it.
        let runtime = found.as_ref().ok().map(|found| found.runtime).or(asked);
        let inner = found.map_or(self.top, |found| found.top);
        while self.top != inner
            && let Some((name, folder)) = wrapper::sole_folder(self.tree, self.top)
        {
            self.folder.push(name);
            self.top = folder;
        }
        wrapper::mount(self.tree, self.top)?;
        let has = |name| self.tree.get(self.top, name).is_some();
        match (runtime, has(pip::MANIFEST), has(npm::MANIFEST)) {
            (Some(Runtime::Python3), true, _) | (None, true, false) => {
                let kept = earlier.and_then(|it| it.version_of(Runtime::Python3));
                self.python(options.runtime.or(kept))
            }
            (Some(Runtime::Nodejs), _, true) | (None, false, true) => {
                let kept = earlier.and_then(|it| it.version_of(Runtime::Nodejs));
                let node = options.runtime.or(kept).unwrap_or(Runtime::Nodejs.into());
                npm::install(&mut self, node)
            }
            (Some(Runtime::Provided), true, _) | (Some(Runtime::Provided), _, true) => {
                (self.progress)("installing nothing, since the runtime is a custom one");
                Ok(())
            }
            _ => {
                self.mention_nested_manifest(&handler.unwrap_or_default());
                Ok(())
            }
        }
    }

    /// Reports a manifest in the handler's subfolder, which the user may have expected to be
    /// installed.
    fn mention_nested_manifest(&self, handler: &str) {
        let folder = handler.split(['/', '.']).find(|name| !name.is_empty());
        let paths = [pip::MANIFEST, npm::MANIFEST]
            .map(|name| Path::new(folder.unwrap_or_default()).join(name));
        let is_there = |path: &&PathBuf| self.tree.file(Path::new(TASK).join(path)).is_some();
        let found = paths.iter().find(is_there);
        if let Some(path) = found.filter(|path| path.iter().count() > 1) {
            (self.progress)(&format!(
                "installing nothing from {}, since it is not at the top",
                path.display()
            ));
        }
    }

    fn python(&mut self, asked: Option<RuntimeName>) -> Result<(), Error> {
        let python = wheels::choose_python(self.tree, asked)?;
        pip::install(self, python)?;
        // Check again: a local project may have been built for the local Python version.
        wheels::choose_python(self.tree, Some(python))?;
        bytecode::compile(self, python)
    }
}
