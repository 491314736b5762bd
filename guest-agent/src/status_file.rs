//! A file that the agent writes, and a managed launcher maps read-only.
//!
//! Its first slot counts the draws of entropy that only the agent saw. Each further one is empty,
//! or holds an AWS credential variable as `NAME=value`. `rootfs/native/status.c` is the reader.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use jiff::Timestamp;
use rustix::fs::{FallocateFlags, MemfdFlags, Mode, fallocate, fchmod, memfd_create};

use crate::calendar;
use crate::credentials::KeyStore;

const SLOT_SIZE: usize = 16 * 1024;
const SLOT_BYTES: u64 = SLOT_SIZE as u64;
const EXPIRATION_SLOT: u64 = 1;
const FIRST_KEY_SLOT: u64 = 2;
const SLOTS: u64 = 5;

pub(crate) struct StatusFile {
    file: File,
    has_variables: bool,
    /// The fingerprint of the keys in the file.
    shown: Option<u64>,
    /// The expiry that the file states for the keys.
    expiry: Option<Timestamp>,
}

impl StatusFile {
    pub fn new(has_variables: bool) -> io::Result<Self> {
        let file = File::from(memfd_create("fcfaas-status", MemfdFlags::CLOEXEC)?);
        // Read-only, or the function could open the file again to write.
        fchmod(&file, Mode::RUSR)?;
        file.set_len(SLOTS * SLOT_BYTES)?;
        Ok(Self {
            file,
            has_variables,
            shown: None,
            expiry: None,
        })
    }

    pub fn open_for_launcher(&self) -> io::Result<File> {
        File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
    }

    pub fn set_unseen_draws(&self, count: u32) -> io::Result<()> {
        self.file.write_all_at(&count.to_ne_bytes(), 0)
    }

    /// Writes the keys with an expiry of `until`, so that an SDK reads them again before each call.
    pub fn show_keys(&mut self, key_store: &KeyStore, until: SystemTime) -> io::Result<()> {
        if !self.has_variables || key_store.is_empty() {
            return Ok(());
        }
        if self.shown != key_store.fingerprint() {
            self.hide_keys()?;
            for (slot, variable) in (FIRST_KEY_SLOT..).zip(key_store.variables()) {
                if variable.len() >= SLOT_SIZE {
                    return Err(io::Error::other("a key or token is over 16 KiB"));
                }
                self.file.write_all_at(&variable, slot * SLOT_BYTES)?;
            }
            self.shown = key_store.fingerprint();
        }
        let end = calendar::timestamp(key_store.expiry_within(until));
        if self.expiry != Some(end) {
            let variable = format!("AWS_CREDENTIAL_EXPIRATION={end}");
            (self.file).write_all_at(variable.as_bytes(), EXPIRATION_SLOT * SLOT_BYTES)?;
            self.expiry = Some(end);
        }
        Ok(())
    }

    pub fn hide_keys(&mut self) -> io::Result<()> {
        if self.shown.take().is_none() {
            return Ok(());
        }
        // Freed pages could end up in a snapshot, so they are zeroed first.
        let zeros = [0; SLOT_SIZE];
        for slot in FIRST_KEY_SLOT..SLOTS {
            self.file.write_all_at(&zeros, slot * SLOT_BYTES)?;
        }
        let [start, end] = [FIRST_KEY_SLOT, SLOTS].map(|slot| slot * SLOT_BYTES);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(&self.file, punch, start, end - start)?)
    }
}
