//! TCP resets that tell a guest's clones that their inherited connections are dead.

use std::sync::Arc;

use crate::sandbox::FlowKey;

/// The resets for one gateway's TCP flows, for another gateway to send.
#[derive(Debug, Clone, Default)]
pub struct Resets {
    /// The guest's MAC address, which a new gateway has not learnt yet.
    pub(crate) guest_mac: [u8; 6],
    pub(crate) frames: Arc<[(FlowKey, Vec<u8>)]>,
}
