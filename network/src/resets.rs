//! What tells a fork's children that the connections which they inherited are dead.

use std::sync::Arc;

use crate::sandbox::FlowKey;

/// The resets for one gateway's TCP flows, for another gateway to send.
#[derive(Debug, Clone, Default)]
pub struct Resets {
    /// A new gateway has not heard from its guest yet.
    pub(crate) guest_mac: [u8; 6],
    pub(crate) frames: Arc<[(FlowKey, Vec<u8>)]>,
}
