//! A running request, as the budget sees it: its owner, its largest size, and its callers.

use std::sync::Arc;

use super::lineage::Lineage;

/// The function or workflow that a request is counted against.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub tenant: Arc<str>,
    pub function: Arc<str>,
}

#[derive(Debug, Clone)]
pub struct Claim {
    pub owner: Owner,
    /// The most memory that the request may come to need before it can end.
    pub most_bytes: u64,
    /// The size of an idle function's snapshot, which cannot be freed once the request runs.
    pub pinned_bytes: u64,
    /// Set if no client waits for the result.
    pub is_event: bool,
    pub lineage: Lineage,
}
