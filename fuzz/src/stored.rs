//! The stored form of an image, taken apart and put together with valid checksums.

use twox_hash::XxHash3_64;

/// The magic, the version, a page count below 128, and the checksum of the pages.
const HEAD_BYTES: usize = 4 + 1 + 1 + 8;

#[derive(Clone)]
pub(crate) struct Stored {
    head: Vec<u8>,
    /// Recipes, masks, codes and literals, each compressed.
    pub frames: [Vec<u8>; 4],
    pub blocks: Vec<Vec<u8>>,
}

impl Stored {
    pub fn of(image: &fcfaas_dedup::Image) -> Self {
        let parts = image.to_parts();
        let (head, mut rest) = parts.manifest.split_at(HEAD_BYTES);
        Self {
            head: head.to_vec(),
            frames: std::array::from_fn(|_| take(&mut rest).to_vec()),
            blocks: parts.blocks.iter().map(|block| block.to_vec()).collect(),
        }
    }

    pub fn manifest(&self) -> Vec<u8> {
        let mut manifest = self.head.clone();
        self.frames.iter().for_each(|it| put(&mut manifest, it));
        put_varint(&mut manifest, self.blocks.len());
        let each: Vec<_> = self.blocks.iter().flat_map(|it| checksum(it)).collect();
        manifest.extend(checksum(&each));
        sealed(&manifest)
    }
}

/// `body` with the checksum that ends a manifest.
pub(crate) fn sealed(body: &[u8]) -> Vec<u8> {
    [body, &checksum(body)].concat()
}

pub(crate) fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, -100).expect("zstd compresses anything")
}

pub(crate) fn decompress(frame: &[u8]) -> Vec<u8> {
    zstd::decode_all(frame).expect("the encoder writes zstd")
}

/// Appends the length of `bytes`, and then the bytes.
pub(crate) fn put(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len());
    out.extend(bytes);
}

/// Reads a byte string that [`put`] wrote, or as much of it as is left.
pub(crate) fn take<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let mut len = 0;
    for shift in [0, 7, 14] {
        let byte = rest.split_off_first().copied().unwrap_or(0);
        len |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    rest.split_off(..len.min(rest.len())).unwrap_or_default()
}

fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    out.push(value.to_le_bytes()[0]);
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    XxHash3_64::oneshot(bytes).to_le_bytes()
}
