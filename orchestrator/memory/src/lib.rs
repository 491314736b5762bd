//! The host's memory: the [`budget`] that accounts for it, and the [`policy`] that plans its use.

pub mod budget;
pub mod policy;
