//! Takes over the events and executions of members whose sessions have ended.
//!
//! An *heir* ends the member's lease, claims it in the index, copies its log, and removes it from
//! the index. Only then may the heir run the work. If an heir is lost half-way, its own heir takes
//! over its claims too, so no record ever has two owners.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::bucket::{Edit, Expected, LEASES, Member};
use crate::files::{keys_in, remove, sync_parent};
use crate::held::read_json;
use crate::inheritance::{Inheritance, Inherited, Sightings};
use crate::session::{LeaseState, Session, lease_object};
use crate::work_log::FencedLog;
use crate::{Bucket, Error, Store, Table, lock};

/// How many records from before the folder had a session are uploaded in one step.
const UPLOADED_AT_ONCE: usize = 16;

/// Whose work a member may take over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claims {
    /// Nobody's.
    None,
    /// That of its folder's previous session.
    Predecessor,
    /// That of any member whose lease has ended.
    Any,
}

impl Session {
    /// If true, this member will end no lease until that has gone a further length unrenewed.
    pub fn is_cut_off(&self) -> bool {
        let mut sightings = lock(&self.inheritance.sightings);
        // A listing that hangs would fail only when the other members' leases had lapsed.
        sightings.take_if(|(_, listed)| listed.elapsed() > self.member.lease / 3);
        sightings.is_none()
    }

    /// Looks at the other members' leases, and claims those that have ended, as `claims` allows.
    pub fn watch_leases(&self, bucket: &Bucket, claims: Claims) -> Result<(), Error> {
        let listed = bucket.list(LEASES);
        let mut sightings = lock(&self.inheritance.sightings);
        let earlier = sightings.take().map(|(it, _)| it).unwrap_or_default();
        let mut etags =
            HashMap::<_, _>::from_iter(listed?.into_iter().map(|it| (it.name, it.etag)));
        let (mut seen, mut ended) = (Sightings::new(), Vec::new());
        for (id, member) in bucket.members() {
            let etag = etags.remove(&id);
            let unchanged = earlier.get(&id).filter(|(old, _)| *old == etag);
            let since = unchanged.map_or_else(Instant::now, |(_, since)| *since);
            let has_ended = member.has_left || since.elapsed() >= member.lease;
            let is_wanted = match self.predecessor.as_ref() == Some(&id) {
                true => claims != Claims::None,
                false => claims == Claims::Any && has_ended,
            };
            if is_wanted && id != self.id && member.heir.is_none() {
                ended.push((id.clone(), etag.clone()));
            }
            seen.insert(id, (etag, since));
        }
        *sightings = Some((seen, Instant::now()));
        drop(sightings);
        for (id, etag) in ended {
            let (lease, over) = (lease_object(&id), Expected::unchanged(etag));
            if bucket
                .put_sealed(&lease, &LeaseState::Ended, over)?
                .is_some()
            {
                self.claim(bucket, &id)?;
            }
        }
        Ok(())
    }

    fn claim(&self, bucket: &Bucket, ended: &str) -> Result<(), Error> {
        bucket.change(|view| {
            let members = &view.index.members;
            let may_claim = members.get(&self.id).is_some_and(Member::is_active)
                && members.get(ended).is_some_and(|it| it.heir.is_none());
            let claimed = members.iter().filter(|(id, member)| {
                may_claim && (*id == ended || member.heir.as_deref() == Some(ended))
            });
            let edit = |(id, member): (&String, &Member)| {
                let heir = Some(self.id.clone());
                Edit::Member(
                    id.clone(),
                    Some(Member {
                        heir,
                        ..member.clone()
                    }),
                )
            };
            Ok(claimed.map(edit).collect())
        })
    }

    /// Whether [`Store::inherit`] may have anything to do.
    pub fn has_inheritance(&self, bucket: &Bucket) -> bool {
        !self.inheritance.has_succeeded.load(Relaxed) || !self.claims(bucket).is_empty()
    }

    fn claims(&self, bucket: &Bucket) -> Vec<String> {
        let members = bucket.members().into_iter();
        let claimed = members.filter(|(_, it)| it.heir.as_ref() == Some(&self.id));
        claimed.map(|(id, _)| id).collect()
    }
}

impl Store {
    /// Makes the claimed members' records this session's, and uploads any that the folder had before
    /// it had sessions.
    pub fn copy_inheritance(&self, session: &Session) -> Result<(), Error> {
        let bucket = self.bucket().ok_or(Error::Ousted)?;
        let Inheritance {
            copied, unreported, ..
        } = &session.inheritance;
        session.inheritance.has_succeeded.store(false, Relaxed);
        let hold = |mut records: Vec<(String, _)>| {
            records.retain(|(name, _)| !session.held.has(name));
            let names = Vec::from_iter(records.iter().map(|(name, _)| name.clone()));
            let writes = records.into_iter().map(|(name, json)| (name, Some(json)));
            let outcome = session.held.write((self, bucket), writes);
            let held = names.iter().filter(|it| session.held.has(it));
            let held = held.filter_map(|it| Table::of_entry(it));
            lock(unreported)
                .records
                .extend(held.map(|(table, key)| (table, key.to_owned())));
            outcome
        };
        for id in session.claims(bucket) {
            if !lock(copied).iter().any(|(owner, _)| *owner == id) {
                let log = FencedLog::fence(bucket, &id)?;
                let lost = log.read(bucket, hold)?;
                lock(unreported).lost_batches += lost;
                lock(copied).push((id, log));
            }
        }
        for table in Table::ALL.into_iter().filter(|it| it.is_work()) {
            let dir = self.dir.join(table.folder());
            let path = |key: &String| dir.join(format!("{key}.json"));
            let all = keys_in(&dir)?;
            // An execution's records go in one step, so that no heir finds only some of them.
            let together = all.chunk_by(|a, b| a.split('.').next() == b.split('.').next());
            for keys in Vec::from_iter(together).chunks(UPLOADED_AT_ONCE) {
                let keys = keys.concat();
                // A damaged file stays where it is.
                let read = |key| Some((key, read_json(&path(key)).ok()?));
                let (keys, files): (Vec<_>, Vec<_>) = keys.iter().filter_map(read).unzip();
                hold(keys.iter().map(|key| table.entry(key)).zip(files).collect())?;
                for path in keys.into_iter().map(path) {
                    remove(&path)?;
                    sync_parent(&path).map_err(Error::io("sync", &path))?;
                }
            }
        }
        Ok(())
    }

    /// Removes the copied members from the index. Call it after [`Self::copy_inheritance`] has succeeded.
    pub fn inherit(&self, session: &Session) -> Result<Inherited, Error> {
        let bucket = self.bucket().ok_or(Error::Ousted)?;
        let mut copied = lock(&session.inheritance.copied);
        bucket.change(|view| {
            let members = &view.index.members;
            if !members.get(&session.id).is_some_and(Member::is_active) {
                return Err(Error::Ousted);
            }
            let listed = copied.iter().filter(|(id, _)| members.contains_key(id));
            Ok(listed
                .map(|(id, _)| Edit::Member(id.clone(), None))
                .collect())
        })?;
        for (id, log) in copied.drain(..) {
            let deleted = log.delete(bucket);
            let _else_garbage = deleted.and_then(|()| bucket.delete_all([lease_object(&id)]));
        }
        session.inheritance.has_succeeded.store(true, Relaxed);
        Ok(std::mem::take(&mut lock(&session.inheritance.unreported)))
    }
}
