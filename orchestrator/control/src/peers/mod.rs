//! Questions between the hosts that share a bucket, about what only one of them holds.

mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fcfaas_model::{Error, ErrorKind, Result};
use fcfaas_store::{Bucket, Error as StoreError, Member, Session};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
pub use wire::Answerers;

use crate::records::Records;

/// The pause before a condition on the cluster is checked again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// The time that a takeover may need besides the wait for a lease to end.
const TAKEOVER: Duration = Duration::from_secs(10);

/// Something that one host asks another, as JSON.
pub trait Question: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Names the question between hosts, which may run different releases.
    const TOPIC: &str;
    /// If true, a host answers only while it is sure which events and executions it holds.
    const IS_ABOUT_WORK: bool = true;
    /// The part of the daemon that knows the answer.
    type Answerer: Send + Sync + 'static;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn answer(self, by: Arc<Self::Answerer>) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// The progress of a question to all hosts. An answer holds until some member's work has moved.
#[derive(Default)]
struct Round {
    members: BTreeSet<String>,
    answered: BTreeSet<String>,
}

pub struct Peers {
    records: Records,
    /// The length of this host's lease.
    pub lease: Duration,
    /// Set while this host may hold work that is not yet in its memory.
    pub(crate) is_adopting: AtomicBool,
}

impl Peers {
    pub fn new(records: Records, lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            records,
            lease,
            is_adopting: AtomicBool::new(false),
        })
    }

    pub fn has_bucket(&self) -> bool {
        self.records.store.bucket().is_some()
    }

    /// This host's session, if it has a lease now.
    pub fn leased_session(&self) -> Option<Arc<Session>> {
        self.records.store.session().filter(|it| it.has_lease())
    }

    /// Whether work may run, as no other host can have taken it over.
    pub fn may_work(&self) -> bool {
        !self.has_bucket() || self.leased_session().is_some()
    }

    /// Ends once this host has no lease. Without a bucket, it never ends.
    pub async fn loss_of_lease(&self) {
        if !self.has_bucket() {
            return std::future::pending().await;
        }
        while self.may_work() {
            sleep(self.lease / 20).await;
        }
    }

    /// Waits briefly for a lease, if there is a bucket.
    pub async fn wait_for_lease(&self) -> Result<()> {
        let asked = Instant::now();
        while !self.may_work() {
            self.pause_since(asked, StoreError::Ousted.into()).await?;
        }
        Ok(())
    }

    /// How long a request waits for a lost host's lease to end, and for its work to be taken over.
    pub fn patience(&self) -> Duration {
        self.lease * 2 + TAKEOVER
    }

    /// Pauses before another attempt. Fails with `error` if a takeover should have ended by now, or
    /// none can happen because the bucket is down.
    pub async fn pause_since(&self, asked: Instant, error: Error) -> Result<()> {
        if !self.records.is_bucket_reachable() || asked.elapsed() > self.patience() {
            return Err(error);
        }
        sleep(RETRY_PAUSE).await;
        Ok(())
    }

    /// The bucket's members by their sessions' ids, as of the last poll.
    pub fn members(&self) -> BTreeMap<String, Member> {
        self.records
            .store
            .bucket()
            .map(Bucket::members)
            .unwrap_or_default()
    }

    /// The other members, with the ids of their sessions.
    pub fn others(&self, session: &Session) -> Vec<(String, Member)> {
        let members = self.members().into_iter();
        members.filter(|(id, _)| *id != session.id).collect()
    }

    /// Asks this host and then all others, until an answer `is_enough` or all have answered. If a
    /// host is lost, it waits for the takeover and then asks all again. The answers are returned
    /// in order, so one host may have answered twice.
    pub async fn ask_all<Q: Question>(
        &self,
        question: Q,
        own: &Arc<Q::Answerer>,
        is_enough: impl Fn(&Q::Answer) -> bool,
    ) -> Result<Vec<Q::Answer>> {
        if !self.has_bucket() {
            return Ok(vec![question.answer(own.clone()).await?]);
        }
        let (asked, mut answers, mut round) = (Instant::now(), Vec::new(), Round::default());
        loop {
            match self
                .ask_once(&question, own, &is_enough, &mut answers, &mut round)
                .await
            {
                Err(error) if error.is_outage() => self.pause_since(asked, error).await?,
                outcome => return outcome.map(|()| answers),
            }
        }
    }

    async fn ask_once<Q: Question>(
        &self,
        question: &Q,
        own: &Arc<Q::Answerer>,
        is_enough: &impl Fn(&Q::Answer) -> bool,
        answers: &mut Vec<Q::Answer>,
        round: &mut Round,
    ) -> Result<()> {
        let session = self.leased_session().ok_or(StoreError::Ousted)?;
        // A lost member stays on this list until its heir has begun to adopt its work.
        let others = self.others(&session);
        let members = others.iter().map(|(id, _)| id).chain([&session.id]);
        let members = BTreeSet::from_iter(members.cloned());
        if !round.members.is_subset(&members) {
            round.answered.clear();
        }
        round.members = members;
        if !round.answered.contains(&session.id) {
            answers.push(self.answer(question.clone(), own.clone()).await?);
            round.answered.insert(session.id.clone());
        }
        let others = Vec::from_iter(
            others
                .into_iter()
                .filter(|(id, _)| !round.answered.contains(id)),
        );
        let ask = |(id, member): &(String, Member)| {
            let (session, id, member) = (&session, id.clone(), member.clone());
            async move {
                match member.is_active() {
                    true => Ok((
                        self.ask(session, (&id, member.address), question).await?,
                        id,
                    )),
                    false => Err(silent(member.address, "its work is being taken over")),
                }
            }
        };
        let (mut asking, mut outcome) =
            (FuturesUnordered::from_iter(others.iter().map(ask)), Ok(()));
        while !answers.last().is_some_and(is_enough) {
            match asking.next().await {
                Some(Ok((answer, id))) => {
                    answers.push(answer);
                    round.answered.insert(id);
                }
                Some(Err(error)) => outcome = Err(error),
                None => return outcome,
            }
        }
        Ok(())
    }

    /// Asks each other active member once, and waits at most `patience` for the answers.
    pub async fn ask_active<Q: Question>(
        &self,
        session: &Session,
        question: &Q,
        patience: Duration,
    ) -> Vec<Result<Q::Answer>> {
        let ask = |(id, member): (String, Member)| async move {
            let answer = self.ask(session, (&id, member.address), question);
            let answer = tokio::time::timeout(patience, answer).await;
            answer.unwrap_or_else(|late| Err(silent(member.address, late)))
        };
        let active = self
            .others(session)
            .into_iter()
            .filter(|(_, it)| it.is_active());
        FuturesUnordered::from_iter(active.map(ask)).collect().await
    }

    /// This host's answer, for itself or for another host.
    async fn answer<Q: Question>(&self, question: Q, by: Arc<Q::Answerer>) -> Result<Q::Answer> {
        if !Q::IS_ABOUT_WORK {
            return question.answer(by).await;
        }
        let is_sure = |it: &Arc<Session>| it.is_settled() && !self.is_adopting.load(SeqCst);
        let session = self.leased_session().filter(is_sure);
        let session = session.ok_or(StoreError::Ousted)?;
        let answer = question.answer(by).await;
        match session.has_lease() {
            true => answer,
            false => Err(StoreError::Ousted.into()),
        }
    }
}

fn silent(address: SocketAddr, reason: impl std::fmt::Display) -> Error {
    let message = format!("the host at {address} does not answer: {reason}");
    Error::new(ErrorKind::Outage, message)
}
