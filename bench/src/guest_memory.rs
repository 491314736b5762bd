//! Guest memory as `/proc` shows it, in a daemon's files and in its VMMs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use fcfaas_dedup::{PAGE_SIZE, PageIndex, Pages};
use rustix::fs::{SeekFrom, seek};

/// The suffix of every memory file's name.
pub(crate) const MEMORY_FILE: &str = "guest.mem";
const PAGE: u64 = PAGE_SIZE as u64;

/// A process's mapping of a memory file.
#[derive(Debug)]
pub(crate) struct Mapping {
    pid: u32,
    start: u64,
    end: u64,
    file_offset: u64,
    pub inode: u64,
}

impl Mapping {
    /// Lists the process's mappings of memory files. The list is empty if the process has ended.
    pub fn all_in(pid: u32) -> Vec<Self> {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
        let lines = maps.lines().filter(|line| line.contains(MEMORY_FILE));
        lines.filter_map(|line| Self::parse(pid, line)).collect()
    }

    fn parse(pid: u32, line: &str) -> Option<Self> {
        let number = |text, radix| u64::from_str_radix(text, radix).ok();
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let mut fields = line.split_whitespace().skip(2);
        Some(Self {
            pid,
            start: number(start, 16)?,
            end: number(end, 16)?,
            file_offset: number(fields.next()?, 16)?,
            inode: number(fields.nth(1)?, 10)?,
        })
    }

    /// The pages in which the whole file differs from `base`.
    pub fn file_diff(&self, base: &Pages) -> Result<Pages> {
        let (pid, start, end) = (self.pid, self.start, self.end);
        let path = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
        let file = File::open(&path).with_context(|| format!("cannot open {path}; run as root"))?;
        file_diff(&file, base)
    }

    /// The pages of which the process has a copy of its own.
    pub fn private_pages(&self) -> Result<Pages> {
        const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
        const FILE_BACKED: u64 = 1 << 61;
        let open = |name| File::open(format!("/proc/{}/{name}", self.pid));
        let mut entries = vec![[0; 8]; page_at(self.end - self.start)? as usize];
        open("pagemap")?.read_exact_at(entries.as_flattened_mut(), self.start / PAGE * 8)?;
        let numbered =
            (page_at(self.file_offset)?..).zip(entries.into_iter().map(u64::from_ne_bytes));
        let private =
            numbered.filter(|(_, it)| it & PRESENT_OR_SWAPPED != 0 && it & FILE_BACKED == 0);
        let mut pages = Pages::with_indexes(private.map(|(index, _)| PageIndex(index)).collect());
        let memory = open("mem")?;
        for (first, run) in pages.runs_mut() {
            memory.read_exact_at(run, self.start + first.offset() - self.file_offset)?;
        }
        Ok(pages)
    }
}

/// The pages in which a memory file differs from `base`.
pub(crate) fn file_diff(file: &File, base: &Pages) -> Result<Pages> {
    let mut indexes: Vec<_> = base.iter().map(|(index, _)| index).collect();
    let mut end = 0;
    while let Ok(start) = seek(file, SeekFrom::Data(end)) {
        end = seek(file, SeekFrom::Hole(start))?;
        indexes.extend((page_at(start)?..page_at(end)?).map(PageIndex));
    }
    let mut pages = Pages::with_indexes(indexes);
    for (first, run) in pages.runs_mut() {
        file.read_exact_at(run, first.offset())?;
    }
    pages.retain(|index, page| page != base.get(index).unwrap_or(&[0; PAGE_SIZE]));
    Ok(pages)
}

fn page_at(offset: u64) -> Result<u32> {
    Ok(u32::try_from(offset / PAGE)?)
}
