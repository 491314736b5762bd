//! How much of a function's init its requests and clones share.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most times that `Load` runs init, to find how much of it can be shared.
pub const MAX_INIT_RUNS: u32 = 7;

/// The point at which the checkpoint and the snapshot are taken. The rest of init runs again for
/// each isolated request, and for each clone.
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

/// How much of a function's init can be shared, as found by running it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    /// The latest point that is safe to share.
    pub shared: SharedInit,
    /// The reason why no more is shared.
    pub obstacle: Option<Obstacle>,
    /// The duration of the part of init that is repeated.
    pub repeated: Duration,
    /// Whether the repeated part uses the network.
    pub repeats_traffic: bool,
    /// The peers that the repeated part connects to, as far as the launcher sees.
    pub repeated_peers: Vec<String>,
    /// Whether the rehearsal of the function's libraries failed, and so is left out.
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
    /// The kind of obstacle.
    pub kind: ObstacleKind,
    /// A clause that describes the obstacle, such as "bson drew random bytes".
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
