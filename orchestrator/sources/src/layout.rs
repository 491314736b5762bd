//! Writes an image as a tar of an OCI layout, the form in which `fcfaas deploy` takes one too.
//!
//! The tar is written piece by piece, since `tar::Builder` cannot read an asynchronous stream.

use std::collections::BTreeSet;

use bytes::Bytes;
use fcfaas_model::Result;
use fcfaas_model::error::Rejected;
use fcfaas_model::text::brief;
use serde_json::json;

const BLOCK_BYTES: usize = 512;
const END_BYTES: usize = 2 * BLOCK_BYTES;
const VERSION: &str = r#"{"imageLayoutVersion":"1.0.0"}"#;

/// A manifest, a configuration or a layer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Blob {
    /// In hexadecimal, and so safe in a URL and in a file's name.
    pub sha256: String,
    pub bytes: usize,
}

impl Blob {
    pub fn new(digest: &str, bytes: usize) -> Result<Self> {
        let is_digit = |it| matches!(it, b'0'..=b'9' | b'a'..=b'f');
        let hex = digest.strip_prefix("sha256:");
        let hex = hex.filter(|it| it.len() == 64 && it.bytes().all(is_digit));
        let refusal = || {
            Rejected(format!(
                "the image's digest {:?} is not SHA-256",
                brief(digest)
            ))
        };
        let sha256 = hex.ok_or_else(refusal)?.to_owned();
        Ok(Self { sha256, bytes })
    }

    pub fn digest(&self) -> String {
        format!("sha256:{}", self.sha256)
    }

    /// Writes the blob's header. Its content must follow, and then [`pad`].
    pub fn begin(&self, tar: &mut Vec<u8>) -> Result<()> {
        begin_file(tar, &self.path(), self.bytes)
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.sha256)
    }
}

/// The paths and contents of the files that describe one image.
pub(crate) struct Layout([(String, Bytes); 3]);

impl Layout {
    pub fn new(manifest: Blob, media_type: &str, text: Bytes) -> Self {
        let entry =
            json!({"mediaType": media_type, "digest": manifest.digest(), "size": manifest.bytes});
        let index = json!({"schemaVersion": 2, "manifests": [entry]});
        Self([
            ("oci-layout".to_owned(), VERSION.into()),
            ("index.json".to_owned(), index.to_string().into()),
            (manifest.path(), text),
        ])
    }

    /// The size of the whole tar, with `blobs` in it. It saturates, as a manifest may state any size.
    pub fn bytes_with(&self, blobs: &BTreeSet<Blob>) -> usize {
        let sizes = self.0.iter().map(|(_, content)| content.len());
        let sizes = sizes.chain(blobs.iter().map(|it| it.bytes));
        let in_tar = |bytes: usize| (1 + bytes.div_ceil(BLOCK_BYTES)).saturating_mul(BLOCK_BYTES);
        sizes.map(in_tar).fold(END_BYTES, usize::saturating_add)
    }

    /// Writes the start of the tar. The blobs must follow, and then [`end`].
    pub fn begin(&self, tar: &mut Vec<u8>) -> Result<()> {
        for (path, content) in &self.0 {
            begin_file(tar, path, content.len())?;
            tar.extend_from_slice(content);
            pad(tar);
        }
        Ok(())
    }
}

fn begin_file(tar: &mut Vec<u8>, path: &str, bytes: usize) -> Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_path(path)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o644);
    header.set_size(bytes as u64);
    header.set_cksum();
    tar.extend_from_slice(header.as_bytes());
    Ok(())
}

/// Fills the last block of a file.
pub(crate) fn pad(tar: &mut Vec<u8>) {
    tar.resize(tar.len().next_multiple_of(BLOCK_BYTES), 0);
}

pub(crate) fn end(tar: &mut Vec<u8>) {
    tar.resize(tar.len() + END_BYTES, 0);
}
