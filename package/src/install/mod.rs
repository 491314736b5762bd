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
use crate::tree::{Folder, Tree};
use crate::{Error, PackOptions, wheels};

/// One folder's install.
pub struct Job<'a> {
    /// The package so far.
    pub tree: &'a mut Tree<Local>,
    /// The user's folder.
    pub folder: PathBuf,
    /// The same folder in `tree`.
    pub top: Folder,
    /// Holds all that is installed, until it is zipped.
    pub scratch: &'a Path,
    pub progress: &'a dyn Fn(&str),
}

impl Job<'_> {
    /// Adds the dependencies to the tree.
    pub fn run(mut self, options: &PackOptions) -> Result<(), Error> {
        let asked = options.runtime.map(RuntimeName::runtime);
        let found = wrapper::settle(self.tree, self.top, asked, options.handler.as_deref());
        // What cannot be told is the daemon's to report, since a layer may settle it.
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
            (Some(Runtime::Python3), true, _) | (None, true, false) => self.python(options.runtime),
            (Some(Runtime::Nodejs), _, true) | (None, false, true) => npm::install(&mut self),
            (Some(Runtime::Provided), true, _) | (Some(Runtime::Provided), _, true) => {
                (self.progress)("installing nothing, since the runtime is a custom one");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn python(&mut self, asked: Option<RuntimeName>) -> Result<(), Error> {
        let python = wheels::choose_python(self.tree, asked)?;
        pip::install(self, python)?;
        // A local project may have been built for this machine's Python.
        wheels::choose_python(self.tree, Some(python))?;
        bytecode::compile(self, python)
    }
}
