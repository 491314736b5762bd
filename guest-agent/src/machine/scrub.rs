//! Zeroes freed memory, so that snapshots neither grow by it nor keep its old contents.
//!
//! The kernel hands out first what was freed last, and zeroes what it hands out. So
//! allocating and freeing is enough, and unlike a list of free pages it cannot go stale.

#![allow(unsafe_code)]

use std::{io, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// Left free, so that the kernel does not evict its page cache.
const MARGIN_BYTES: u64 = 24 << 20;

/// Zeroes the `bytes` of free memory that were most recently in use.
pub fn freed_memory(bytes: u64) -> io::Result<()> {
    let memory = rustix::system::sysinfo();
    let free = memory.freeram * u64::from(memory.mem_unit);
    let spare = free.saturating_sub(MARGIN_BYTES + free / 16);
    let Ok(len @ 1..) = usize::try_from(bytes.min(spare)) else {
        return Ok(());
    };
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
    // SAFETY: the kernel picks an unused address, and nothing refers to the mapping.
    unsafe { munmap(mmap_anonymous(ptr::null_mut(), len, access, flags)?, len) }?;
    Ok(())
}
