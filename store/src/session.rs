//! One stretch of a host's membership of a bucket, and the lease that it lasts by.
//!
//! The lease is an object that its owner keeps replacing. Another member may end it, by a
//! conditional write, once it has seen the object unchanged for the lease's length. Each side uses
//! only its own monotonic clock.

use std::fs;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::bucket::{Edit, Expected, Found, LEASES, Member, random_id};
use crate::files::{create_private_dir, list, remove};
use crate::held::{HELD, Held};
use crate::inheritance::Inheritance;
use crate::{Bucket, Error, Store, Table, lock};

/// The file that names the folder's latest session.
const SESSION: &str = "session";

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LeaseState {
    Held,
    Ended,
}

/// A host's membership of a bucket, until the host stops or loses its lease.
#[derive(Debug)]
pub struct Session {
    /// Names the session among the bucket's members.
    pub id: String,
    pub(crate) member: Member,
    /// The folder's previous session, which has ended, as this process has the folder's lock.
    pub(crate) predecessor: Option<String>,
    pub(crate) held: Held,
    pub(crate) inheritance: Inheritance,
    lease_etag: Mutex<Option<String>>,
    valid_until: Mutex<Option<Instant>>,
    /// Whether a member that this host cannot look up has been heard from since the last renewal.
    has_met_stranger: AtomicBool,
}

pub(crate) fn lease_object(id: &str) -> String {
    format!("{LEASES}{id}")
}

impl Session {
    /// Whether no other member can have taken over this session's work.
    pub fn has_lease(&self) -> bool {
        !self.is_over() && lock(&self.valid_until).is_some_and(|it| Instant::now() < it)
    }

    /// Whether the bucket has exactly the records that this host has acknowledged.
    pub fn is_settled(&self) -> bool {
        !self.held.is_in_doubt.load(SeqCst)
    }

    /// Whether the host must let go of its work, and join again.
    pub fn is_over(&self) -> bool {
        self.held.is_over.load(SeqCst)
    }

    /// Gives up the session's work, for another member to take over when the lease has ended.
    pub fn end(&self) {
        self.held.is_over.store(true, SeqCst);
    }

    /// Notes a member that is not in this host's copy of the index, and so may be waiting it out.
    pub fn note_stranger(&self) {
        self.has_met_stranger.store(true, SeqCst);
    }

    /// Counts the lease as renewed at `time`, when every known member was [cut off](Self::is_cut_off).
    pub fn extend_lease_through_outage(&self, time: Instant) {
        if !self.has_met_stranger.load(SeqCst) {
            self.extend_lease_from(time);
        }
    }

    fn extend_lease_from(&self, time: Instant) {
        let mut valid_until = lock(&self.valid_until);
        *valid_until = (*valid_until).max(Some(time + self.member.lease));
    }

    /// Renews the lease. Fails with [`Error::Ousted`] if another member has ended it.
    pub fn renew(&self, bucket: &Bucket) -> Result<(), Error> {
        let (name, mut etag) = (lease_object(&self.id), lock(&self.lease_etag));
        while bucket
            .members()
            .get(&self.id)
            .is_some_and(Member::is_active)
        {
            let (began, over) = (Instant::now(), Expected::unchanged(etag.clone()));
            if let Some(written) = bucket.put_sealed(&name, &LeaseState::Held, over)? {
                *etag = Some(written);
                self.extend_lease_from(began);
                self.has_met_stranger.store(false, SeqCst);
                return Ok(());
            }
            // An earlier renewal may have been stored, though its answer was lost.
            let Found::Object { bytes, etag: found } = bucket.get(&name, None)? else {
                break;
            };
            if bucket.sealer.open_json(&name, &bytes) != Some(LeaseState::Held) {
                break;
            }
            if etag.replace(found.clone()) == Some(found) {
                return Err(Error::unavailable("write to", "it is busy"));
            }
        }
        self.end();
        Err(Error::Ousted)
    }

    /// Keeps the session's log short, and settles a failed write. Returns true if more is to do.
    pub fn tidy(&self, bucket: &Bucket) -> Result<bool, Error> {
        self.held.tidy(bucket)
    }

    /// Ends the session, and lets another member take over its work at once.
    pub fn leave(&self, bucket: &Bucket) -> Result<(), Error> {
        self.end();
        bucket.change(|view| {
            let own = view.index.members.get(&self.id).filter(|it| it.is_active());
            let left = own.map(|it| Member {
                has_left: true,
                ..it.clone()
            });
            Ok(Vec::from_iter(
                left.map(|it| Edit::Member(self.id.clone(), Some(it))),
            ))
        })
    }
}

impl Store {
    /// Begins a session with no events or executions. Nothing may still use those of the last one.
    /// The session has no lease until it is [renewed](Session::renew).
    pub fn join(&self, address: SocketAddr, lease: Duration) -> Result<Arc<Session>, Error> {
        let sharing = self.sharing.as_ref().ok_or(Error::Ousted)?;
        let marker = self.dir.join(SESSION);
        lock(&sharing.session).take();
        self.empty_held()?;
        let id = random_id()?;
        let member = Member {
            address,
            lease,
            has_left: false,
            heir: None,
        };
        sharing.bucket.change(|view| {
            let is_new = !view.index.members.contains_key(&id);
            Ok(Vec::from_iter(
                is_new.then(|| Edit::Member(id.clone(), Some(member.clone()))),
            ))
        })?;
        let predecessor = fs::read_to_string(&marker).ok();
        let _without_it_the_next_session_waits_out_the_lease = self.write(&marker, id.as_bytes());
        let session = Arc::new(Session {
            held: Held::new(self.dir.join(HELD), &id),
            inheritance: Inheritance::default(),
            lease_etag: Mutex::default(),
            valid_until: Mutex::default(),
            has_met_stranger: AtomicBool::new(false),
            id,
            member,
            predecessor,
        });
        *lock(&sharing.session) = Some(session.clone());
        Ok(session)
    }

    /// The latest session, which may be over.
    pub fn session(&self) -> Option<Arc<Session>> {
        lock(&self.sharing.as_ref()?.session).clone()
    }

    pub(crate) fn empty_held(&self) -> Result<(), Error> {
        for table in Table::ALL.into_iter().filter(|it| it.is_work()) {
            let dir = self.dir.join(HELD).join(table.folder());
            create_private_dir(&dir)?;
            list(&dir)?.iter().try_for_each(|it| remove(it).map(drop))?;
        }
        Ok(())
    }
}
