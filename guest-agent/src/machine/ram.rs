//! The guest's physical memory, through `/proc/kcore`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use elf::ElfBytes;
use elf::abi::PT_LOAD;
use elf::endian::LittleEndian;

const PAGE_BYTES: u64 = 4096;
/// Both VMMs leave these addresses to devices. The memory file has no such gap.
const DEVICE_GAP: Range<u64> = 3 << 30..4 << 30;

#[derive(Debug)]
pub struct Ram {
    file: File,
    /// Physical addresses, and where they begin in `file`.
    segments: Vec<(Range<u64>, u64)>,
}

impl Ram {
    /// Fails if the kernel lacks `CONFIG_PROC_KCORE`.
    pub fn open() -> io::Result<Self> {
        let (file, mut head) = (File::open("/proc/kcore")?, [0; 4096]);
        file.read_exact_at(&mut head, 0)?;
        let elf = ElfBytes::<LittleEndian>::minimal_parse(&head).map_err(io::Error::other)?;
        let loads = (elf.segments().into_iter().flatten()).filter(|it| it.p_type == PT_LOAD);
        // A segment that is not RAM has an address of -1.
        let segments = loads
            .filter_map(|it| {
                Some((
                    it.p_paddr..it.p_paddr.checked_add(it.p_filesz)?,
                    it.p_offset,
                ))
            })
            .collect();
        Ok(Self { file, segments })
    }

    /// Reads a byte of the page that has this number in the memory file, if the kernel shows it.
    pub fn touch(&self, page: u32) {
        let address = address_of(page);
        if let Some((addresses, offset)) = self.segments.iter().find(|it| it.0.contains(&address)) {
            let _hidden = self
                .file
                .read_at(&mut [0], offset + address - addresses.start);
        }
    }
}

fn address_of(page: u32) -> u64 {
    match u64::from(page) * PAGE_BYTES {
        low if low < DEVICE_GAP.start => low,
        high => high + (DEVICE_GAP.end - DEVICE_GAP.start),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_past_three_gibibytes_lie_above_the_devices() {
        assert_eq!([0xbffff, 0xc0000].map(address_of), [0xbfff_f000, 1 << 32]);
    }
}
