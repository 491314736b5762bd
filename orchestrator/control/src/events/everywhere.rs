//! Lists, retries and discards a function's events, on whichever hosts hold them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fcfaas_model::Result;
use fcfaas_model::catalog::Name;
use serde::{Deserialize, Serialize};

use super::{EventRecord, Events};
use crate::peers::{Answerers, Question};

#[derive(Clone, Serialize, Deserialize)]
struct List(Name);

#[derive(Clone, Serialize, Deserialize)]
struct Read(Name, String);

/// What to do with a function's events.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Treatment {
    RetryFailed,
    DiscardFailed,
    DiscardAll,
}

#[derive(Clone, Serialize, Deserialize)]
struct Treat(Name, Treatment);

impl Question for List {
    const TOPIC: &str = "list events";
    type Answerer = Events;
    type Answer = Vec<(String, bool)>;

    async fn answer(self, events: Arc<Events>) -> Result<Self::Answer> {
        Ok(events.keys(&self.0))
    }
}

impl Question for Read {
    const TOPIC: &str = "read event";
    type Answerer = Events;
    type Answer = Option<EventRecord>;

    async fn answer(self, events: Arc<Events>) -> Result<Self::Answer> {
        events.read(&self.0, &self.1).await
    }
}

impl Question for Treat {
    const TOPIC: &str = "treat events";
    type Answerer = Events;
    type Answer = usize;

    async fn answer(self, events: Arc<Events>) -> Result<usize> {
        match self.1 {
            Treatment::RetryFailed => events.retry_failed(&self.0).await,
            Treatment::DiscardFailed => events.discard(&self.0, true).await,
            Treatment::DiscardAll => events.discard(&self.0, false).await,
        }
    }
}

impl Events {
    pub(crate) fn answer_with(self: &Arc<Self>, answerers: &mut Answerers) {
        answerers.add::<List>(self);
        answerers.add::<Read>(self);
        answerers.add::<Treat>(self);
    }

    /// The keys of a function's events, oldest first, each with whether it is running.
    pub async fn list(self: &Arc<Self>, function: &Name) -> Result<BTreeMap<String, bool>> {
        let answers = self.peers.ask_all(List(function.clone()), self, |_| false);
        Ok(answers.await?.into_iter().flatten().collect())
    }

    /// `None` if the event has succeeded or been discarded.
    pub async fn find(
        self: &Arc<Self>,
        function: &Name,
        key: String,
    ) -> Result<Option<EventRecord>> {
        let answers = self
            .peers
            .ask_all(Read(function.clone(), key), self, Option::is_some);
        Ok(answers.await?.pop().flatten())
    }

    /// Returns the number of events that were treated. Not to be cancelled.
    pub async fn treat(self: &Arc<Self>, function: &Name, how: Treatment) -> Result<usize> {
        let answers = self
            .peers
            .ask_all(Treat(function.clone(), how), self, |_| false);
        Ok(answers.await?.into_iter().sum())
    }
}
