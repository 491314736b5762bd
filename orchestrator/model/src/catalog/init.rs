//! The report to a function's owner on how much of init is shared, and how to share more.

use std::fmt;

use fcfaas_protocol::network::by_name;
use fcfaas_protocol::{Loaded, Obstacle, ObstacleKind, SharedInit};
use serde::{Deserialize, Serialize};

use crate::text::brief;

const MAX_PEERS: usize = 8;

/// How much of init runs only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shared {
    Whole,
    /// All of init, but not the warm-up.
    WithoutWarmup,
    Part,
    Nothing,
}

impl Shared {
    /// Whether some of init runs again in each instance.
    pub fn repeats_init(self) -> bool {
        matches!(self, Self::Part | Self::Nothing)
    }
}

impl fmt::Display for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InitInfo {
    pub shared: Shared,
    /// The reason why more of init cannot be shared.
    pub cause: Option<String>,
    /// The source file and line of `cause`.
    pub place: Option<String>,
    /// Milliseconds that the unshared part of init takes, after each rewind and in each instance.
    pub repeated_ms: f64,
    /// The network peers that the unshared part of init contacts each time it runs.
    pub repeated_calls: Vec<String>,
    pub advice: Option<String>,
    /// Whether init used the network. If so, the checkpoint has a maximum age by default.
    pub used_network: bool,
    /// False if rewinding was asked for but is impossible, so that `vm` isolation is used instead.
    pub can_rewind: bool,
}

impl InitInfo {
    /// `None` if the function's isolation and the backend never share init.
    pub fn of(loaded: &Loaded) -> Option<Self> {
        let sharing = loaded.sharing.as_ref()?;
        let (obstacle, peers) = (sharing.obstacle.as_ref(), sharing.repeated_peers.iter());
        let mut repeated_calls: Vec<_> = peers
            .take(MAX_PEERS)
            .map(|it| brief(&by_name(it)))
            .collect();
        if repeated_calls.is_empty() && sharing.repeats_traffic {
            repeated_calls.push("the network".to_owned());
        }
        Some(Self {
            shared: match sharing.shared {
                SharedInit::Whole => Shared::Whole,
                SharedInit::WithoutWarmup => Shared::WithoutWarmup,
                SharedInit::Until(_) => Shared::Part,
                SharedInit::Nothing => Shared::Nothing,
            },
            cause: obstacle.map(|it| brief(&by_name(&it.what))),
            place: obstacle.and_then(|it| it.place.as_deref()).map(brief),
            repeated_ms: (sharing.repeated.as_secs_f64() * 1e4).round() / 10.0,
            repeated_calls,
            advice: obstacle.map(|it| advice(it, &sharing.shared).to_owned()),
            used_network: loaded.used_network,
            can_rewind: loaded.can_rewind(),
        })
    }

    /// Explains to the owner why init is not all shared. `None` if all of init is shared.
    pub fn explanation(&self) -> Option<String> {
        let (cause, advice) = self.cause.as_ref().zip(self.advice.as_ref())?;
        let place = self.place.as_ref().map(|it| format!(" ({it})"));
        let because = format!("because {cause}{}", place.unwrap_or_default());
        let mut cost = format!(
            "again in each new instance and after each rewind, for {} ms",
            self.repeated_ms
        );
        if !self.repeated_calls.is_empty() {
            cost += &format!(", and calls {} each time", self.repeated_calls.join(", "));
        }
        Some(match self.shared {
            Shared::Whole => return None,
            Shared::WithoutWarmup => format!("the warm-up is left out, {because}. {advice}"),
            Shared::Part => {
                format!("init is shared only in part, {because}. The rest runs {cost}. {advice}")
            }
            Shared::Nothing => format!("init is not shared, {because}. It runs {cost}. {advice}"),
        })
    }
}

fn advice(obstacle: &Obstacle, shared: &SharedInit) -> &'static str {
    match (shared, obstacle.kind) {
        (SharedInit::WithoutWarmup, _) => {
            "To keep the warm-up, give it an event that avoids this, or turn on --snap-start if no \
             request uses state that the warm-up leaves"
        }
        (_, ObstacleKind::Entropy) => {
            "To share more, do that last or in the handler, or turn on --snap-start if requests \
             may share what it made, and no connection is kept"
        }
        (_, ObstacleKind::Connection) => {
            "To share more, connect last or in the handler. To keep the connection between \
             requests, choose `caller` or `none` isolation"
        }
        (_, ObstacleKind::Irreversible) => "To share more, do that in the handler",
        (_, ObstacleKind::Opaque) => {
            "To share it, turn on --snap-start, if the function reseeds and reconnects for each \
             request"
        }
    }
}
