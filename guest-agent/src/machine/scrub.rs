//! Zeroes freed memory, so that snapshots hold neither its bulk nor its remains.
//!
//! The kernel hands out first what was freed last, and zeroes what it hands out. So
//! allocating and freeing is enough, and unlike a list of free pages it cannot go stale.

#![allow(unsafe_code)]

use std::io;
use std::num::NonZeroUsize;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use nix::sys::sysinfo::sysinfo;

/// Left free, so that the kernel does not evict its page cache.
const MARGIN_BYTES: u64 = 24 << 20;

/// Zeroes the `bytes` of free memory that were most recently in use.
pub fn freed_memory(bytes: u64) -> io::Result<()> {
    let free = sysinfo()?.ram_unused();
    let spare = free.saturating_sub(MARGIN_BYTES + free / 16);
    let Some(len) = usize::try_from(bytes.min(spare))
        .ok()
        .and_then(NonZeroUsize::new)
    else {
        return Ok(());
    };
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_POPULATE;
    // SAFETY: the kernel picks an unused address, and nothing refers to the mapping.
    unsafe { munmap(mmap_anonymous(None, len, access, flags)?, len.get()) }?;
    Ok(())
}
