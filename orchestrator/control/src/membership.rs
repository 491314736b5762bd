//! Keeps this host a member of its bucket, and takes over the work of members that are lost.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fcfaas_model::catalog::Name;
use fcfaas_model::{Error, Result};
use fcfaas_store::{Bucket, Claims, Digest, Inherited, Session, Table};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::events::Events;
use crate::executions::Executions;
use crate::installer::Installer;
use crate::peers::{Peers, Question, RETRY_PAUSE};
use crate::quotas::Consumption;
use crate::records::Records;

/// How many times each chore is done within the length of a lease.
const ROUNDS_PER_LEASE: u32 = 5;
/// For how many leases a host whose disk could not take some work leaves all work to the others.
const LEASES_OF_REST: u32 = 6;

pub struct Membership {
    pub(crate) records: Records,
    pub(crate) peers: Arc<Peers>,
    pub(crate) installer: Arc<Installer>,
    pub(crate) events: Arc<Events>,
    pub(crate) executions: Arc<Executions>,
    pub(crate) silent_members: AtomicUsize,
    pub(crate) no_claims_until: Mutex<Option<Instant>>,
}

/// This host's view of the hosts that share its bucket.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ClusterHealth {
    pub has_lease: bool,
    /// This host and the others that are active.
    pub hosts: usize,
    /// The active hosts that did not answer when they were last asked.
    pub silent_hosts: usize,
}

/// This host's place among the active hosts, in an order that is its own for each key.
#[derive(Debug, Clone)]
pub struct Seat {
    /// This host's session; `None` without a bucket.
    pub session: Option<String>,
    /// How many hosts come before this one.
    pub rank: usize,
    pub hosts: usize,
}

/// Asked of every other member in each round.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HowAreYou;

#[derive(Serialize, Deserialize)]
pub(crate) struct Condition {
    is_cut_off: bool,
    /// By tenant.
    consumption: BTreeMap<String, Consumption>,
}

impl Question for HowAreYou {
    const TOPIC: &str = "condition";
    const IS_ABOUT_WORK: bool = false;
    type Answerer = Membership;
    type Answer = Condition;

    async fn answer(self, by: Arc<Membership>) -> Result<Condition> {
        Ok(Condition {
            is_cut_off: by.records.store.session().is_none_or(|it| it.is_cut_off()),
            consumption: by.installer.quotas.consumption(),
        })
    }
}

impl Membership {
    /// Runs for ever. Once `stopping`, the host keeps its lease, but takes over no more work.
    pub(crate) async fn run(self: Arc<Self>, address: SocketAddr, stopping: CancellationToken) {
        let lease = self.peers.lease;
        loop {
            self.peers.is_adopting.store(true, SeqCst);
            let join = self
                .records
                .with_store(move |store| Ok(store.join(address, lease)?));
            let Ok(session) = join.await.inspect_err(|it| report("join the bucket", it)) else {
                sleep(lease / ROUNDS_PER_LEASE).await;
                continue;
            };
            tracing::info!(session = session.id, "answering other hosts on {address}");
            let (never, has_leaver) = (|| false, || self.may_claim_a_leaver(&stopping));
            let is_in_doubt = || !session.is_settled() && self.records.is_bucket_reachable();
            let renew = || self.with(&session, |it, bucket| Ok(it.renew(bucket)?));
            tokio::join!(
                self.repeat(&session, "renew the lease", never, renew),
                self.repeat(&session, "take over work", has_leaver, || self
                    .inherit(&session, &stopping)),
                self.repeat(&session, "tidy the log", is_in_doubt, || self
                    .tidy(&session)),
                self.repeat(&session, "ask other hosts", never, || self
                    .ask_around(&session)),
            );
            tracing::warn!(
                "this host has lost its lease; it gives up its events and executions, and joins again"
            );
            tokio::join!(self.events.release_all(), self.executions.release_all());
        }
    }

    pub fn health(&self) -> ClusterHealth {
        let members = self.peers.members();
        ClusterHealth {
            has_lease: self.peers.leased_session().is_some(),
            hosts: members.values().filter(|it| it.is_active()).count(),
            silent_hosts: self.silent_members.load(SeqCst),
        }
    }

    /// `None` while this host has no lease, and so must begin no work.
    pub fn seat(&self, key: &Name) -> Option<Seat> {
        let session = match self.peers.has_bucket() {
            true => Some(self.peers.leased_session()?.id.clone()),
            false => None,
        };
        let place = |id: &str| Digest::of(format!("{key} {id}").as_bytes()).to_string();
        let (own, mut others) = (session.as_deref().map(place), self.peers.members());
        others.retain(|id, it| it.is_active() && Some(id) != session.as_ref());
        Some(Seat {
            rank: others.keys().filter(|id| Some(place(id)) < own).count(),
            hosts: others.len() + 1,
            session,
        })
    }

    /// False once a session can store nothing more, and another host has its work.
    pub fn is_member(&self, session: &str) -> bool {
        self.records.has_member(|id, _| id == session)
    }

    /// Lets another host take over at once. Call it when nothing runs any more. It blocks.
    pub(crate) fn leave(&self) {
        let store = &self.records.store;
        if let Some((session, bucket)) = store.session().zip(store.bucket())
            && bucket.is_reachable()
            && let Err(error) = session.leave(bucket)
        {
            report("leave the bucket", &error.into());
        }
    }

    /// Does `chore` in each round, or sooner if it `is_urgent`, until the session is over.
    async fn repeat<F: Future<Output = Result<()>>>(
        &self,
        session: &Session,
        name: &str,
        is_urgent: impl Fn() -> bool,
        chore: impl Fn() -> F,
    ) {
        let mut has_failed = false;
        while !session.is_over() {
            let due = Instant::now() + self.peers.lease / ROUNDS_PER_LEASE;
            let outcome = chore().await;
            if let (Err(error), false) = (&outcome, has_failed) {
                report(name, error);
            }
            has_failed = outcome.is_err();
            loop {
                sleep(Duration::min(RETRY_PAUSE * 4, self.peers.lease / 20)).await;
                if Instant::now() >= due || is_urgent() || session.is_over() {
                    break;
                }
            }
        }
    }

    async fn with<T: Send + 'static>(
        &self,
        session: &Arc<Session>,
        work: impl FnOnce(&Session, &Bucket) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = session.clone();
        self.records
            .with_bucket(move |bucket| work(&session, bucket))
            .await
    }

    fn claims(&self, stopping: &CancellationToken) -> Claims {
        let is_resting = self
            .no_claims_until
            .lock()
            .is_some_and(|it| Instant::now() < it);
        match self.events.check_disk_space() {
            _ if is_resting || stopping.is_cancelled() => Claims::None,
            Ok(()) => Claims::Any,
            Err(_) => Claims::Predecessor,
        }
    }

    fn may_claim_a_leaver(&self, stopping: &CancellationToken) -> bool {
        let has_leaver = (self.records).has_member(|_, it| it.has_left && it.heir.is_none());
        has_leaver && self.records.is_bucket_reachable() && self.claims(stopping) == Claims::Any
    }

    async fn inherit(&self, session: &Arc<Session>, stopping: &CancellationToken) -> Result<()> {
        let claims = self.claims(stopping);
        let watch = self.with(session, move |session, bucket| {
            session.watch_leases(bucket, claims)?;
            Ok(session.has_inheritance(bucket))
        });
        if !watch.await? {
            return Ok(());
        }
        let heir = session.clone();
        let copy = self
            .records
            .with_store(move |store| Ok(store.copy_inheritance(&heir)?));
        let copied = copy.await;
        if copied.as_ref().is_err_and(|it| !it.is_outage()) {
            // Only the end of this session lets another host claim the work.
            *self.no_claims_until.lock() = Some(Instant::now() + self.peers.lease * LEASES_OF_REST);
            session.end();
        }
        copied?;
        // Work whose function or workflow this host did not know would be discarded.
        self.installer.catch_up().await?;
        self.peers.is_adopting.store(true, SeqCst);
        let (heir, events) = (session.clone(), self.events.clone());
        let executions = self.records.with_store(move |store| {
            let Inherited { records, lost_batches } = store.inherit(&heir)?;
            if lost_batches > 0 {
                tracing::error!("{lost_batches} batches of events and executions in the S3 bucket are missing or damaged");
            }
            let keys_of = |wanted| {
                let records = records.iter().filter(|(table, _)| *table == wanted);
                Vec::from_iter(records.map(|(_, key)| key.clone()))
            };
            if !records.is_empty() {
                tracing::info!(count = records.len(), "took over events and executions");
            }
            events.adopt(keys_of(Table::Events));
            Ok(keys_of(Table::Executions))
        });
        self.executions.adopt(executions.await?).await?;
        self.peers.is_adopting.store(false, SeqCst);
        Ok(())
    }

    async fn tidy(&self, session: &Arc<Session>) -> Result<()> {
        while self
            .with(session, |it, bucket| Ok(it.tidy(bucket)?))
            .await?
        {}
        Ok(())
    }

    /// Learns what tenants use on the other hosts. If the bucket is down for all of them, none can
    /// take over this host's work, so its lease goes on.
    async fn ask_around(&self, session: &Session) -> Result<()> {
        let (asked, patience) = (std::time::Instant::now(), self.peers.lease / 2);
        let answers = self.peers.ask_active(session, &HowAreYou, patience).await;
        let is_cut_off = |it: &Result<Condition>| it.as_ref().is_ok_and(|it| it.is_cut_off);
        if session.is_cut_off() && answers.iter().all(is_cut_off) {
            session.extend_lease_through_outage(asked);
        }
        let (answers, mut errors): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
        self.silent_members.store(errors.len(), SeqCst);
        let elsewhere = answers.into_iter().flatten().flat_map(|it| it.consumption);
        self.installer.quotas.note_consumption_elsewhere(elsewhere);
        errors.pop().transpose().map(drop)
    }
}

fn report(chore: &str, error: &Error) {
    tracing::warn!("cannot {chore}: {error}");
}
