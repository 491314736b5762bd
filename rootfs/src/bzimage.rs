//! Finds the kernel in a bzImage.

/// The compressed kernel in a bzImage, found as the x86 boot protocol says.
pub(crate) fn payload(bzimage: &[u8]) -> Option<&[u8]> {
    const SETUP_SECTORS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const PAYLOAD_LENGTH: usize = 0x24c;
    let field = |at: usize| Some(u32::from_le_bytes(*bzimage.get(at..)?.first_chunk()?) as usize);

    let protected_mode = (usize::from(*bzimage.get(SETUP_SECTORS)?) + 1) * 512;
    let length = field(PAYLOAD_LENGTH)?;
    let start = protected_mode + field(PAYLOAD_OFFSET)?;
    bzimage.get(start..)?.get(..length)
}

/// A payload's last four bytes are its size when decompressed.
pub(crate) fn without_size(payload: &[u8]) -> &[u8] {
    &payload[..payload.len().saturating_sub(4)]
}
