//! The memory that the interpreter has left, as measured, so that an execution which needs too
//! much fails with an error instead of taking the guest with it.

#![allow(unsafe_code)]

use std::cell::Cell;

use super::payload::FilePayload;
use crate::sandbox::anonymous_kib;

/// Memory kept back for the sandboxes' agents, and for a result in transit.
const RESERVED_BYTES: usize = 32 << 20;

thread_local! {
    static ALLOWED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Sets the interpreter's memory limit.
pub(super) fn allow(mib: u32) {
    ALLOWED_BYTES.set(((mib as usize) << 20).saturating_sub(RESERVED_BYTES));
    fcfaas_workflow::gauge_memory(has_room);
}

/// The bytes that would be left after allocating `wanted` more, or `None` if they do not fit.
fn has_room(wanted: usize) -> Option<usize> {
    let left = || {
        let used = ((anonymous_kib("self") as usize) << 10) + FilePayload::file_bytes();
        ALLOWED_BYTES.get().checked_sub(wanted + used)
    };
    left().or_else(|| {
        FilePayload::close_spent();
        // SAFETY: it only gives the allocator's free pages back to the kernel.
        unsafe { libc::malloc_trim(0) };
        left()
    })
}
