//! Finding a parent's pages by content.

use std::fmt;

use crate::checksum::checksum;
use crate::fingerprint::{Fingerprint, MAX_PUBLISHED};
use crate::table::{Place, Table};
use crate::{Page, PageIndex};

/// Fingerprints of a parent's pages, by which the encoder finds copies of them
/// at other addresses, such as the guest's copy-on-write faults make.
///
/// A catalog only suggests pages, so a stale or partial one makes images larger but never wrong. It
/// takes about 75 bytes per page, which is more than an idle instance takes, and it is quick to
/// build. So keep it only while instances are being encoded.
pub struct Catalog {
    table: Table,
}

impl Catalog {
    /// Fingerprints `pages`, usually those of a function's snapshot.
    pub fn new<'a>(pages: impl IntoIterator<Item = (PageIndex, &'a Page)>) -> Self {
        let pages: Vec<_> = pages.into_iter().collect();
        let mut table = Table::with_capacity(pages.len() * MAX_PUBLISHED);
        for (index, page) in pages {
            for feature in Fingerprint::of(page, checksum(page)).published() {
                table.insert(feature, index.0);
            }
        }
        Self { table }
    }

    pub(crate) fn find(&self, key: u32) -> Option<Place> {
        self.table.get(key)
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalog")
            .field("bytes", &self.table.heap_bytes())
            .finish_non_exhaustive()
    }
}
