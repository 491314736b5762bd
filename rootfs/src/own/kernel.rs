//! Imports an operator's own kernel, and checks its configuration.

use std::fs;
use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;

use super::needs::{ADVISED, REQUIRED, lacking};
use super::{Choice, Import, unfit};
use crate::bzimage::{payload, without_size};
use crate::cache::{BuildDirs, Cache};
use crate::error::{Error, IoContext};
use crate::kernel::{MODULES_DIR, VMLINUX};
use crate::{Progress, files, program};

const ELF: &[u8] = b"\x7fELF";
/// With `CONFIG_IKCONFIG`, the gzipped configuration follows this.
const CONFIG_MARK: &[u8] = b"IKCFG_ST";

/// Copies the kernel into the cache and adds it to `choice`. Returns warnings.
pub(crate) fn take(
    choice: &mut Choice,
    cache: &Cache,
    path: &Path,
    progress: &dyn Progress,
) -> Result<Vec<String>, Error> {
    let mut warning = None;
    let build = |BuildDirs { out, scratch }: &BuildDirs| {
        let elf = unpack(path, scratch)?;
        warning = match configuration(&elf) {
            Some(config) => match lacking(&config, REQUIRED) {
                Some(problem) => return Err(unfit(path, problem)),
                None => lacking(&config, ADVISED),
            },
            None => Some("lacks CONFIG_IKCONFIG=y, so only a boot can check it; all that it needs must be built in".to_owned()),
        };
        files::write(&out.join(VMLINUX), &elf, false)?;
        files::create_dirs(&out.join(MODULES_DIR)).context("create", out)?;
        Ok(vec![VMLINUX.to_owned()])
    };
    choice.kernel = Some(Import::make(cache, "kernel", path, progress, build)?);
    let warning = warning.map(|it| format!("{} {it}", path.display()));
    Ok(Vec::from_iter(warning))
}

fn unpack(path: &Path, scratch: &Path) -> Result<Vec<u8>, Error> {
    let bytes = fs::read(path).context("read", path)?;
    if bytes.starts_with(ELF) {
        return Ok(bytes);
    }
    let payload = payload(&bytes).unwrap_or_default();
    let stream = without_size(payload);
    let elf = match stream {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => zstd::decode_all(stream).ok(),
        // With gzip, the trailing size is part of the stream itself, so it must be kept.
        [0x1f, 0x8b, ..] => gunzip(payload),
        [0xfd, b'7', b'z', ..] => {
            let file = scratch.join("kernel.xz");
            files::write(&file, stream, false)?;
            Some(program::unxz(&file)?)
        }
        _ => None,
    };
    let problem = "is neither a vmlinux nor a bzImage that uses gzip, xz or zstd";
    let elf = elf.filter(|it| it.starts_with(ELF));
    elf.ok_or_else(|| unfit(path, problem))
}

fn gunzip(stream: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(stream).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn configuration(elf: &[u8]) -> Option<String> {
    let windows = elf.windows(CONFIG_MARK.len()).enumerate();
    let mut marks = windows.filter(|(_, it)| *it == CONFIG_MARK);
    String::from_utf8(marks.find_map(|(at, _)| gunzip(&elf[at + CONFIG_MARK.len()..]))?).ok()
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    const CONFIG: &str = include_str!("../../buildroot/board/fcfaas/linux.config");

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        GzEncoder::new(bytes, Compression::fast())
            .read_to_end(&mut packed)
            .unwrap();
        packed
    }

    fn elf(config: &str) -> Vec<u8> {
        [ELF, CONFIG_MARK, &gzip(config.as_bytes()), b"IKCFG_ED"].concat()
    }

    fn bzimage(stream: &[u8]) -> Vec<u8> {
        let mut header = vec![0; 1024];
        header[0x1f1] = 1;
        header[0x24c..0x250].copy_from_slice(&u32::try_from(stream.len()).unwrap().to_le_bytes());
        [&header, stream].concat()
    }

    fn take_bytes(bytes: &[u8]) -> Result<(Vec<u8>, Vec<String>), String> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("kernel");
        let cache = Cache::new(dir.path().join("cache"));
        fs::write(&path, bytes).unwrap();
        let mut choice = Choice::default();
        let warnings =
            take(&mut choice, &cache, &path, &|_: &str| {}).map_err(|it| it.to_string())?;
        let entry = choice.kernel.unwrap().entry(&cache).unwrap();
        Ok((fs::read(entry.dir.join(VMLINUX)).unwrap(), warnings))
    }

    #[test]
    fn each_form_gives_the_same_kernel() {
        let elf = elf(CONFIG);
        let zstd = [zstd::encode_all(&elf[..], 1).unwrap(), vec![0; 4]].concat();
        for form in [elf.clone(), bzimage(&gzip(&elf)), bzimage(&zstd)] {
            assert_eq!(take_bytes(&form), Ok((elf.clone(), Vec::new())));
        }
    }

    #[test]
    fn what_it_lacks_is_a_refusal_or_a_warning() {
        let without = |option| take_bytes(&elf(&CONFIG.replace(option, "")));
        assert!(
            without("CONFIG_MEMCG=y")
                .unwrap_err()
                .contains("lacks CONFIG_MEMCG=y")
        );
        assert!(without("CONFIG_MEM_SOFT_DIRTY=y").unwrap().1[0].contains("SOFT_DIRTY"));
        assert!(take_bytes(ELF).unwrap().1[0].contains("IKCONFIG"));
        for junk in [vec![], vec![0xff; 4096], bzimage(&gzip(b"text"))] {
            assert!(take_bytes(&junk).unwrap_err().contains("neither a vmlinux"));
        }
    }
}
