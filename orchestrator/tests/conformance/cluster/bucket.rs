//! The store on a bucket, through its own interface. These need no daemon.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, SystemTime};

use fcfaas_store::{Bucket, BucketSettings, Digest, Error, Record, Store, Table, Use};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::seaweed::Folder;
use crate::daemon::Daemon;

pub const ROOMY: u64 = 1 << 30;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Function(Vec<Digest>);

impl Record for Function {
    const TABLE: Table = Table::Functions;

    fn blobs(&self) -> Vec<Digest> {
        self.0.clone()
    }
}

pub fn open(folder: &Folder, cache_bytes: u64) -> (Store, TempDir) {
    let dir = TempDir::new().unwrap();
    let store = Store::open_shared(dir.path(), folder.bucket(), cache_bytes).unwrap();
    catch_up(&store);
    (store, dir)
}

pub fn catch_up(store: &Store) {
    store.bucket().unwrap().poll().unwrap();
    store.catch_up(drop).unwrap();
}

pub fn put(store: &Store, key: &str, blobs: &[&[u8]]) -> Result<(), Error> {
    let leases: Vec<_> = blobs.iter().map(|it| store.put_blob(it).unwrap()).collect();
    store.put(
        key,
        &Function(leases.iter().map(|it| it.digest()).collect()),
    )
}

pub fn read(store: &Store, key: &str) -> Result<Vec<Vec<u8>>, Error> {
    let Function(blobs) = store.get(key)?.unwrap();
    store.prefetch(&blobs)?;
    blobs.into_iter().map(|it| store.blob(it)).collect()
}

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

pub fn collect(bucket: &Bucket) -> usize {
    bucket.poll().unwrap();
    bucket.advance_epoch(Duration::ZERO).unwrap();
    bucket.delete(bucket.find_garbage().unwrap()).unwrap()
}

pub fn racing_writers_and_a_collector_lose_nothing(_: &mut Daemon) {
    const WRITERS: u64 = 3;
    const WRITES: u64 = 8;
    let Some(folder) = Folder::new("race") else {
        return;
    };
    let write = |writer| {
        let (store, _dir) = open(&folder, ROOMY);
        for turn in 0..WRITES {
            // Each adds to one record, and lets go of a blob that another may be taking up again.
            let own = store.put_blob(&noise(writer * WRITES + turn, 100)).unwrap();
            let mut attempts = 0..1000;
            while attempts.next().is_some() {
                catch_up(&store);
                let mut list: Function = store.get("list").unwrap().unwrap_or_default();
                if list.0.contains(&own.digest()) {
                    break;
                }
                list.0.push(own.digest());
                let shared = noise(1000 + turn % 2, 100);
                match put(&store, &format!("own{writer}"), &[&shared])
                    .and_then(|()| store.put("list", &list))
                {
                    Ok(()) | Err(Error::Overtaken | Error::Unavailable { .. }) => {}
                    Err(error) => panic!("{error}"),
                }
            }
        }
    };
    let (is_over, collector) = (AtomicBool::new(false), folder.bucket());
    collector.establish().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                collect(&collector);
                thread::sleep(Duration::from_millis(100));
            }
        });
        let writers: Vec<_> = (0..WRITERS)
            .map(|it| scope.spawn(move || write(it)))
            .collect();
        let outcomes: Vec<_> = writers.into_iter().map(|it| it.join()).collect();
        is_over.store(true, SeqCst);
        outcomes.into_iter().for_each(Result::unwrap);
    });
    for _ in 0..3 {
        collect(&collector);
    }

    let (reader, _dir) = open(&folder, ROOMY);
    let mut found = read(&reader, "list").unwrap();
    let mut expected: Vec<_> = (0..WRITERS * WRITES).map(|it| noise(it, 100)).collect();
    [&mut found, &mut expected]
        .into_iter()
        .for_each(|it| it.sort());
    assert_eq!(found, expected);
    for key in reader.keys(Table::Functions).unwrap() {
        read(&reader, &key).unwrap();
        reader.remove(Table::Functions, &key).unwrap();
    }
    folder.write("packs/a stranger's", Some(vec![1]));
    for _ in 0..3 {
        collect(&collector);
    }
    assert_eq!(folder.packs(), ["packs/a stranger's"]);
}

pub fn blobs_are_encrypted_checked_and_cached_within_a_bound(_: &mut Daemon) {
    let Some(folder) = Folder::new("blobs") else {
        return;
    };
    let ((writer, _dir), large) = (open(&folder, ROOMY), noise(1, 20 << 20));
    let (secret, other) = (noise(2, 64), noise(3, 1 << 20));
    put(&writer, "payroll", &[&large, &secret, b"", &secret]).unwrap();
    let uploaded = writer.bucket().unwrap().traffic().uploaded_bytes;
    put(&writer, "sibling", &[&large, &other]).unwrap();
    assert!(writer.bucket().unwrap().traffic().uploaded_bytes - uploaded < 2 << 20);
    for object in folder
        .packs()
        .into_iter()
        .chain(["index".into()])
        .map(|it| folder.read(&it))
    {
        let holds = |text: &[u8]| memchr::memmem::find(&object, text).is_some();
        assert!(!holds(&secret) && !holds(b"payroll"));
    }
    let stranger = BucketSettings {
        key: vec![b'x'; 32],
        ..folder.settings()
    };
    assert!(matches!(
        Bucket::open(&stranger).unwrap().establish(),
        Err(Error::WrongKey)
    ));

    let (reader, dir) = open(&folder, 4 << 20);
    let cached = || {
        fs::read_dir(dir.path().join("blobs"))
            .unwrap()
            .map(|it| it.unwrap().metadata().unwrap().len())
            .sum::<u64>()
    };
    let local_only = reader.put_blob(b"nowhere else").unwrap();
    assert!(read(&reader, "payroll").unwrap() == [&large[..], &secret, b"", &secret]);
    reader.trim_cache(Vec::new).unwrap();
    assert!(cached() <= 4 << 20 && reader.blob(local_only.digest()).is_ok());
    fs::write(
        dir.path().join(format!("blobs/{}", Digest::of(&other))),
        "torn",
    )
    .unwrap();
    assert!(read(&reader, "sibling").unwrap() == [&large[..], &other]);

    // A damaged pack is noticed, and the next deploy of the same bytes mends it.
    let sizes = folder
        .packs()
        .into_iter()
        .map(|name| (folder.read(&name), name));
    let (mut pack, name) = sizes.max_by_key(|(bytes, _)| bytes.len()).unwrap();
    pack[9 << 20] ^= 1;
    folder.write(&name, Some(pack));
    let (victim, _dir) = open(&folder, ROOMY);
    assert!(matches!(read(&victim, "sibling"), Err(Error::LostBlob(_))));
    put(&victim, "sibling", &[&large]).unwrap();
    assert!(read(&open(&folder, ROOMY).0, "sibling").unwrap() == [large]);
}

pub fn a_folder_joins_a_bucket_whole_and_trusts_no_other(_: &mut Daemon) {
    let Some(folder) = Folder::new("join") else {
        return;
    };
    let dirs = [b"first", b"other"].map(|code| {
        let dir = TempDir::new().unwrap();
        put(&Store::open(dir.path()).unwrap(), "f", &[code]).unwrap();
        dir
    });
    let join = |index: usize| Store::open_shared(dirs[index].path(), folder.bucket(), ROOMY);
    drop(join(0).unwrap());
    assert_eq!(read(&open(&folder, ROOMY).0, "f").unwrap(), [b"first"]);
    assert!(matches!(
        Store::open(dirs[0].path()),
        Err(Error::NeedsBucket(_))
    ));
    assert!(matches!(join(1), Err(Error::Clash(names)) if names == "functions/f"));
    assert_eq!(
        read(&Store::open(dirs[1].path()).unwrap(), "f").unwrap(),
        [b"other"]
    );

    // An emptied bucket is not taken for the deletion of everything.
    let store = join(0).unwrap();
    folder.write("index", None);
    assert!(matches!(
        store.bucket().unwrap().poll(),
        Err(Error::NoIndex)
    ));
    assert!(matches!(folder.bucket().establish(), Err(Error::NoIndex)));
    folder
        .packs()
        .iter()
        .for_each(|pack| folder.write(pack, None));
    folder.bucket().establish().unwrap();
    assert!(matches!(
        store.bucket().unwrap().poll(),
        Err(Error::OtherBucket)
    ));
    store.catch_up(|change| panic!("{change:?}")).unwrap();
    assert_eq!(read(&store, "f").unwrap(), [b"first"]);
}

pub fn the_cache_keeps_what_serves_from_memory(_: &mut Daemon) {
    let Some(folder) = Folder::new("uses") else {
        return;
    };
    let ((store, dir), [busy, idle]) =
        (open(&folder, 3 << 19), [1, 2].map(|it| noise(it, 1 << 20)));
    put(&store, "busy", &[&busy]).unwrap();
    put(&store, "idle", &[&idle]).unwrap();
    let (table, key, at) = (Table::Functions, "busy".to_owned(), SystemTime::now());
    store.trim_cache(|| vec![Use { table, key, at }]).unwrap();
    let is_kept = |blob: Vec<u8>| {
        dir.path()
            .join(format!("blobs/{}", Digest::of(&blob)))
            .exists()
    };
    assert_eq!([busy, idle].map(is_kept), [true, false]);
}

pub fn a_restored_bucket_and_a_lost_record_are_mended_by_a_deploy(_: &mut Daemon) {
    let Some(folder) = Folder::new("restore") else {
        return;
    };
    let [(writer, _a), (reader, _b)] = [(); 2].map(|()| open(&folder, ROOMY));
    put(&writer, "f", &[b"old"]).unwrap();
    catch_up(&reader);
    let (index, packs) = (folder.read("index"), folder.packs());
    put(&writer, "f", &[b"new"]).unwrap();
    for pack in folder.packs().iter().filter(|it| !packs.contains(it)) {
        folder.write(pack, None);
    }
    catch_up(&reader);
    assert!(reader.is_lost(Table::Functions, "f"));

    folder.write("index", Some(index));
    catch_up(&writer);
    put(&writer, "f", &[b"new"]).unwrap();
    assert_eq!(read(&open(&folder, ROOMY).0, "f").unwrap(), [b"new"]);
    put(&writer, "f", &[b"newer"]).unwrap();
    catch_up(&reader);
    assert!(!reader.is_lost(Table::Functions, "f"));
}
