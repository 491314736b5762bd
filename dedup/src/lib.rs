//! Memory pages in, patches out, and back.

pub mod delta;
mod error;
mod image;
mod pages;
mod parent;
mod registry;

pub use error::Error;
pub use image::Image;
pub use pages::{PAGE_SIZE, Page, PageIndex, Pages};
pub use parent::{Overlay, Parent, Zeros};
pub use registry::Registry;
