//! The store through its public interface.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::MetadataExt;

use fcfaas_store::{Digest, Error, Record, Store, Table};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Function(Digest);

impl Record for Function {
    const TABLE: Table = Table::Functions;

    fn blobs(&self) -> Vec<Digest> {
        vec![self.0]
    }
}

fn store_with_function() -> (TempDir, Store, Digest) {
    let dir = TempDir::new().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let code = store.put_blob(b"code").unwrap().digest();
    store.put("f", &Function(code)).unwrap();
    (dir, store, code)
}

#[test]
fn records_and_blobs_survive_reopening_and_partial_writes_do_not() {
    let (dir, store, code) = store_with_function();
    drop(store);
    let partial = dir.path().join("partial/cut-short");
    fs::write(&partial, "x").unwrap();
    let store = Store::open(dir.path()).unwrap();
    assert_eq!(store.keys(Table::Functions).unwrap(), ["f"]);
    assert_eq!(store.get("f").unwrap(), Some(Function(code)));
    assert_eq!(store.blob(code).unwrap(), b"code");
    assert!(!partial.exists());
}

#[test]
fn a_blob_lives_while_a_record_or_a_lease_refers_to_it() {
    let (_dir, store, code) = store_with_function();
    assert_eq!(store.collect_garbage().unwrap(), 0);
    let lease = store.lease(code);
    store.remove(Table::Functions, "f").unwrap();
    assert_eq!(store.collect_garbage().unwrap(), 0);
    drop(lease);
    assert_eq!(store.collect_garbage().unwrap(), 1);
    assert!(store.blob(code).is_err());
}

#[test]
fn a_damaged_blob_is_refused_and_a_new_put_mends_it() {
    let (dir, store, code) = store_with_function();
    fs::write(dir.path().join(format!("blobs/{code}")), "cOde").unwrap();
    assert!(matches!(store.blob(code), Err(Error::DamagedBlob(_))));
    store.put_blob(b"code").unwrap();
    assert_eq!(store.blob(code).unwrap(), b"code");
}

#[test]
fn a_torn_cached_blob_is_replaced_and_an_intact_one_is_not_written_again() {
    let (dir, store, _) = store_with_function();
    let block = store.put_cached_blob(b"block").unwrap().digest();
    let path = dir.path().join(format!("blobs/{block}"));
    let inode = || fs::metadata(&path).unwrap().ino();
    let first = inode();
    store.put_cached_blob(b"block").unwrap();
    assert_eq!(inode(), first);
    for torn in ["", "blo", "\0\0\0\0\0"] {
        fs::write(&path, torn).unwrap();
        store.put_cached_blob(b"block").unwrap();
        assert_eq!(store.blob(block).unwrap(), b"block");
    }
}

#[test]
fn a_shared_blob_goes_with_its_last_record() {
    let (_dir, store, code) = store_with_function();
    store.put("g", &Function(code)).unwrap();
    let other = store.put_blob(b"other").unwrap().digest();
    store.put("f", &Function(other)).unwrap();
    assert_eq!(store.collect_garbage().unwrap(), 0);
    store.put("g", &Function(other)).unwrap();
    assert_eq!(store.collect_garbage().unwrap(), 1);
    assert!(store.blob(code).is_err() && store.blob(other).is_ok());
}

#[test]
fn only_the_first_collection_reads_records_and_finds_what_a_crash_left() {
    let (dir, store, code) = store_with_function();
    store.put_blob(b"orphan").unwrap();
    drop(store);
    let store = Store::open(dir.path()).unwrap();
    assert_eq!(store.collect_garbage().unwrap(), 1);
    fs::write(dir.path().join("functions/f.json"), "{").unwrap();
    store.put_blob(b"unused").unwrap();
    assert_eq!(store.collect_garbage().unwrap(), 1);
    assert_eq!(store.blob(code).unwrap(), b"code");
}

#[test]
fn a_damaged_record_stops_collection_until_it_is_removed() {
    let (dir, store, code) = store_with_function();
    drop(store);
    fs::write(dir.path().join("functions/f.json"), "{").unwrap();
    let store = Store::open(dir.path()).unwrap();
    assert!(store.collect_garbage().is_err());
    assert_eq!(store.blob(code).unwrap(), b"code");
    store.remove(Table::Functions, "f").unwrap();
    assert_eq!(store.collect_garbage().unwrap(), 1);
}

#[test]
fn an_opener_waits_for_a_holder_that_is_about_to_let_go() {
    let (dir, store, _) = store_with_function();
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        drop(store);
    });
    let reopened = Store::open(dir.path()).unwrap();
    assert_eq!(reopened.keys(Table::Functions).unwrap().len(), 1);
}

#[test]
fn a_second_opener_and_a_later_format_are_refused() {
    let (dir, store, _) = store_with_function();
    assert!(matches!(Store::open(dir.path()), Err(Error::Busy(_))));
    drop(store);
    fs::write(dir.path().join("format"), "3\n").unwrap();
    assert!(matches!(Store::open(dir.path()), Err(Error::Format { .. })));
}

#[test]
fn a_key_cannot_leave_its_table() {
    let (_dir, store, code) = store_with_function();
    let refused = store.put("../format", &Function(code));
    assert!(matches!(refused, Err(Error::Key(_))));
}

#[test]
fn a_folder_with_other_files_is_left_alone() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("partial")).unwrap();
    assert!(matches!(Store::open(dir.path()), Err(Error::Foreign(_))));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}
