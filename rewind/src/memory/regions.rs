//! The mappings of a process, as `/proc/PID/smaps` describes them.

use std::fs::{self, File};

use crate::error::{Result, Step};
use crate::ranges::{Ranges, Span, pieces};
use crate::{PAGE, Pid, procfs};

/// The end of the address space that a process gets without asking for more.
pub(super) const ADDRESS_LIMIT: usize = (1 << 47) - PAGE;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Region {
    pub span: Span,
    pub protection: i32,
    /// The device and inode of the file behind it.
    pub file: Option<(u64, u64)>,
    pub offset: usize,
    pub name: String,
    /// The kernel's two-letter flags.
    flags: String,
    /// Whether the region has any page of its own, as opposed to zeros or its file's pages.
    has_private_pages: bool,
}

impl Region {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|own| own == flag)
    }

    pub fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    /// Whether writes reach other mappings. They never do for a file that was opened read-only.
    pub fn is_shared(&self) -> bool {
        self.has("sh")
    }

    /// Whether the kernel provides it, as it does the vDSO.
    pub fn is_special(&self) -> bool {
        self.name.starts_with("[v") || self.has("pf") || self.has("io")
    }

    /// Whether the region reads as zeros after a fork, as random generators ask for their state.
    pub fn is_wiped(&self) -> bool {
        self.has("wf")
    }

    pub fn is_anonymous(&self) -> bool {
        self.file.is_none() && !self.is_special()
    }

    /// A path to the file that the process maps here, even if that file has no name.
    pub fn file_path(&self, pid: Pid) -> String {
        let Span { start, end } = self.span;
        format!("/proc/{pid}/map_files/{start:x}-{end:x}")
    }

    pub fn describe(&self) -> &str {
        match self.name.as_str() {
            "" => "anonymous memory",
            name => name,
        }
    }
}

pub(crate) fn read(pid: Pid) -> Result<Vec<Region>> {
    procfs::or_parse_error(parse(&procfs::read(pid, "smaps")?))
}

/// The mappings without their flags and counts, which take a walk of every page.
pub(super) fn read_headings(pid: Pid) -> Result<Vec<Region>> {
    procfs::or_parse_error(parse(&procfs::read(pid, "maps")?))
}

/// Where each mapping starts. This is far cheaper than [`read`].
pub(super) fn starts(pid: Pid) -> Result<Vec<usize>> {
    let start = |line: &str| usize::from_str_radix(line.split_once('-')?.0, 16).ok();
    procfs::or_parse_error(procfs::read(pid, "maps")?.lines().map(start).collect())
}

fn parse(smaps: &str) -> Option<Vec<Region>> {
    let mut regions: Vec<Region> = Vec::new();
    for line in smaps.lines() {
        let (first, rest) = line.split_once(' ')?;
        match first {
            "VmFlags:" => rest.clone_into(&mut regions.last_mut()?.flags),
            "Anonymous:" | "Swap:" => {
                regions.last_mut()?.has_private_pages |= rest.trim() != "0 kB"
            }
            _ if first.ends_with(':') => {}
            _ => regions.push(parse_heading(line)?),
        }
    }
    regions.retain(|region| region.name != "[vsyscall]");
    Some(regions)
}

fn parse_heading(line: &str) -> Option<Region> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let permissions = fields.next()?;
    let offset = usize::from_str_radix(fields.next()?, 16).ok()?;
    let (major, minor) = fields.next()?.split_once(':')?;
    let inode: u64 = fields.next()?.parse().ok()?;
    let [major, minor] = [major, minor].map(|digits| u32::from_str_radix(digits, 16).ok());
    let device = libc::makedev(major?, minor?);
    let bit = |letter, bit| if permissions.contains(letter) { bit } else { 0 };
    Some(Region {
        span: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        protection: bit('r', libc::PROT_READ)
            | bit('w', libc::PROT_WRITE)
            | bit('x', libc::PROT_EXEC),
        file: (device != 0).then_some((device, inode)),
        offset,
        name: fields.next().unwrap_or_default().trim_start().to_owned(),
        flags: String::new(),
        has_private_pages: false,
    })
}

/// The addresses of the regions that `wanted` picks.
pub(super) fn select(regions: &[Region], wanted: impl Fn(&Region) -> bool) -> Ranges {
    let picked = regions.iter().filter(|region| wanted(region));
    picked.map(|region| region.span.clone()).collect()
}

/// The shared mappings that end before their nameless file does. Nothing restores the rest.
pub(crate) fn partial_mappings(pid: Pid, regions: &[Region]) -> Result<Ranges> {
    let mut partial_mappings = Ranges::default();
    for region in regions {
        if region.is_shared() && region.name.ends_with(" (deleted)") {
            let file = fs::metadata(region.file_path(pid)).step("examine a mapped file")?;
            if file.len() > (region.offset + region.span.len()) as u64 {
                partial_mappings.insert(region.span.clone());
            }
        }
    }
    Ok(partial_mappings)
}

/// The pages whose contents are the process's own, rather than zeros or a file's.
pub(super) fn private_pages(pagemap: &File, regions: &[Region]) -> Result<Ranges> {
    private_pages_in(pagemap, &select(regions, |region| region.has_private_pages))
}

pub(super) fn private_pages_in(pagemap: &File, ranges: &Ranges) -> Result<Ranges> {
    present_pages(pagemap, ranges.iter(), |entry| {
        entry & entry::FILE_OR_SHARED == 0
    })
}

/// The bits of an entry in the page map.
pub(super) mod entry {
    pub const SOFT_DIRTY: u64 = 1 << 55;
    pub const WRITE_PROTECTED: u64 = 1 << 57;
    pub const FILE_OR_SHARED: u64 = 1 << 61;
    pub const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
}

/// The pages in `spans` that hold data, and whose entry in the page map is `wanted`.
pub(super) fn present_pages(
    pagemap: &File,
    spans: impl Iterator<Item = Span>,
    wanted: impl Fn(u64) -> bool,
) -> Result<Ranges> {
    let mut pages = Ranges::default();
    let mut buffer = [[0u8; 8]; 2048];
    for piece in spans.flat_map(|span| pieces(span, 2048 * PAGE)) {
        let entries = &mut buffer[..piece.len() / PAGE];
        let (offset, bytes) = (piece.start / PAGE * 8, entries.as_flattened_mut());
        procfs::read_at(pagemap, offset, bytes, "read the page map")?;
        for (page, entry) in piece.step_by(PAGE).zip(entries) {
            let entry = u64::from_ne_bytes(*entry);
            if entry & entry::PRESENT_OR_SWAPPED != 0 && wanted(entry) {
                pages.insert(page..page + PAGE);
            }
        }
    }
    Ok(pages)
}
