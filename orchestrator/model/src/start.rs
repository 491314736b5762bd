//! The ways in which a request gets its instance.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a request got its instance, as reported to clients.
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

/// How a request got its instance, in the finer detail that the memory policy needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Warm,
    /// A clone that was loaded ahead of the request.
    Pooled,
    /// A new VM that maps the function's merged file.
    Clone,
    /// A deduplicated instance was restored.
    Wake,
    /// A new VM that maps a lower tier's file, with the function's patches written over it.
    Unpack,
    /// The function's snapshot was not in memory, and had to be read from the store first.
    Load,
    /// The request waited for an init, whether or not a kernel booted.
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
