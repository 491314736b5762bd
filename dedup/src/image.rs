//! A set of pages held as patches.

use crate::{Error, PAGE_SIZE, PageIndex, Pages, Parent, Registry, delta};

/// A set of pages, held as patches against a parent.
pub struct Image {
    indexes: Vec<PageIndex>,
    patch: Vec<u8>,
}

impl Image {
    /// Encodes the pages that differ from the parent's.
    pub fn encode(pages: &Pages, parent: &dyn Parent, _registry: Option<&Registry>) -> Image {
        let mut pages = pages.clone();
        pages.retain(|index, page| page != parent.page(index));
        let indexes: Vec<_> = pages.iter().map(|(index, _)| index).collect();
        let reference = gather(&indexes, parent);
        let patch = delta::encode(pages.contents().as_flattened(), &reference);
        Image { indexes, patch }
    }

    /// The pages that were encoded, given the same parent.
    pub fn decode(&self, parent: &dyn Parent) -> Result<Pages, Error> {
        let bytes = delta::decode(&self.patch, &gather(&self.indexes, parent))?;
        if bytes.len() != self.indexes.len() * PAGE_SIZE {
            return Err(Error::Damaged("page count"));
        }
        let mut pages = Pages::with_indexes(self.indexes.clone());
        for ((_, page), decoded) in pages.iter_mut().zip(bytes.as_chunks().0) {
            *page = *decoded;
        }
        Ok(pages)
    }

    /// The number of pages that decoding gives.
    pub fn page_count(&self) -> usize {
        self.indexes.len()
    }

    /// All heap held for the image.
    pub fn stored_bytes(&self) -> usize {
        self.indexes.capacity() * size_of::<PageIndex>() + self.patch.capacity()
    }

    /// The image as bytes, self-contained apart from the parent.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0];
        bytes.extend((self.indexes.len() as u64).to_le_bytes());
        bytes.extend(self.indexes.iter().flat_map(|index| index.0.to_le_bytes()));
        bytes.extend(&self.patch);
        bytes
    }

    /// Reads what [`Image::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8], _registry: Option<&Registry>) -> Result<Image, Error> {
        let ([version, count @ ..], rest) = bytes
            .split_first_chunk::<9>()
            .ok_or(Error::Damaged("header"))?;
        if *version != 0 {
            return Err(Error::Version(*version));
        }
        let (indexes, patch) = usize::try_from(u64::from_le_bytes(*count))
            .ok()
            .and_then(|count| rest.split_at_checked(count.checked_mul(4)?))
            .ok_or(Error::Damaged("indexes"))?;
        let indexes = indexes.as_chunks().0.iter();
        Ok(Image {
            indexes: indexes
                .map(|raw| PageIndex(u32::from_le_bytes(*raw)))
                .collect(),
            patch: patch.to_vec(),
        })
    }
}

fn gather(indexes: &[PageIndex], parent: &dyn Parent) -> Vec<u8> {
    let pages: Vec<&[u8]> = indexes.iter().map(|&i| &parent.page(i)[..]).collect();
    pages.concat()
}
