//! Uploads blobs in packs, and downloads them with range requests.

use std::collections::HashMap;
use std::ops::Range;

use super::objects::{Expected, Found};
use super::{Bucket, Entry, PackName, Place, View};
use crate::{Digest, Error, lock};

/// The size limit of a pack, unless it holds one larger blob. It also limits each range request.
const PACK_BYTES: usize = 8 << 20;
/// An upload holds this many packs in memory at a time.
const PACKS_AT_ONCE: usize = 8;

/// The known locations of each blob, from the records that this host has seen. A blob has several
/// if more than one host uploaded it.
pub(super) type Places = HashMap<Digest, Vec<Place>>;

#[derive(Default)]
struct Pack {
    bytes: Vec<u8>,
    blobs: Vec<(Digest, Range<usize>)>,
}

/// Blobs that lie end to end, and so take one request.
struct Run {
    pack: PackName,
    bytes: Range<usize>,
    blobs: Vec<(Digest, usize)>,
}

impl Bucket {
    pub(crate) fn note_places(&self, digest: Digest, place: Place) {
        let mut places = lock(&self.places);
        let known = places.entry(digest).or_default();
        if !known.contains(&place) {
            known.push(place);
        }
    }

    /// Returns the blob's location whose pack is least likely to be collected.
    pub(crate) fn place_of(&self, digest: Digest, view: Option<&View>) -> Option<Place> {
        let rank = |it: &&Place| view.map(|view| (view.refers_to(&it.pack), view.admits(&it.pack)));
        let places = lock(&self.places);
        places.get(&digest)?.iter().max_by_key(rank).cloned()
    }

    pub(super) fn forget_garbage(&self, view: &View) {
        lock(&self.places).retain(|_, places| {
            places.retain(|place| view.admits(&place.pack));
            !places.is_empty()
        });
    }

    /// Returns a location that `view` admits for each blob, uploading the blobs that have none.
    pub(crate) fn upload(
        &self,
        view: &View,
        blobs: &[Digest],
        read: impl Fn(Digest) -> Result<Vec<u8>, Error>,
    ) -> Result<Vec<Place>, Error> {
        let (mut placed, mut packs) = (HashMap::new(), Vec::<Pack>::new());
        for &digest in blobs {
            let known = self.place_of(digest, Some(view));
            // A recent pack that no entry refers to may be gone, if the bucket was restored from a
            // backup.
            let known = known.filter(|place| view.refers_to(&place.pack));
            if placed.contains_key(&digest) || placed.entry(digest).or_insert(known).is_some() {
                continue;
            }
            let sealed = self.sealer.seal(&digest.to_string(), &read(digest)?)?;
            let is_full = |it: &Pack| it.bytes.len() + sealed.len() > PACK_BYTES;
            if packs.last().is_none_or(is_full) {
                if packs.len() == PACKS_AT_ONCE {
                    self.send(view, std::mem::take(&mut packs), &mut placed)?;
                }
                packs.push(Pack::default());
            }
            if let Some(pack) = packs.last_mut() {
                let start = pack.bytes.len();
                pack.bytes.extend(sealed);
                pack.blobs.push((digest, start..pack.bytes.len()));
            }
        }
        self.send(view, packs, &mut placed)?;
        let place = |digest: &Digest| placed[digest].clone().ok_or(Error::LostBlob(*digest));
        blobs.iter().map(place).collect()
    }

    fn send(
        &self,
        view: &View,
        packs: Vec<Pack>,
        placed: &mut HashMap<Digest, Option<Place>>,
    ) -> Result<(), Error> {
        let name = |pack: Pack| (PackName::of(view.index.epoch, &pack.bytes), pack);
        let named = packs.into_iter().map(name);
        let sent = self.s3.run_all(named, |s3, (name, pack)| async move {
            s3.put(&name.object(), pack.bytes, Expected::Anything)
                .await?;
            Ok((name, pack.blobs))
        })?;
        for (pack, blobs) in sent {
            for (digest, range) in blobs {
                let (pack, offset, len) = (pack.clone(), range.start, range.len());
                let place = Place { pack, offset, len };
                self.note_places(digest, place.clone());
                placed.insert(digest, Some(place));
            }
        }
        Ok(())
    }

    /// Fetches the files of `entries`, and returns the intact ones by digest.
    pub(crate) fn fetch_files<'v>(
        &self,
        entries: impl IntoIterator<Item = &'v Entry>,
    ) -> Result<HashMap<Digest, Vec<u8>>, Error> {
        let wanted = entries.into_iter().map(|it| (it.digest, it.place.clone()));
        let mut files = HashMap::new();
        self.fetch(wanted.collect(), |digest, json| {
            files.extend(json.map(|json| (digest, json)));
            Ok(())
        })?;
        Ok(files)
    }

    /// Fetches one record's file. Fails if it is missing or damaged.
    pub(crate) fn fetch_file(&self, entry: &Entry) -> Result<Vec<u8>, Error> {
        let json = self.fetch_files([entry])?.remove(&entry.digest);
        json.ok_or(Error::LostBlob(entry.digest))
    }

    /// Fetches blobs in parallel, and passes each to `take`, or `None` if it is missing or damaged.
    /// All locations of such a blob are forgotten, so the next upload stores it again.
    pub(crate) fn fetch(
        &self,
        wanted: Vec<(Digest, Place)>,
        mut take: impl FnMut(Digest, Option<Vec<u8>>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let runs = runs_of(wanted);
        let requests = runs
            .iter()
            .flat_map(|run| pieces(run).map(|it| (run.pack.object(), it)));
        let found = self.s3.run_all(requests, |s3, (name, range)| async move {
            s3.get(&name, Some(range), None).await
        })?;
        let mut found = found.into_iter();
        for run in &runs {
            let mut whole = Vec::with_capacity(run.bytes.len());
            for piece in found.by_ref().take(pieces(run).count()) {
                if let Found::Object { bytes, .. } = piece {
                    whole.extend(bytes);
                }
            }
            let mut offset = 0;
            for &(digest, len) in &run.blobs {
                let sealed = whole.get(offset..offset + len);
                let blob = sealed.and_then(|it| self.sealer.open(&digest.to_string(), it));
                let blob = blob.filter(|it| Digest::of(it) == digest);
                if blob.is_none() {
                    lock(&self.places).remove(&digest);
                }
                take(digest, blob)?;
                offset += len;
            }
        }
        Ok(())
    }
}

fn runs_of(mut wanted: Vec<(Digest, Place)>) -> Vec<Run> {
    wanted.sort_by(|(_, a), (_, b)| a.cmp(b));
    wanted.dedup();
    let mut runs = Vec::<Run>::new();
    for (digest, Place { pack, offset, len }) in wanted {
        match runs.last_mut() {
            Some(run) if run.pack == pack && run.bytes.end == offset => {
                run.bytes.end += len;
                run.blobs.push((digest, len));
            }
            _ => runs.push(Run {
                bytes: offset..offset + len,
                blobs: vec![(digest, len)],
                pack,
            }),
        }
    }
    runs
}

fn pieces(run: &Run) -> impl Iterator<Item = Range<usize>> {
    let starts = run.bytes.clone().step_by(PACK_BYTES);
    starts.map(|start| start..run.bytes.end.min(start + PACK_BYTES))
}
