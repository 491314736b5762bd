//! How much of a function's init its requests and clones share.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most times that `Load` runs init, to find how much of it can be shared.
pub const MAX_INIT_RUNS: u32 = 7;

/// Where the checkpoint and the snapshot are taken. What comes later runs again for each
/// request that is isolated from the last, and for each clone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SharedInit {
    /// After init and any warm-up.
    Whole,
    /// After init. The warm-up does something that cannot be shared, so it is left out.
    WithoutWarmup,
    /// In the middle of init, at a point that the launcher has named.
    Until(String),
    /// Before the program starts.
    Nothing,
}

impl SharedInit {
    /// Whether some of init runs again.
    pub fn repeats(&self) -> bool {
        matches!(self, Self::Until(_) | Self::Nothing)
    }
}

/// What running a function's init has shown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    /// As much as is safe.
    pub shared: SharedInit,
    /// Why it is not more.
    pub obstacle: Option<Obstacle>,
    /// The time that the repeated part takes.
    pub repeated: Duration,
    /// Whether the repeated part uses the network.
    pub repeats_traffic: bool,
    /// The peers that the repeated part connects to, as far as the launcher sees.
    pub repeated_peers: Vec<String>,
    /// Whether a rehearsal of its libraries went wrong, and is left out.
    pub skips_rehearsal: bool,
}

impl Sharing {
    /// All of init is shared.
    pub const WHOLE: Self = Self {
        shared: SharedInit::Whole,
        obstacle: None,
        repeated: Duration::ZERO,
        repeats_traffic: false,
        repeated_peers: Vec::new(),
        skips_rehearsal: false,
    };
}

/// Something that init does, and that two requests or clones must not both inherit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    /// Its kind.
    pub kind: ObstacleKind,
    /// A clause, such as "bson drew random bytes".
    pub what: String,
    /// A file and line, such as "app.py:4".
    pub place: Option<String>,
}

/// The kinds of [`Obstacle`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ObstacleKind {
    /// A random value that may seed later ones.
    Entropy,
    /// A connection that stays open.
    Connection,
    /// State that a checkpoint cannot hold, or a rewind cannot undo.
    Irreversible,
    /// A custom runtime, which may seed itself unseen.
    Opaque,
}
