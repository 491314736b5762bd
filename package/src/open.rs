//! Opens a package as a zip or as a container image, whichever it is.

use std::path::Path;

use crate::{Error, Opened, Package, disk, function, image, is_image};

impl Package<'_> {
    /// An upper bound on the space that [`open`](Self::open) takes. It writes nothing, and
    /// refuses what is over a limit. A zip states its sizes; an image is read through once.
    pub fn unpacked_bytes(&self) -> Result<u64, Error> {
        if is_image(self.code) {
            image::unpacked_bytes(self)
        } else {
            function::unpacked_bytes(self)
        }
    }

    /// Creates the folder `into`, laid out as [`fcfaas_protocol::code_folder`] says. On
    /// failure it leaves nothing.
    ///
    /// Opening again, with the runtime and handler that were returned, gives the same tree.
    pub fn open(&self, into: &Path) -> Result<Opened, Error> {
        disk::fill_new_folder(into, || {
            if is_image(self.code) {
                image::open(self, into)
            } else {
                function::open(self, into)
            }
        })
    }
}
