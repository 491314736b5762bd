//! Divides a limit on concurrency among the hosts that share a bucket.
//!
//! Each host holds a *share* of the limit, and admits requests within it without asking anybody.
//! A host that needs more asks all the others. Each gives up half of what it is not using, and says
//! what it keeps; the asker then holds all the rest. An answer states a total and not a change, so a
//! lost message loses nothing. Of two hosts that ask at once, one starts again.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::Result;
use fcfaas_model::catalog::Name;
use fcfaas_store::{Error as StoreError, Session};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

use super::Quotas;
use crate::peers::{Peers, Question};

/// How long a request waits for a host's answer about a quota, before it goes on without it.
const QUOTA_PATIENCE: Duration = Duration::from_millis(500);
/// The longest pause before a host asks again.
const ASKING_PAUSE: Duration = Duration::from_millis(5);

/// A limit that holds for all hosts together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Scope {
    /// A function's reserved concurrency. It is never exceeded, so requests wait for a silent host.
    Reserved(Name),
    /// A tenant's quotas, as far as they are not reserved. A silent host counts as using none.
    Requests(String),
    Memory(String),
}

/// This host's part of one limit.
#[derive(Debug, Default)]
pub(super) struct Share {
    state: Mutex<State>,
    /// Held while this host asks for more. Requests that wait for it use the same answers.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct State {
    held: u64,
    /// The session and the limit that `held` is a share of.
    terms: Option<(String, u64)>,
    /// When `held` lapses, if a host did not answer.
    until: Option<Instant>,
    /// When the last asking began, if it left no other host with anything to spare.
    exhausted: Option<Instant>,
    asking: Asking,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Asking {
    #[default]
    No,
    Yes,
    /// Another host has been answered meanwhile, and may take the same part.
    Overtaken,
}

/// A request that this host's share is too small for.
pub(super) struct Shortfall {
    pub scope: Scope,
    pub share: Arc<Share>,
    pub limit: u64,
    /// The share that would have admitted the request.
    pub wanted: u64,
    /// The amount that the request uses.
    pub need: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GiveUp {
    scope: Scope,
    need: u64,
    asker: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kept {
    Amounts {
        used: u64,
        spare: u64,
    },
    /// The host is asking too, and goes first.
    AskAgain,
}

impl Question for GiveUp {
    const TOPIC: &str = "give up share";
    const IS_ABOUT_WORK: bool = false;
    type Answerer = Quotas;
    type Answer = Kept;

    async fn answer(self, quotas: Arc<Quotas>) -> Result<Kept> {
        let own = quotas.records.store.session().ok_or(StoreError::Ousted)?;
        let goes_first = own.id < self.asker;
        let kept = quotas.with_share(&self.scope, |share, used, unsettled| {
            share.give_up((used, unsettled), self.need, goes_first)
        });
        Ok(kept.unwrap_or(Kept::Amounts { used: 0, spare: 0 }))
    }
}

impl Share {
    /// The part of `limit` that this host may use now.
    pub fn held(&self, session: &Session, limit: u64) -> u64 {
        let state = self.state.lock();
        let has_terms = |(id, of): &(String, u64)| *id == session.id && *of == limit;
        let is_valid = state.terms.as_ref().is_some_and(has_terms)
            && state.until.is_none_or(|it| Instant::now() < it);
        if is_valid { state.held } else { 0 }
    }

    /// `unsettled` is kept too, but as spare, so that the asker asks again rather than refuse.
    fn give_up(&self, (used, unsettled): (u64, u64), need: u64, goes_first: bool) -> Kept {
        let mut state = self.state.lock();
        match state.asking {
            Asking::No => {}
            Asking::Yes if goes_first => return Kept::AskAgain,
            _ => state.asking = Asking::Overtaken,
        }
        let spare = Some(state.held.saturating_sub(used) / 2).filter(|&it| it >= need);
        let spare = spare
            .unwrap_or(0)
            .max(unsettled.min(state.held).saturating_sub(used));
        if state.held > used + spare {
            (state.held, state.exhausted) = (used + spare, None);
        }
        Kept::Amounts { used, spare }
    }
}

/// Marks a share as being asked for, until it is dropped.
struct AskingFor<'s>(&'s Share);

impl Drop for AskingFor<'_> {
    fn drop(&mut self) {
        self.0.state.lock().asking = Asking::No;
    }
}

impl Shortfall {
    /// Tries once to enlarge the share. Returns false if the whole limit has been found in use
    /// since the request `arrived`.
    pub async fn make_up(&self, peers: &Peers, arrived: Instant) -> Result<bool> {
        let Ok(_turn) = timeout_at(arrived + peers.patience(), self.share.turn.lock()).await else {
            return Ok(false);
        };
        let is_strict = matches!(self.scope, Scope::Reserved(_));
        let Some(session) = peers.leased_session() else {
            if is_strict {
                peers
                    .pause_since(arrived, StoreError::Ousted.into())
                    .await?;
            }
            return Ok(true);
        };
        if self.share.held(&session, self.limit) >= self.wanted {
            return Ok(true);
        }
        if self
            .share
            .state
            .lock()
            .exhausted
            .is_some_and(|it| it >= arrived)
        {
            return Ok(false);
        }
        let (began, asking) = (Instant::now(), AskingFor(&self.share));
        self.share.state.lock().asking = Asking::Yes;
        let question = GiveUp {
            scope: self.scope.clone(),
            need: self.need,
            asker: session.id.clone(),
        };
        let patience = if is_strict {
            peers.lease / 2
        } else {
            QUOTA_PATIENCE
        };
        let (mut kept, mut spares, mut silence, mut has_clashed) = (0, 0, None, false);
        for answer in peers.ask_active(&session, &question, patience).await {
            match answer {
                Ok(Kept::Amounts { used, spare }) => {
                    (kept, spares) = (kept + used + spare, spares + spare)
                }
                Ok(Kept::AskAgain) => has_clashed = true,
                Err(error) => silence = Some(error),
            }
        }
        let until = silence.as_ref().map(|_| began + peers.lease);
        if let Some(error) = silence.filter(|_| is_strict) {
            drop(asking);
            return peers.pause_since(arrived, error).await.map(|()| true);
        }
        {
            let mut state = self.share.state.lock();
            if !has_clashed && state.asking == Asking::Yes {
                *state = State {
                    held: self.limit.saturating_sub(kept),
                    terms: Some((session.id.clone(), self.limit)),
                    exhausted: (spares == 0).then_some(began),
                    asking: Asking::No,
                    until,
                };
                if state.held >= self.wanted || spares == 0 {
                    return Ok(true);
                }
            }
        }
        drop(asking);
        sleep(ASKING_PAUSE.mul_f64(fastrand::f64())).await;
        Ok(arrived.elapsed() < peers.patience())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_gives_up_half_of_what_it_does_not_use_and_at_last_all() {
        let share = Share::default();
        share.state.lock().held = 12;
        let kept = [(); 4].map(|()| share.give_up((4, 0), 2, false));
        assert_eq!(
            kept,
            [4, 2, 0, 0].map(|spare| Kept::Amounts { used: 4, spare })
        );
        assert_eq!(share.state.lock().held, 4);
    }

    #[test]
    fn a_request_that_may_still_work_after_its_answer_keeps_its_part() {
        let share = Share::default();
        share.state.lock().held = 1;
        let kept = [(0, 1), (1, 1), (0, 0)].map(|amounts| share.give_up(amounts, 1, false));
        assert_eq!(
            kept,
            [(0, 1), (1, 0), (0, 0)].map(|(used, spare)| Kept::Amounts { used, spare })
        );
    }

    #[test]
    fn of_two_hosts_that_ask_at_once_only_one_goes_on() {
        let [first, second] = [(); 2].map(|()| Share::default());
        for share in [&first, &second] {
            share.state.lock().asking = Asking::Yes;
        }
        assert_eq!(first.give_up((0, 0), 1, true), Kept::AskAgain);
        assert_ne!(second.give_up((0, 0), 1, false), Kept::AskAgain);
        let asking = [first, second].map(|it| it.state.lock().asking);
        assert_eq!(asking, [Asking::Yes, Asking::Overtaken]);
    }
}
