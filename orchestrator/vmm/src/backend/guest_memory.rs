//! A guest's RAM, reached through its VMM's address space.

use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;
use std::sync::Arc;

use fcfaas_dedup::{PAGE_SIZE, PageIndex, Pages};
use fcfaas_model::{Context, Result, ensure};
use parking_lot::Mutex;

use super::Gauge;
use super::memory_file::MEMORY_FILE_NAME;
use super::pagemap::{self, Presence};
use super::process_id::ProcessId;
use super::remote::{self, RemoteIoVec};
use crate::background::side_by_side;
use crate::host::cpu;

/// `process_vm_readv` and `process_vm_writev` take at most 1024 ranges, and under 2 GiB, per call.
const PIECES_PER_CALL: usize = 1024;
const MAX_PIECE_BYTES: usize = 1 << 20;

/// One thread writes about this many pages while a VMM loads. More threads would only delay the load.
const PAGES_PER_THREAD: usize = 2048;
const MAX_THREADS: usize = 4;

/// The kernel's default window: one read fault maps all cached pages in an aligned range this big.
const FAULT_AROUND_BYTES: usize = 64 << 10;

/// Where a VMM has mapped a memory file.
#[derive(Debug, Clone)]
pub struct GuestMemory {
    vmm: ProcessId,
    /// More than one region if guest RAM has a gap for devices.
    regions: Arc<[Region]>,
    /// The pages that the load itself wrote, for VMGenID, VMClock and kvmclock. If they were saved,
    /// they would overwrite the next load's values, and clones would share a VMGenID.
    written_by_load: Arc<Pages>,
    /// The runs of pages that the daemon wrote over the file.
    pub(super) layered: Arc<[Range<u32>]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Region {
    address: usize,
    len: usize,
    file_offset: usize,
}

impl GuestMemory {
    pub fn locate(vmm: ProcessId, ram_bytes: u64) -> Result<Self> {
        let maps = vmm.with(|pid| Ok(fs::read_to_string(format!("/proc/{pid}/maps"))?))?;
        let regions: Arc<[Region]> = maps.lines().filter_map(Region::parse).collect();
        let mapped: usize = regions.iter().map(|region| region.len).sum();
        ensure!(
            mapped as u64 == ram_bytes,
            "the VMM maps {mapped} bytes of its memory file, not {ram_bytes}"
        );
        Ok(Self {
            vmm,
            regions,
            written_by_load: Arc::default(),
            layered: Arc::default(),
        })
    }

    pub(super) fn set_written_by_load(&mut self, indexes: Vec<PageIndex>) -> Result<()> {
        self.written_by_load = Arc::new(self.read(indexes)?);
        Ok(())
    }

    pub(super) fn is_written_by_load(&self, index: PageIndex) -> bool {
        self.written_by_load.get(index).is_some()
    }

    #[cfg(test)]
    pub fn at(vmm: ProcessId, start: *mut u8, len: usize) -> Self {
        let region = Region {
            address: start.expose_provenance(),
            len,
            file_offset: 0,
        };
        Self {
            vmm,
            regions: Arc::new([region]),
            written_by_load: Arc::default(),
            layered: Arc::default(),
        }
    }

    pub fn gauge(&self) -> Gauge {
        let memory = self.clone();
        Arc::new(move || Some((memory.indexes(Presence::Private).ok()?.len() * PAGE_SIZE) as u64))
    }

    /// Copies out the pages that have been written since the file was mapped, except by the load.
    pub fn read_private(&self) -> Result<Pages> {
        let mut pages = self.read(self.indexes(Presence::Private)?)?;
        pages.retain(|index, page| self.written_by_load.get(index) != Some(page));
        Ok(pages)
    }

    /// Gives the VMM private copies of pages that it still shares with the file.
    pub(super) fn unshare(&self, runs: &[Range<u32>]) -> Result<()> {
        let unshare = |piece| self.vmm.with(|pid| Ok(remote::unshare(pid, piece)?));
        self.pieces_of(runs)?.iter().try_for_each(unshare)
    }

    /// Puts pages of the file into the VMM's page tables, by reading from them.
    pub(super) fn map_in(&self, runs: &[Range<u32>]) -> Result<()> {
        let pieces = self.pieces_of(runs)?.into_iter();
        let pages = pieces.flat_map(|it| (it.base..it.base + it.len).step_by(PAGE_SIZE));
        let mut remote = Vec::from_iter(pages.map(|base| RemoteIoVec { base, len: 1 }));
        remote.dedup_by_key(|piece| piece.base / FAULT_AROUND_BYTES);
        let mut bytes = vec![0; remote.len()];
        let mut local = Vec::from_iter(bytes.chunks_mut(1).map(IoSliceMut::new));
        self.read_pieces(&mut local, &remote)
    }

    fn pieces_of(&self, runs: &[Range<u32>]) -> Result<Vec<RemoteIoVec>> {
        let mut pieces = Vec::with_capacity(runs.len());
        for run in runs {
            pieces.extend(self.pieces(PageIndex(run.start), run.len() * PAGE_SIZE)?);
        }
        Ok(pieces)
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
        self.read_pieces(&mut local, &remote)?;
        Ok(pages)
    }

    fn read_pieces(&self, local: &mut [IoSliceMut], remote: &[RemoteIoVec]) -> Result<()> {
        let mut calls = (local.chunks_mut(PIECES_PER_CALL)).zip(remote.chunks(PIECES_PER_CALL));
        calls.try_for_each(|(local, remote)| {
            (self.vmm).with(|pid| moved_all(remote::read(pid, local, remote)?, remote))
        })
    }

    pub(super) fn write(&self, pages: &Pages) -> Result<()> {
        let (mut local, mut remote) = (Vec::new(), Vec::new());
        for (first, mut run) in pages.runs() {
            for piece in self.pieces(first, run.len())? {
                local.extend(run.split_off(..piece.len).map(IoSlice::new));
                remote.push(piece);
            }
        }
        // Page faults take most of the time, so many pages are spread over several threads.
        let most = MAX_THREADS.min(cpu::count() as usize);
        let threads = (pages.len() / PAGES_PER_THREAD).clamp(1, most);
        let per_call = remote.len().div_ceil(8 * threads).clamp(1, PIECES_PER_CALL);
        let calls = Mutex::new(local.chunks(per_call).zip(remote.chunks(per_call)));
        side_by_side(threads, &|| {
            std::iter::from_fn(|| calls.lock().next()).try_for_each(|(local, remote)| {
                (self.vmm).with(|pid| moved_all(remote::write(pid, local, remote)?, remote))
            })
        })
    }

    /// The address ranges in the VMM that map `len` bytes of the file, starting at page `first`.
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

    pub(super) fn indexes(&self, presence: Presence) -> Result<Vec<PageIndex>> {
        let mut indexes = Vec::new();
        for region in self.regions.iter() {
            let addresses = region.address..region.address + region.len;
            let find = |pid| Ok(pagemap::find(pid, addresses, presence)?);
            for run in self.vmm.with(find)? {
                let page = |address| (address - region.address + region.file_offset) / PAGE_SIZE;
                let (first, end) = (page(run.start).try_into()?, page(run.end).try_into()?);
                indexes.extend((first..end).map(PageIndex));
            }
        }
        Ok(indexes)
    }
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
    /// Parses a line of `/proc/PID/maps`. `None` unless the line is for a memory file.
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
            vmm: ProcessId::new(rustix::process::getpid()),
            regions: maps.lines().filter_map(Region::parse).collect(),
            written_by_load: Arc::default(),
            layered: Arc::default(),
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
