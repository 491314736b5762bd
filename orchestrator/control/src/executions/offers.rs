//! The activity tasks on this host that wait for a worker.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use fcfaas_model::catalog::Name;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::standing::OpenCallback;

/// When a task was scheduled, and its token.
type Offer = (Timestamp, String);

/// By the activity's name.
#[derive(Default)]
pub struct Offers(Mutex<HashMap<Name, Board>>);

#[derive(Default)]
struct Board {
    offers: BTreeSet<Offer>,
    /// The latest offer that a worker was shown. The next worker is shown the one after it.
    last_shown: Offer,
    added: Arc<Notify>,
}

impl Offers {
    /// Adds or removes a callback, if it waits for a worker.
    pub fn set(&self, tenant: &str, callback: &OpenCallback, is_offered: bool) {
        let Some((activity, _)) = callback.offer() else {
            return;
        };
        let mut boards = self.0.lock();
        let board = boards.entry(Name::new(activity, tenant)).or_default();
        let offer = (callback.opened, callback.callback.token.clone());
        if is_offered {
            board.offers.insert(offer);
            board.added.notify_one();
        } else {
            board.offers.remove(&offer);
        }
    }

    /// The token of a task for a worker to claim. It stays on offer until the claim is stored.
    pub fn show(&self, activity: &Name) -> Option<String> {
        let mut boards = self.0.lock();
        let board = boards.get_mut(activity)?;
        let mut later = board.offers.range((Excluded(&board.last_shown), Unbounded));
        board.last_shown = later.next().or(board.offers.first())?.clone();
        Some(board.last_shown.1.clone())
    }

    /// Wakes one waiter for each task that is added.
    pub fn additions(&self, activity: &Name) -> Arc<Notify> {
        self.0
            .lock()
            .entry(activity.clone())
            .or_default()
            .added
            .clone()
    }

    /// Keeps the tasks whose tokens pass `test`, and forgets the activities that are idle.
    pub fn retain(&self, test: impl Fn(&str) -> bool) {
        self.0.lock().retain(|_, board| {
            board.offers.retain(|(_, token)| test(token));
            !board.offers.is_empty() || Arc::strong_count(&board.added) > 1
        });
    }
}
