//! A guest's RAM, reached through its VMM's address space.

use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use fcfaas_dedup::{PAGE_SIZE, PageIndex, Pages};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::Gauge;
use super::memory_file::MEMORY_FILE_NAME;
use super::pagemap::{self, Presence};
use crate::host::cpu;

/// One call takes at most 1024 pieces, and moves less than 2 GiB.
const PIECES_PER_CALL: usize = 1024;
const MAX_PIECE_BYTES: usize = 1 << 20;

/// Fewer are written sooner than a thread starts and takes its share.
const PAGES_PER_THREAD: usize = 256;
const MAX_THREADS: usize = 4;

/// A larger working set is more likely one request's bulk than every request's need.
const MAX_PREFETCHED_PAGES: usize = 4096;

/// The pages that a guest touched, which the next one is likely to touch too.
#[derive(Debug, Default)]
pub struct WorkingSet {
    read: Vec<PageIndex>,
    written: Vec<PageIndex>,
}

/// Where a VMM has mapped a memory file.
#[derive(Debug, Clone)]
pub struct GuestMemory {
    pid: Pid,
    /// Several where RAM has a hole for devices.
    regions: Arc<[Region]>,
}

/// A mapping, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Region {
    address: usize,
    len: usize,
    file_offset: usize,
}

impl GuestMemory {
    pub fn locate(pid: u32, ram_bytes: u64) -> Result<Self> {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
        let regions: Arc<[Region]> = maps.lines().filter_map(Region::parse).collect();
        let mapped: usize = regions.iter().map(|region| region.len).sum();
        ensure!(
            mapped as u64 == ram_bytes,
            "the VMM maps {mapped} bytes of its memory file, not {ram_bytes}"
        );
        let pid = Pid::from_raw(pid.try_into()?);
        Ok(Self { pid, regions })
    }

    pub fn gauge(&self) -> Gauge {
        let memory = self.clone();
        Arc::new(move || Some((memory.indexes(Presence::Private).ok()?.len() * PAGE_SIZE) as u64))
    }

    /// Copies out the pages that were written since the file was mapped, by anyone.
    pub fn read_private(&self) -> Result<Pages> {
        self.read(self.indexes(Presence::Private)?)
    }

    /// What the guest has touched since it was loaded.
    pub fn working_set(&self) -> Result<WorkingSet> {
        let few = |presence| {
            let mut indexes = self.indexes(presence)?;
            indexes.truncate(MAX_PREFETCHED_PAGES);
            indexes.shrink_to_fit();
            anyhow::Ok(indexes)
        };
        Ok(WorkingSet {
            read: few(Presence::Shared)?,
            written: few(Presence::Private)?,
        })
    }

    /// Takes the host's page faults of a working set in advance. The guest must be stopped.
    pub fn prefetch<'a>(&self, set: &'a WorkingSet) -> Result<()> {
        let batches = |pages: &'a [PageIndex], is_written| {
            let batches = pages.chunks(PAGES_PER_THREAD / 2);
            batches.map(move |batch| (batch, is_written))
        };
        let batches = batches(&set.written, true).chain(batches(&set.read, false));
        side_by_side(
            threads_for(set.written.len()),
            batches,
            |(batch, is_written)| {
                let bytes = self.read_first_bytes(batch)?;
                if !is_written {
                    return Ok(());
                }
                // Writing a byte back makes the private copy.
                let remote = self.first_bytes(batch)?;
                moved_all(
                    process_vm_writev(self.pid, &[IoSlice::new(&bytes)], &remote)?,
                    &remote,
                )
            },
        )
    }

    fn read_first_bytes(&self, indexes: &[PageIndex]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; indexes.len()];
        let remote = self.first_bytes(indexes)?;
        for (local, remote) in
            (bytes.chunks_mut(PIECES_PER_CALL)).zip(remote.chunks(PIECES_PER_CALL))
        {
            let moved = process_vm_readv(self.pid, &mut [IoSliceMut::new(local)], remote)?;
            moved_all(moved, remote)?;
        }
        Ok(bytes)
    }

    fn first_bytes(&self, indexes: &[PageIndex]) -> Result<Vec<RemoteIoVec>> {
        let mut places = Vec::with_capacity(indexes.len());
        for index in indexes {
            places.extend(self.pieces(*index, 1)?);
        }
        Ok(places)
    }

    fn read(&self, indexes: Vec<PageIndex>) -> Result<Pages> {
        let mut pages = Pages::with_indexes(indexes);
        let (mut local, mut remote) = (Vec::new(), Vec::new());
        for (first, mut run) in pages.runs_mut() {
            for piece in self.pieces(first, run.len())? {
                local.extend(run.split_off_mut(..piece.len).map(IoSliceMut::new));
                remote.push(piece);
            }
        }
        let calls = local
            .chunks_mut(PIECES_PER_CALL)
            .zip(remote.chunks(PIECES_PER_CALL));
        for (local, remote) in calls {
            moved_all(process_vm_readv(self.pid, local, remote)?, remote)?;
        }
        Ok(pages)
    }

    pub fn write(&self, pages: &Pages) -> Result<()> {
        let (mut local, mut remote) = (Vec::new(), Vec::new());
        for (first, mut run) in pages.runs() {
            for piece in self.pieces(first, run.len())? {
                local.extend(run.split_off(..piece.len).map(IoSlice::new));
                remote.push(piece);
            }
        }
        let threads = threads_for(pages.len());
        let per_call = remote.len().div_ceil(8 * threads).clamp(1, PIECES_PER_CALL);
        let calls = local.chunks(per_call).zip(remote.chunks(per_call));
        side_by_side(threads, calls, |(local, remote)| {
            moved_all(process_vm_writev(self.pid, local, remote)?, remote)
        })
    }

    /// Where `len` bytes of the file, from page `first` on, are in the VMM.
    fn pieces(&self, first: PageIndex, len: usize) -> Result<Vec<RemoteIoVec>> {
        let mut offset = first.0 as usize * PAGE_SIZE;
        let end = offset + len;
        let mut pieces = Vec::new();
        while offset < end {
            let region = self
                .regions
                .iter()
                .find(|region| (region.file_offset..region.file_end()).contains(&offset))
                .context("a page is outside the guest's RAM")?;
            let len = (end.min(region.file_end()) - offset).min(MAX_PIECE_BYTES);
            let base = region.address + (offset - region.file_offset);
            pieces.push(RemoteIoVec { base, len });
            offset += len;
        }
        Ok(pieces)
    }

    fn indexes(&self, presence: Presence) -> Result<Vec<PageIndex>> {
        let mut indexes = Vec::new();
        for region in self.regions.iter() {
            let addresses = region.address..region.address + region.len;
            for run in pagemap::find(self.pid, addresses, presence)? {
                let page = |address| (address - region.address + region.file_offset) / PAGE_SIZE;
                let (first, end) = (page(run.start).try_into()?, page(run.end).try_into()?);
                indexes.extend((first..end).map(PageIndex));
            }
        }
        Ok(indexes)
    }
}

/// The time goes to page faults, which processors take side by side.
fn threads_for(pages: usize) -> usize {
    (pages / PAGES_PER_THREAD).clamp(1, MAX_THREADS.min(cpu::count() as usize))
}

/// The caller is one of the `threads`.
fn side_by_side<T>(
    threads: usize,
    jobs: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let jobs = Mutex::new(jobs);
    let take_part = || std::iter::from_fn(|| jobs.lock().next()).try_for_each(&work);
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, take_part).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        take_part()?;
        let mut outcomes = helpers.into_iter().map(|helper| helper.join());
        outcomes.try_for_each(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

fn moved_all(moved: usize, pieces: &[RemoteIoVec]) -> Result<()> {
    let wanted: usize = pieces.iter().map(|piece| piece.len).sum();
    ensure!(
        moved == wanted,
        "moved {moved} of {wanted} bytes of guest memory"
    );
    Ok(())
}

impl Region {
    /// Reads a line of `/proc/PID/maps`, if it maps a memory file.
    fn parse(line: &str) -> Option<Self> {
        let hex = |text: &str| usize::from_str_radix(text, 16).ok();
        let line = line.trim_end_matches(" (deleted)");
        let mut fields = line.strip_suffix(MEMORY_FILE_NAME)?.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let address = hex(start)?;
        Some(Self {
            address,
            len: hex(end)?.checked_sub(address)?,
            file_offset: hex(fields.nth(1)?)?,
        })
    }

    fn file_end(&self) -> usize {
        self.file_offset + self.len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_across_the_memory_hole_is_split_between_its_regions() {
        let maps = "\
            7f0000000000-7f0040000000 rw-p c0000000 00:1f 7    /guest.mem\n\
            7f1000000000-7f10c0000000 rw-p 00000000 00:1f 7    /guest.mem\n\
            7f2000000000-7f2000001000 rw-p 00000000 00:1f 8    /firecracker";
        let memory = GuestMemory {
            pid: Pid::this(),
            regions: maps.lines().filter_map(Region::parse).collect(),
        };
        let pieces = memory.pieces(PageIndex(0xbffff), 3 * PAGE_SIZE).unwrap();
        let expected = [
            (0x7f10_bfff_f000, PAGE_SIZE),
            (0x7f00_0000_0000, 2 * PAGE_SIZE),
        ];
        assert_eq!(
            pieces,
            expected.map(|(base, len)| RemoteIoVec { base, len })
        );
        assert!(memory.pieces(PageIndex(0xfffff), 2 * PAGE_SIZE).is_err());
    }
}
