//! Encodes memory pages as patches against similar pages, and decodes them again.
//!
//! An [`Image`] holds a set of [`Pages`] as a diff on some [`Parent`] memory.
//! Each page is put together from pieces of pages that exist anyway, and a patch
//! corrects the words that still differ. Pieces come from:
//!
//! - the parent's page at the same address;
//! - the parent's pages at other addresses, if it has a [`Catalog`];
//! - base pages. A page that resembles nothing becomes one: it is compressed,
//!   and a [`Registry`] offers it to later images, which share it by reference count.
//!
//! A base page is never a patch, so there are no chains. Fingerprints only
//! suggest sources; what is stored always comes from comparing bytes. The crate
//! does no I/O and reads no clock.
//!
//! Beside the codec, [`delta`] patches small byte strings.
//!
//! ```
//! use fcfaas_dedup::{Image, Overlay, PageIndex, Pages, Zeros};
//!
//! let mut snapshot = Pages::with_indexes((0..100).map(PageIndex).collect());
//! snapshot.runs_mut().for_each(|(_, bytes)| bytes.fill(7));
//! let parent = Overlay { pages: &snapshot, below: &Zeros };
//!
//! let mut instance = snapshot.clone();
//! instance.iter_mut().for_each(|(_, page)| page[40] += 1);
//!
//! let image = Image::encode(&instance, &parent, None);
//! assert!(image.stored_bytes() < 500);
//! assert_eq!(image.decode(&parent)?, instance);
//! # Ok::<(), fcfaas_dedup::Error>(())
//! ```

mod bases;
mod block;
mod candidates;
mod catalog;
mod checksum;
mod decoder;
pub mod delta;
mod encoder;
mod error;
mod fingerprint;
mod format;
mod frame;
mod image;
mod packing;
mod pages;
mod parent;
mod patch;
mod plan;
mod recipe;
mod registry;
mod table;
mod vector;
mod wire;
mod wordwise;

pub use catalog::Catalog;
pub use checksum::checksum;
pub use decoder::Unpacking;
pub use error::Error;
pub use image::{Image, Parts};
pub use pages::{PAGE_SIZE, Page, PageIndex, Pages};
pub use parent::{Cataloged, Overlay, Parent, Zeros};
pub use registry::Registry;
