//! The bucket's index and its sessions, through the store's own interface. These need no daemon.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fcfaas_store::{Bucket, Claims, Digest, Error, Record, Session, Store, Table};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::bucket::{ROOMY, catch_up, collect, open, put, read};
use super::line::Condition;
use super::seaweed::Folder;
use crate::daemon::Daemon;
use crate::host::eventually;

/// The bytes that a writer and a reader move for a change. The changes span at least one
/// checkpoint, whose bytes count too.
fn bytes_per_change(folder: &Folder, functions: usize) -> u64 {
    let [(writer, _a), (reader, _b)] = [(); 2].map(|()| open(folder, ROOMY));
    let change = |key: usize, round| {
        put(
            &writer,
            &format!("f{key}"),
            &[format!("{key} {round}").as_bytes()],
        )
        .unwrap();
        writer.bucket().unwrap().checkpoint_if_due().unwrap();
    };
    (0..functions).for_each(|key| change(key, 0));
    catch_up(&reader);
    let moved = || {
        let traffic = [&writer, &reader].map(|it| it.bucket().unwrap().traffic());
        traffic
            .iter()
            .map(|it| it.fetched_bytes + it.uploaded_bytes)
            .sum::<u64>()
    };
    let (before, changes) = (moved(), (functions / 2).max(256));
    for round in 1..=changes {
        change(round % functions, round);
        catch_up(&reader);
    }
    assert_eq!(reader.keys(Table::Functions).unwrap().len(), functions);
    (moved() - before) / changes as u64
}

pub fn a_change_moves_as_few_bytes_among_many_functions(_: &mut Daemon) {
    let counts = match std::env::var_os("FCFAAS_THOROUGH") {
        Some(_) => [100, 10_000],
        None => [3, 300],
    };
    let folders = ["few", "many"].map(Folder::new);
    let [Some(few), Some(many)] = &folders else {
        return;
    };
    let bytes = [
        bytes_per_change(few, counts[0]),
        bytes_per_change(many, counts[1]),
    ];
    eprintln!("a change moves {bytes:?} bytes among {counts:?} functions");
    assert!(bytes[1] <= 2 * bytes[0]);
}

pub fn a_host_that_lags_behind_a_checkpoint_catches_up(_: &mut Daemon) {
    let Some(folder) = Folder::new("lagging") else {
        return;
    };
    let [(writer, _a), (lagging, _b)] = [(); 2].map(|()| open(&folder, ROOMY));
    let bucket = writer.bucket().unwrap();
    put(&writer, "gone", &[b"code"]).unwrap();
    catch_up(&lagging);
    writer.remove(Table::Functions, "gone").unwrap();
    for number in 0..260 {
        bucket
            .change_document("counter", |_| Some(number.to_string()))
            .unwrap();
        bucket.checkpoint_if_due().unwrap();
    }
    put(&writer, "kept", &[b"new code"]).unwrap();
    collect(bucket);
    assert!(folder.list("changes").len() < 20 && folder.list("checkpoints").len() == 1);
    catch_up(&lagging);
    assert_eq!(lagging.keys(Table::Functions).unwrap(), ["kept"]);
    assert_eq!(read(&lagging, "kept").unwrap(), [b"new code"]);
    assert_eq!(
        lagging.bucket().unwrap().document("counter").unwrap(),
        "259"
    );
}

pub fn a_bucket_with_versioning_is_rid_of_old_versions(_: &mut Daemon) {
    let Some(folder) = Folder::new("versions") else {
        return;
    };
    let (settings, count_versions) = folder.versioned();
    let open = || {
        let (dir, bucket) = (TempDir::new().unwrap(), Bucket::open(&settings).unwrap());
        (Store::open_shared(dir.path(), bucket, ROOMY).unwrap(), dir)
    };
    let (store, _dir) = open();
    let bucket = store.bucket().unwrap();
    (0..10).for_each(|it| put(&store, "f", &[&[it]]).unwrap());
    (0..3).for_each(|_| _ = collect(bucket));
    let before = count_versions();
    for _ in 0..2 {
        bucket.delete(bucket.find_old_versions().unwrap()).unwrap();
    }
    // The head, the probe, the checkpoint, two packs, and each change.
    assert_eq!(count_versions(), 5 + 13, "there were {before}");
    let (reader, _dir) = open();
    catch_up(&reader);
    assert_eq!(read(&reader, "f").unwrap(), [[9]]);
}

pub fn a_connection_that_hangs_is_given_up_and_holds_up_no_reader(_: &mut Daemon) {
    let Some(folder) = Folder::new("hanging") else {
        return;
    };
    let (store, _dir) = open(&folder, ROOMY);
    let bucket = store.bucket().unwrap();
    let (began, has_begun) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            bucket.change_document("slow", |_| {
                folder.line.hang_once();
                began.send(()).unwrap();
                Some("written".into())
            })
        });
        has_begun.recv().unwrap();
        eventually("the write hangs", || folder.line.has_hung());
        bucket.poll().unwrap();
        assert_eq!(bucket.document("slow"), None);
        writer.join().unwrap().unwrap();
    });
    assert_eq!(bucket.document("slow").unwrap(), "written");
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Event(String);

impl Record for Event {
    const TABLE: Table = Table::Events;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

fn join(store: &Store) -> Arc<Session> {
    let session = store
        .join(([127, 0, 0, 1], 9).into(), Duration::ZERO)
        .unwrap();
    session.renew(store.bucket().unwrap()).unwrap();
    session
}

/// Ends the other session's lease, as if its owner were paused, and returns its records.
fn take_over(store: &Store) -> BTreeMap<String, Event> {
    let session = join(store);
    session
        .watch_leases(store.bucket().unwrap(), Claims::Any)
        .unwrap();
    store.copy_inheritance(&session).unwrap();
    let inherited = store.inherit(&session).unwrap();
    assert_eq!(inherited.lost_batches, 0);
    let inherited = inherited.records.into_iter();
    inherited
        .map(|(_, key)| (key.clone(), store.get(&key).unwrap().unwrap()))
        .collect()
}

pub fn a_fenced_session_stores_nothing_and_its_heir_has_all_that_it_stored(_: &mut Daemon) {
    let Some(folder) = Folder::new("fence") else {
        return;
    };
    let [(owner, _a), (heir, _b)] = [(); 2].map(|()| open(&folder, ROOMY));
    let (session, bucket) = (join(&owner), owner.bucket().unwrap());
    let (mut random, mut stored) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    stored.insert("oldest".to_owned(), Event("never written again".into()));
    owner.put("oldest", &stored["oldest"]).unwrap();
    for step in 0..300 {
        let key = random.u8(..20).to_string();
        if random.u8(..3) == 0 {
            owner.remove(Table::Events, &key).unwrap();
            stored.remove(&key);
        } else {
            let event = Event(step.to_string().repeat(random.usize(..4000)));
            owner.put(&key, &event).unwrap();
            stored.insert(key, event);
        }
        if step == 150 {
            // This write arrives, but its owner is told that it failed.
            folder.set_line(Condition::Deaf);
            assert!(owner.put("void", &Event::default()).is_err() && !session.is_settled());
            folder.set_line(Condition::Sound);
        } else if step % 50 == 10 {
            while session.tidy(bucket).unwrap() {}
        }
    }
    assert!(folder.list(&format!("work/{}", session.id)).len() < 200);
    folder.set_line(Condition::Deaf);
    owner.put("unacknowledged", &Event::default()).unwrap_err();
    folder.set_line(Condition::Sound);

    let mut inherited = take_over(&heir);
    assert!(inherited.remove("unacknowledged").is_some() && inherited == stored);
    assert!(owner.put("late", &Event::default()).is_err() && session.is_over());
    assert!(matches!(session.renew(bucket), Err(Error::Ousted)));
    assert_eq!(folder.list(&format!("work/{}", session.id)).len(), 2);
    assert_eq!(take_over(&owner).len(), stored.len() + 1);
}
