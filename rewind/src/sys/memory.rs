//! Writes to another address space, and the tracking of its written pages.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use super::checked;
use crate::Pid;
use crate::ranges::{Ranges, Span};

/// The most buffers that one vectored call takes.
pub(crate) const MAX_VECTORS: usize = 1024;

/// Copies `sources`, laid end to end, to `targets` in the process, in one call.
pub(crate) fn write_vectored(
    pid: Pid,
    sources: &[IoSlice<'_>],
    targets: &[Span],
) -> io::Result<()> {
    let vector = |span: &Span| libc::iovec {
        iov_base: std::ptr::without_provenance_mut(span.start),
        iov_len: span.len(),
    };
    let vectors: Vec<_> = targets.iter().map(vector).collect();
    let (local, local_count) = (sources.as_ptr().cast(), sources.len() as u64);
    let (remote, remote_count) = (vectors.as_ptr(), vectors.len() as u64);
    // SAFETY: `IoSlice` is laid out as `iovec`, and the kernel only reads both lists
    // and the local buffers. The remote addresses are in another process.
    let written = checked(unsafe {
        libc::process_vm_writev(pid, local, local_count, remote, remote_count, 0)
    })?;
    if written != targets.iter().map(Span::len).sum() {
        return Err(io::Error::from_raw_os_error(libc::EFAULT));
    }
    Ok(())
}

/// Whether two tasks may share their memory. Returns true if that is unknown.
pub(crate) fn may_share_memory(a: Pid, b: Pid) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_kcmp, a, b, KCMP_VM, 0usize, 0usize) <= 0 }
}

/// The page faults of the calling thread, those that it took in another's memory included.
pub(crate) fn own_faults() -> io::Result<usize> {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the call writes one `rusage`, which is all integers.
    let usage = unsafe {
        checked(libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr()))?;
        usage.assume_init()
    };
    usize::try_from(usage.ru_minflt + usage.ru_majflt).map_err(io::Error::other)
}

/// The page categories of `PAGEMAP_SCAN`.
pub(crate) mod category {
    pub const WRITE_PROTECTABLE: u64 = 1 << 0;
    pub const WRITTEN: u64 = 1 << 1;
    pub const PRESENT: u64 = 1 << 3;
    pub const SWAPPED: u64 = 1 << 4;
    pub const ZERO_PAGE: u64 = 1 << 5;
    pub const SOFT_DIRTY: u64 = 1 << 7;
}

#[repr(C)]
struct ScanRequest {
    size: usize,
    flags: u64,
    start: usize,
    end: usize,
    walk_end: usize,
    found: *mut ScanRegion,
    capacity: usize,
    max_pages: u64,
    inverted: u64,
    all_of: u64,
    any_of: u64,
    reported: u64,
}

#[repr(C)]
#[derive(Default, Clone, Copy)]
struct ScanRegion {
    start: usize,
    end: usize,
    categories: u64,
}

const PAGEMAP_SCAN: libc::Ioctl = libc::_IOWR::<ScanRequest>(b'f' as u32, 16);
const _: () = assert!(size_of::<ScanRequest>() == 96);

/// Adds to `pages` those in `span` that hold data and are in all of `categories`.
/// With `protect`, it also write-protects them through userfaultfd.
pub(crate) fn scan(
    pagemap: &File,
    mut span: Span,
    categories: u64,
    protect: bool,
    pages: &mut Ranges,
) -> io::Result<()> {
    let mut found = [ScanRegion::default(); 256];
    while !span.is_empty() {
        let mut request = ScanRequest {
            size: size_of::<ScanRequest>(),
            flags: protect.into(),
            start: span.start,
            end: span.end,
            walk_end: 0,
            found: found.as_mut_ptr(),
            capacity: found.len(),
            max_pages: 0,
            inverted: category::ZERO_PAGE,
            all_of: categories | category::ZERO_PAGE,
            any_of: category::PRESENT | category::SWAPPED,
            reported: categories,
        };
        // SAFETY: the kernel updates `request`, and fills at most `capacity` regions.
        let count =
            checked(unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN, &raw mut request) })?;
        let regions = found.iter().take(count);
        pages.extend(regions.map(|region| region.start..region.end));
        span.start = request.walk_end;
    }
    Ok(())
}

/// `O_CLOEXEC | UFFD_USER_MODE_ONLY`, which needs no privilege.
pub(crate) const USERFAULTFD_FLAGS: usize = 0o2_000_000 | 1;

/// A userfaultfd for the caller's own memory.
pub(crate) fn own_userfaultfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers.
    let fd = checked(unsafe { libc::syscall(libc::SYS_userfaultfd, USERFAULTFD_FLAGS) })?;
    let fd = fd.try_into().map_err(io::Error::other)?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Has the kernel resolve write faults itself, and only note them.
pub(crate) fn enable_async_write_protection(userfaultfd: &OwnedFd) -> io::Result<()> {
    const UFFDIO_API: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xaa, 0x3f);
    const WP_UNPOPULATED_AND_ASYNC: u64 = 1 << 13 | 1 << 15;
    let mut request = [0xaa, WP_UNPOPULATED_AND_ASYNC, 0];
    // SAFETY: `uffdio_api` is three 64-bit words.
    checked(unsafe { libc::ioctl(userfaultfd.as_raw_fd(), UFFDIO_API, &raw mut request) }).map(drop)
}

pub(crate) fn register_for_write_protection(userfaultfd: &OwnedFd, span: Span) -> io::Result<()> {
    const UFFDIO_REGISTER: libc::Ioctl = libc::_IOWR::<[usize; 4]>(0xaa, 0);
    const MODE_WP: usize = 2;
    let mut request = [span.start, span.len(), MODE_WP, 0];
    // SAFETY: `uffdio_register` is four 64-bit words. Registering changes no contents.
    checked(unsafe { libc::ioctl(userfaultfd.as_raw_fd(), UFFDIO_REGISTER, &raw mut request) })
        .map(drop)
}
