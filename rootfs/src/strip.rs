//! Cuts symbols and debugging data from programs, with no need for binutils.
//!
//! Such data can be most of a file, and preloading a file reads all of it into the guest.

use std::fs;
use std::ops::Range;
use std::path::Path;

use elf::ElfBytes;
use elf::abi::{ET_DYN, ET_EXEC};
use elf::endian::LittleEndian;
use elf::file::Class;

use crate::error::{Error, IoContext};
use crate::files;

/// The byte ranges in a 64-bit ELF header that describe the section table.
const SECTION_FIELDS: [Range<usize>; 2] = [0x28..0x30, 0x3c..0x40];

/// Strips a program or library in place, and leaves any other file as it is.
pub(crate) fn file(path: &Path) -> Result<(), Error> {
    let bytes = fs::read(path).context("read", path)?;
    loaded_part(&bytes).map_or(Ok(()), |stripped| files::write(path, &stripped, true))
}

/// As much of a program or library as the loader reads; `None` for any other file.
fn loaded_part(bytes: &[u8]) -> Option<Vec<u8>> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(bytes).ok()?;
    let header = file.ehdr;
    if header.class != Class::ELF64 || ![ET_DYN, ET_EXEC].contains(&header.e_type) {
        return None;
    }
    let table_bytes = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
    let segments = file.segments()?.iter().map(|it| (it.p_offset, it.p_filesz));
    let parts = segments.chain([(header.e_phoff, table_bytes)]);
    let end = parts
        .map(|(start, size)| start.saturating_add(size))
        .max()?;
    let mut kept = bytes.get(..end.try_into().ok()?)?.to_vec();
    for field in SECTION_FIELDS {
        kept.get_mut(field)?.fill(0);
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_keeps_its_segments_and_other_files_are_left() {
        let whole = fs::read("/proc/self/exe").unwrap();
        let stripped = loaded_part(&whole).unwrap();
        assert!(stripped.len() < whole.len());
        let file = ElfBytes::<LittleEndian>::minimal_parse(&stripped).unwrap();
        let is_whole = |segment| file.segment_data(&segment).is_ok();
        assert!(file.segments().unwrap().iter().all(is_whole));
        assert_eq!(loaded_part(b"INPUT(-lgcc)"), None);
        assert_eq!(loaded_part(&whole[..100]), None);
    }
}
