//! The host's memory: the [`budget`] that accounts for it, and the [`policy`] that plans its use.

#[allow(missing_docs, reason = "only the orchestrator's own crates use this")]
pub mod budget;
pub mod policy;
