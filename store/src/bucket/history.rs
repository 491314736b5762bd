//! Stores the index as a checkpoint and the changes since, so that the cost of a change does not
//! depend on the size of the index.
//!
//! The *head* is the only object that is replaced, always by a conditional write. It holds the
//! latest change. A writer first copies that change to an object of its own, so the earlier changes
//! can be fetched by number. Each change names its parent's random id. A reader whose index is not
//! an ancestor of the head, as after a restore from a backup, starts again from the checkpoint.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::index::{Edit, Index, View};
use super::objects::{Expected, Found};
use super::seal::{random, random_id};
use super::{Bucket, MAGIC};
use crate::{Error, lock};

pub(super) const HEAD: &str = "index";
pub(super) const CHANGES: &str = "changes/";
pub(super) const CHECKPOINTS: &str = "checkpoints/";
const FORMAT_VERSION: u8 = 2;
/// In this format, the head held the whole index.
const FIRST_FORMAT: u8 = 1;
/// How long a change is tried again while other hosts keep changing the index first.
const PATIENCE: Duration = Duration::from_secs(20);
/// A checkpoint is due after this many changes, or after half as many as the index has entries.
const LEAST_CHANGES: u64 = 256;

/// Identifies a change, and so the index as it was after that change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub number: u64,
    id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Change {
    mark: Mark,
    parent: String,
    edits: Vec<Edit>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Head {
    /// The index's id.
    id: String,
    checkpoint: Mark,
    latest: Change,
}

/// The index as this host last saw it.
#[derive(Debug, Clone)]
pub(super) struct Known {
    view: Arc<View>,
    head: Arc<Head>,
    etag: String,
    /// Whether this host wrote the head.
    is_own: bool,
}

impl Mark {
    fn followed_by(&self, edits: Vec<Edit>) -> Result<Change, Error> {
        let (number, id) = (self.number + 1, random_id()?);
        Ok(Change {
            mark: Self { number, id },
            parent: self.id.clone(),
            edits,
        })
    }

    fn checkpoint(&self) -> String {
        format!("{CHECKPOINTS}{}-{}", self.number, self.id)
    }
}

impl Bucket {
    /// The index as of the last poll or change.
    pub(crate) fn view(&self) -> Option<Arc<View>> {
        Some(lock(&self.known).as_ref()?.view.clone())
    }

    /// The latest change, as of the last poll or change.
    pub(crate) fn mark(&self) -> Option<Mark> {
        Some(lock(&self.known).as_ref()?.head.latest.mark.clone())
    }

    /// The number of the last change that the checkpoint covers.
    pub(super) fn checkpoint_number(&self) -> Option<u64> {
        Some(lock(&self.known).as_ref()?.head.checkpoint.number)
    }

    pub(crate) fn refresh(&self) -> Result<Arc<View>, Error> {
        Ok(self.refresh_known()?.view)
    }

    fn refresh_known(&self) -> Result<Known, Error> {
        let outcome = self.read_head();
        self.is_reachable.store(outcome.is_ok(), Relaxed);
        outcome.and_then(|()| lock(&self.known).clone().ok_or(Error::NoIndex))
    }

    fn read_head(&self) -> Result<(), Error> {
        let start = |it: &Known| (it.head.latest.mark.clone(), it.etag.clone());
        let (from, etag) = lock(&self.known).as_ref().map(start).unzip();
        let (bytes, etag) = match self.get(HEAD, etag)? {
            Found::Object { bytes, etag } => (bytes, etag),
            Found::Unchanged => return Ok(()),
            Found::Nothing => return Err(Error::NoIndex),
        };
        let head: Head = match bytes.strip_prefix(MAGIC) {
            Some([FORMAT_VERSION, sealed @ ..]) => self.sealer.open_json(HEAD, sealed),
            Some([FIRST_FORMAT, sealed @ ..]) => {
                let index: Index = self.sealer.open_json(HEAD, sealed).ok_or(Error::WrongKey)?;
                self.check_id(&index.id)?;
                self.begin_history(&index, Expected::Etag(etag))?;
                return self.read_head();
            }
            Some([found, ..]) => return Err(Error::BucketFormat(*found)),
            _ => None,
        }
        .ok_or(Error::WrongKey)?;
        self.check_id(&head.id)?;
        let changes = from.as_ref().map(|from| self.changes_between(from, &head));
        let (fresh, changes) = match changes.transpose()?.flatten() {
            Some(changes) => (None, changes),
            None => {
                let changes = self.changes_between(&head.checkpoint, &head)?;
                let index = self.get_sealed(&head.checkpoint.checkpoint())?;
                let (index, changes) = index.zip(changes).ok_or(Error::NoIndex)?;
                (Some(View::new(index)), changes)
            }
        };
        self.install(from, fresh, changes, (head, etag), false);
        Ok(())
    }

    /// Moves the known index on to `head`. It was at `from` when the reading of `head` began, and
    /// `changes` lead on from there or from `fresh`.
    fn install(
        &self,
        from: Option<Mark>,
        fresh: Option<View>,
        mut changes: Vec<Change>,
        (head, etag): (Head, String),
        is_own: bool,
    ) {
        let mut known = lock(&self.known);
        let now = known.as_ref().map(|it| it.head.latest.mark.clone());
        // Another thread may have moved it meanwhile, and then it must not go back.
        if let Some(now) = now.filter(|it| Some(it) != from.as_ref()) {
            let next = changes.iter().position(|it| it.parent == now.id);
            match (next, &fresh) {
                (Some(next), None) => drop(changes.drain(..next)),
                (_, Some(_)) if now.number < head.latest.mark.number => {}
                _ => return,
            }
        }
        let old = known.take().map(|it| it.view);
        *known = fresh.map(Arc::new).or(old).map(|mut view| {
            for edit in changes.into_iter().flat_map(|it| it.edits) {
                Arc::make_mut(&mut view).apply(edit);
            }
            let head = Arc::new(head);
            Known {
                view,
                head,
                etag,
                is_own,
            }
        });
    }

    /// `None` if `from` is not an ancestor of the head, or a change in between has gone.
    fn changes_between(&self, from: &Mark, head: &Head) -> Result<Option<Vec<Change>>, Error> {
        if *from == head.latest.mark {
            return Ok(Some(Vec::new()));
        }
        let numbers = from.number + 1..head.latest.mark.number;
        let earlier = self.get_all_sealed(numbers.map(|it| format!("{CHANGES}{it}")))?;
        let all = earlier.chain([Some(head.latest.clone())]);
        let mut parent = from.id.clone();
        let follows = |it: &Change| std::mem::replace(&mut parent, it.mark.id.clone()) == it.parent;
        let changes: Option<Vec<_>> = all.collect();
        Ok(changes.filter(|all| all.iter().all(follows)))
    }

    fn check_id(&self, found: &str) -> Result<(), Error> {
        match &*lock(&self.id) {
            Some(id) if id != found => Err(Error::OtherBucket),
            _ => Ok(()),
        }
    }

    /// Makes `index` the first checkpoint, unless another host is first.
    pub(super) fn begin_history(&self, index: &Index, over: Expected) -> Result<(), Error> {
        let (number, id) = (0, random_id()?);
        let checkpoint = Mark { number, id };
        self.put_sealed(&checkpoint.checkpoint(), index, Expected::Anything)?;
        let head = Head {
            id: index.id.clone(),
            latest: checkpoint.followed_by(Vec::new())?,
            checkpoint,
        };
        self.put_head(&head, over).map(drop)
    }

    fn put_head(&self, head: &Head, over: Expected) -> Result<Option<String>, Error> {
        let sealed = self.sealer.seal_json(HEAD, head)?;
        self.put(HEAD, [MAGIC, &[FORMAT_VERSION], &sealed].concat(), over)
    }

    /// Calls `edit` on the latest index, and stores the edits, if any. If the answer to a write is
    /// lost, `edit` is called again on an index that already has its change.
    pub(crate) fn change(
        &self,
        mut edit: impl FnMut(&View) -> Result<Vec<Edit>, Error>,
    ) -> Result<(), Error> {
        self.advance_head(|known| {
            let edits = edit(&known.view)?;
            Ok((!edits.is_empty()).then(|| (edits, known.head.checkpoint.clone())))
        })
    }

    /// Writes a checkpoint if one is due. Only the host that made the latest change does so.
    pub fn checkpoint_if_due(&self) -> Result<(), Error> {
        let is_due = |Known { view, head, .. }: &Known| {
            let changes = head.latest.mark.number - head.checkpoint.number;
            changes >= LEAST_CHANGES.max(view.index.entries.len() as u64 / 2)
        };
        let known = lock(&self.known).clone();
        let Some(known) = known.filter(|it| it.is_own && is_due(it)) else {
            return Ok(());
        };
        let mark = &known.head.latest.mark;
        self.put_sealed(&mark.checkpoint(), &known.view.index, Expected::Anything)?;
        self.advance_head(|Known { head, .. }| {
            let is_news =
                (head.checkpoint.number + 1..=head.latest.mark.number).contains(&mark.number);
            Ok(is_news.then(|| (Vec::new(), mark.clone())))
        })
    }

    /// `decide` gives the next change's edits, and the checkpoint that the head is to name.
    fn advance_head(
        &self,
        mut decide: impl FnMut(&Known) -> Result<Option<(Vec<Edit>, Mark)>, Error>,
    ) -> Result<(), Error> {
        let (asked, mut attempts) = (Instant::now(), 0);
        while asked.elapsed() < PATIENCE {
            // This host's writers take turns for each attempt, as only one of them could succeed.
            // Those that waited behind an outage fail at once, without a time-out each.
            let mut last_outage = lock(&self.writers_turn);
            if last_outage.is_some_and(|it| it > asked) {
                return Err(Error::unavailable("write to", "it is out of reach"));
            }
            let outcome = self.try_to_advance(&mut decide);
            *last_outage = outcome
                .as_ref()
                .is_err_and(Error::is_outage)
                .then(Instant::now);
            drop(last_outage);
            if outcome? {
                return Ok(());
            }
            attempts += 1;
            let [jitter] = random().unwrap_or_default();
            std::thread::sleep(Duration::from_micros(100) * attempts.min(10) * jitter.into());
        }
        Err(Error::unavailable(
            "write to",
            "other hosts keep changing it",
        ))
    }

    /// Returns false if another host was first.
    fn try_to_advance(
        &self,
        decide: impl FnOnce(&Known) -> Result<Option<(Vec<Edit>, Mark)>, Error>,
    ) -> Result<bool, Error> {
        let known = self.refresh_known()?;
        let Some((edits, checkpoint)) = decide(&known)? else {
            return Ok(true);
        };
        // Let go of the view, so that it can be edited in place.
        let (old, over) = (known.head.clone(), Expected::Etag(known.etag.clone()));
        drop(known);
        let from = old.latest.mark.clone();
        let copy = format!("{CHANGES}{}", from.number);
        self.put_sealed(&copy, &old.latest, Expected::Anything)?;
        let head = Head {
            id: old.id.clone(),
            latest: from.followed_by(edits)?,
            checkpoint,
        };
        let Some(etag) = self.put_head(&head, over)? else {
            return Ok(false);
        };
        let changes = vec![head.latest.clone()];
        self.install(Some(from), None, changes, (head, etag), true);
        Ok(true)
    }
}
