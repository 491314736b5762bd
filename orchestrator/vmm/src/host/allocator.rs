//! The system's allocator, with huge pages for the buffers that hold guest memory or a body.
//! Faulting these large, zeroed, short-lived buffers in page by page takes longer than filling them.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

const HUGE_PAGE_BYTES: usize = 2 << 20;

struct HugeWhenZeroed;

#[global_allocator]
static ALLOCATOR: HugeWhenZeroed = HugeWhenZeroed;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for HugeWhenZeroed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(start, layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.realloc(start, layout, size) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        let start = unsafe { System.alloc_zeroed(layout) };
        if layout.size() >= 2 * HUGE_PAGE_BYTES && !start.is_null() {
            let skipped = start.addr().next_multiple_of(HUGE_PAGE_BYTES) - start.addr();
            let len = (layout.size() - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
            // SAFETY: the range lies within the new buffer, and the advice changes no byte.
            unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
        }
        start
    }
}
