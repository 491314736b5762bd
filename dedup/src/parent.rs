//! The memory that an image is a diff on.

use crate::catalog::Catalog;
use crate::pages::{Page, PageIndex, Pages, ZERO_PAGE};

/// The memory that an image is a diff on.
pub trait Parent {
    /// The page at `index`; zeros past the end of the memory.
    fn page(&self, index: PageIndex) -> &Page;

    /// An index of this memory's pages by content. Without it, the encoder sees only the page at
    /// the same address. Decoding never needs it.
    fn catalog(&self) -> Option<&Catalog> {
        None
    }
}

/// Memory that is all zero: the parent of a base snapshot.
#[derive(Debug, Clone, Copy, Default)]
pub struct Zeros;

impl Parent for Zeros {
    fn page(&self, _: PageIndex) -> &Page {
        &ZERO_PAGE
    }
}

/// Some pages laid over other memory.
#[derive(Clone, Copy)]
pub struct Overlay<'a> {
    /// The pages on top.
    pub pages: &'a Pages,
    /// The memory that is read wherever `pages` has no page.
    pub below: &'a dyn Parent,
}

impl Parent for Overlay<'_> {
    fn page(&self, index: PageIndex) -> &Page {
        self.pages
            .get(index)
            .unwrap_or_else(|| self.below.page(index))
    }

    fn catalog(&self) -> Option<&Catalog> {
        self.below.catalog()
    }
}

/// A parent together with a catalog of its pages.
#[derive(Clone, Copy)]
pub struct Cataloged<'a> {
    /// The parent's memory.
    pub parent: &'a dyn Parent,
    /// Fingerprints of some or all of its pages.
    pub catalog: &'a Catalog,
}

impl Parent for Cataloged<'_> {
    fn page(&self, index: PageIndex) -> &Page {
        self.parent.page(index)
    }

    fn catalog(&self) -> Option<&Catalog> {
        Some(self.catalog)
    }
}
