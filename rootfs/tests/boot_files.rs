//! The kernel, the initramfs and the launchers.

#![allow(clippy::unwrap_used)]

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use elf::ElfBytes;
use elf::endian::LittleEndian;
use elf::note::Note;
use fcfaas_rootfs::{Assets, Error, Kernel, default_cache_dir};
use support::quiet;
use tempfile::tempdir;
use walkdir::WalkDir;

fn kernel() -> Kernel {
    Assets::new(default_cache_dir().unwrap())
        .kernel(&quiet)
        .unwrap()
}

/// An archive's modes and contents by path, having checked that each folder
/// comes before its contents, as the kernel needs.
fn unpack(archive: &Path) -> BTreeMap<String, (u32, Vec<u8>)> {
    let bytes = fs::read(archive).unwrap();
    let (mut rest, mut files) = (bytes.as_slice(), BTreeMap::new());
    loop {
        let mut reader = cpio::NewcReader::new(rest).unwrap();
        let entry = reader.entry().clone();
        if entry.is_trailer() {
            return files;
        }
        if let Some((folder, _)) = entry.name().rsplit_once('/') {
            assert!(files.contains_key(folder), "{}", entry.name());
        }
        let mut content = Vec::new();
        reader.read_to_end(&mut content).unwrap();
        files.insert(entry.name().to_owned(), (entry.mode(), content));
        rest = reader.finish().unwrap();
    }
}

#[test]
fn the_kernel_has_a_pvh_entry_point() {
    const XEN_ELFNOTE_PHYS32_ENTRY: u64 = 18;
    let bytes = fs::read(kernel().vmlinux).unwrap();
    let elf = ElfBytes::<LittleEndian>::minimal_parse(&bytes).unwrap();
    let segments = elf.segments().unwrap().into_iter();
    let mut notes = segments
        .filter_map(|segment| elf.segment_data_as_notes(&segment).ok())
        .flatten();
    assert!(notes.any(|note| matches!(note, Note::Unknown(note)
        if note.name.starts_with(b"Xen") && note.n_type == XEN_ELFNOTE_PHYS32_ENTRY)));
}

#[test]
fn a_cache_hit_builds_nothing() {
    let built = kernel();
    let assets = Assets::new(default_cache_dir().unwrap());
    let again = assets.kernel(&|step: &str| panic!("{step}")).unwrap();
    assert_eq!(again, built);
    assert_eq!(assets.cached_kernel(), Some(built));
}

#[test]
fn the_initramfs_has_all_that_the_agent_needs() {
    let cache = tempdir().unwrap();
    let assets = Assets::new(cache.path().to_owned());
    let agent = Path::new("/bin/bash");
    let files = unpack(&assets.initramfs(&kernel(), agent, &quiet).unwrap().path);

    assert!(files["init"] == (0o100_755, fs::read(agent).unwrap()));
    assert_eq!(files["dev/console"].0, 0o020_600);
    assert_eq!(files["lib64/ld-linux-x86-64.so.2"].0, 0o100_755);
    for library in ["libc.so.6", "libtinfo.so.6"] {
        let (_, content) = &files[&format!("lib/x86_64-linux-gnu/{library}")];
        assert!(content.starts_with(b"\x7fELF"));
    }

    let position = |module: &str| {
        let suffix = format!("-{module}.ko");
        let found = files.keys().position(|path| path.ends_with(&suffix));
        found.unwrap_or_else(|| panic!("{module} is missing"))
    };
    assert!(position("virtio_mmio") < position("virtio_blk"));
    assert!(position("net_failover") < position("virtio_net"));
    assert!(position("vsock") < position("vmw_vsock_virtio_transport_common"));
    assert!(position("vmw_vsock_virtio_transport_common") < position("vmw_vsock_virtio_transport"));
    assert!(position("libcrc32c") < position("erofs"));
}

#[test]
fn the_launchers_are_those_of_the_checkout() {
    let cache = tempdir().unwrap();
    let assets = Assets::new(cache.path().to_owned());
    let written = assets.launchers().unwrap().dir;
    let initramfs = assets.initramfs(&kernel(), "/bin/true".as_ref(), &quiet);
    let archived = unpack(&initramfs.unwrap().path);

    let launcher = "python3/bootstrap.py";
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("launchers");
    let source = fs::read(source.join(launcher)).unwrap();
    assert!(fs::read(written.join(launcher)).unwrap() == source);
    assert!(archived[&format!("launchers/{launcher}")].1 == source);
    let mut entries = WalkDir::new(written).into_iter();
    assert!(entries.all(|entry| entry.unwrap().file_name() != "__pycache__"));
}

#[test]
fn the_initramfs_id_follows_the_agent_and_nothing_else() {
    let id = |agent: &str| {
        let cache = tempdir().unwrap();
        let assets = Assets::new(cache.path().to_owned());
        assets
            .initramfs(&kernel(), agent.as_ref(), &quiet)
            .unwrap()
            .id
    };
    assert_eq!(id("/bin/true"), id("/bin/true"));
    assert_ne!(id("/bin/true"), id("/bin/false"));
}

#[test]
fn an_agent_that_is_not_a_program_is_refused() {
    let cache = tempdir().unwrap();
    let assets = Assets::new(cache.path().to_owned());
    let agent = cache.path().join("agent");
    let missing = assets.initramfs(&kernel(), &agent, &quiet).unwrap_err();
    assert!(
        missing
            .to_string()
            .starts_with("cannot read the guest agent")
    );

    fs::write(&agent, &fs::read("/bin/true").unwrap()[..100]).unwrap();
    let truncated = assets.initramfs(&kernel(), &agent, &quiet).unwrap_err();
    assert!(matches!(truncated, Error::Agent { .. }), "{truncated:?}");
}

#[test]
fn a_cache_that_cannot_be_written_says_what_to_set() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Assets::new(file.path().join("cache"))
        .launchers()
        .unwrap_err();
    assert!(
        error.to_string().contains("set FCFAAS_CACHE_DIR"),
        "{error}"
    );
}
