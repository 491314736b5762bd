//! The base pages that one tenant's images share.

/// The base pages of one tenant. Images do not contribute any yet.
#[derive(Debug, Default)]
pub struct Registry {}

impl Registry {
    /// The heap that the registry itself holds.
    pub fn bytes(&self) -> usize {
        0
    }
}
