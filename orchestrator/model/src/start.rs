//! The ways in which a request gets its instance.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a request paid for its instance, as clients are told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StartKind {
    Warm,
    Clone,
    Wake,
    Boot,
}

impl fmt::Display for StartKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The same, as finely as the policy weighs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Warm,
    /// A VM from the pool.
    Pooled,
    /// A VM over the function's merged file.
    Clone,
    /// A deduplicated instance.
    Wake,
    /// A VM over the base, with the function's patches written in.
    Unpack,
    /// The same, with the patches read from disk.
    Load,
    /// It waited for an init, whether or not a kernel booted.
    Boot,
}

impl Start {
    pub fn kind(self) -> StartKind {
        match self {
            Self::Warm => StartKind::Warm,
            Self::Pooled | Self::Clone => StartKind::Clone,
            Self::Wake | Self::Unpack | Self::Load => StartKind::Wake,
            Self::Boot => StartKind::Boot,
        }
    }
}
