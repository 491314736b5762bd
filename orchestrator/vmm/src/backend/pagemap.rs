//! Which pages of another process's private file mapping are in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use fcfaas_dedup::PAGE_SIZE;
use rustix::process::Pid;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// The file's own page is mapped.
    Shared,
    /// The page was written, so the process has its own copy.
    Private,
}

/// The ranges of pages within `addresses` that have this `presence`, in order.
pub fn find(
    pid: Pid,
    addresses: Range<usize>,
    presence: Presence,
) -> io::Result<Vec<Range<usize>>> {
    let pagemap = File::open(format!("/proc/{pid}/pagemap"))?;
    match scan(&pagemap, addresses.clone(), presence) {
        // Linux before 6.7 has no `PAGEMAP_SCAN`.
        Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => {
            read(&pagemap, addresses, presence)
        }
        outcome => outcome,
    }
}

/// The kernel's `struct pm_scan_arg`.
#[repr(C)]
#[derive(Default)]
struct Scan {
    size: usize,
    flags: u64,
    start: usize,
    end: usize,
    walk_end: usize,
    runs: usize,
    runs_len: usize,
    max_pages: u64,
    inverted: u64,
    all_of: u64,
    any_of: u64,
    returned: u64,
}

const PAGEMAP_SCAN: libc::Ioctl = libc::_IOWR::<Scan>(b'f' as u32, 16);

/// Takes time in proportion to the page tables that exist, not to the size of the mapping.
#[allow(unsafe_code)]
fn scan(
    pagemap: &File,
    mut addresses: Range<usize>,
    presence: Presence,
) -> io::Result<Vec<Range<usize>>> {
    const FILE: u64 = 1 << 2;
    const PRESENT: u64 = 1 << 3;
    const SWAPPED: u64 = 1 << 4;
    let mut found = Vec::new();
    // Each entry is a `struct page_region`: start address, end address and categories.
    let mut runs = [[0_usize; 3]; 512];
    while !addresses.is_empty() {
        let mut request = Scan {
            size: size_of::<Scan>(),
            start: addresses.start,
            end: addresses.end,
            runs: runs.as_mut_ptr().expose_provenance(),
            runs_len: runs.len(),
            inverted: if presence == Presence::Private {
                FILE
            } else {
                0
            },
            all_of: FILE,
            any_of: PRESENT | SWAPPED,
            returned: FILE,
            ..Scan::default()
        };
        // SAFETY: the kernel writes to `request`, and to at most `runs_len` entries of `runs`.
        let count = unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN, &raw mut request) };
        let filled = &runs[..usize::try_from(count).map_err(|_| io::Error::last_os_error())?];
        found.extend(filled.iter().map(|&[start, end, _]| start..end));
        addresses.start = match filled.last() {
            Some(&[_, end, _]) if filled.len() == runs.len() => end,
            _ => addresses.end,
        };
    }
    Ok(found)
}

fn read(
    pagemap: &File,
    addresses: Range<usize>,
    presence: Presence,
) -> io::Result<Vec<Range<usize>>> {
    const ENTRIES_PER_READ: usize = 8192;
    const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    const FILE: u64 = 1 << 61;
    let mut buffer = vec![[0; 8]; ENTRIES_PER_READ];
    let mut found: Vec<Range<usize>> = Vec::new();
    for start in addresses.clone().step_by(ENTRIES_PER_READ * PAGE_SIZE) {
        let entries = &mut buffer[..ENTRIES_PER_READ.min((addresses.end - start) / PAGE_SIZE)];
        pagemap.read_exact_at(entries.as_flattened_mut(), (start / PAGE_SIZE * 8) as u64)?;
        for (address, entry) in (start..).step_by(PAGE_SIZE).zip(entries) {
            let entry = u64::from_ne_bytes(*entry);
            let is_shared = entry & FILE != 0;
            if entry & PRESENT_OR_SWAPPED == 0 || is_shared != (presence == Presence::Shared) {
                continue;
            }
            match found.last_mut() {
                Some(run) if run.end == address => run.end += PAGE_SIZE,
                _ => found.push(address..address + PAGE_SIZE),
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(unsafe_code)]
    fn both_ways_find_exactly_the_written_pages() {
        const PAGES: usize = 10_000;
        let file = tempfile::tempfile().unwrap();
        file.set_len((PAGES * PAGE_SIZE) as u64).unwrap();
        // SAFETY: the file has no name, so nothing else can change it.
        let mut map = unsafe { memmap2::MmapOptions::new().map_copy(&file) }.unwrap();
        let start = map.as_ptr().addr();
        let page = |index: usize| start + index * PAGE_SIZE;
        // More runs than one scan returns.
        let written = (0..PAGES - 100).step_by(7);
        written.clone().for_each(|index| map[index * PAGE_SIZE] = 1);
        std::hint::black_box(map[(PAGES - 1) * PAGE_SIZE]);

        let expected: Vec<_> = written.map(|index| page(index)..page(index + 1)).collect();
        let pagemap = File::open("/proc/self/pagemap").unwrap();
        let both = |presence| {
            let found = find(rustix::process::getpid(), page(0)..page(PAGES), presence).unwrap();
            assert_eq!(
                found,
                read(&pagemap, page(0)..page(PAGES), presence).unwrap()
            );
            found
        };
        assert_eq!(both(Presence::Private), expected);
        assert_eq!(both(Presence::Shared).last().unwrap().end, page(PAGES));
    }
}
