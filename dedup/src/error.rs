//! Why stored bytes could not be turned back into memory.

/// Why an image or a delta was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The bytes were written in a format that this build does not read.
    #[error("stored memory has format version {0}, which this build cannot read")]
    Version(u8),
    /// The bytes are cut short or altered; the text names the part.
    #[error("stored memory is damaged: {0}")]
    Damaged(&'static str),
    /// Decoding gave other bytes than were encoded.
    #[error("decoded memory fails its checksum: its parent is another one, or it is damaged")]
    Checksum,
    /// Decoding needs a buffer that the allocator refused.
    #[error("cannot allocate {0} bytes to decode stored memory")]
    OutOfMemory(usize),
}
