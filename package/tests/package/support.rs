//! Opening a package while checking what must hold for every one.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use fcfaas_package::{Error, ImageConfig, Opened, Package};
use tempfile::TempDir;

pub const HANDLER: &str = "def handler(event, context): pass\n";
pub const ELF: &str = "\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0";

pub fn arm64_elf() -> Vec<u8> {
    [&ELF.as_bytes()[..18], &[0xb7, 0]].concat()
}

/// Each path's content, in the notation of [`crate::build_zip::item`].
pub type Files = BTreeMap<String, String>;

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub opened: Opened,
    pub files: Files,
}

impl Outcome {
    pub fn runs(&self) -> String {
        format!("{} {}", self.opened.runtime, self.opened.handler)
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }
}

static NO_OVERRIDES: ImageConfig = ImageConfig {
    entry_point: None,
    command: None,
    working_directory: None,
};

pub fn package(code: &[u8]) -> Package<'_> {
    Package {
        code,
        layers: &[],
        runtime: None,
        handler: None,
        image_config: &NO_OVERRIDES,
        earlier: None,
    }
}

/// An empty runtime or handler is left to be inferred.
pub fn asking<'a>(code: &'a [u8], runtime: &str, handler: &'a str) -> Package<'a> {
    Package {
        runtime: (!runtime.is_empty()).then(|| runtime.parse().unwrap()),
        handler: (!handler.is_empty()).then_some(handler),
        ..package(code)
    }
}

/// Opens the package twice, the second time with the runtime and handler from the first.
pub fn open(package: Package) -> Result<Outcome, Error> {
    let first = open_once(package)?;
    let second = open_once(Package {
        runtime: Some(first.opened.runtime),
        handler: Some(&first.opened.handler),
        ..package
    });
    assert_eq!(second.unwrap(), first, "it opened differently");
    Ok(first)
}

fn open_once(package: Package) -> Result<Outcome, Error> {
    let dir = TempDir::new().unwrap();
    let into = dir.path().join("code");
    let bound = package.unpacked_bytes();
    let opened = package.open(&into);
    let made = fs::read_dir(&dir).unwrap().count();
    assert_eq!(
        made,
        usize::from(opened.is_ok()),
        "it left something behind"
    );
    let opened = opened.inspect_err(|error| assert!(!error.is_host_fault(), "{error}"))?;
    let mut used = 0;
    for entry in walkdir::WalkDir::new(&into) {
        let found = entry.unwrap().metadata().unwrap();
        let is_public = [0o644, 0o755].contains(&(found.mode() & 0o7777));
        assert!(found.is_symlink() || is_public);
        let share = found.len().next_multiple_of(4096) / found.nlink();
        used += if found.is_file() { share } else { 4096 };
    }
    assert!(used <= bound.unwrap());
    let files = files(&into);
    Ok(Outcome { opened, files })
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, Error>, words: &[&str]) -> Error {
    let Err(error) = outcome else {
        panic!("accepted, rather than refused with {words:?}");
    };
    let message = error.to_string();
    assert!(
        words.iter().all(|it| message.contains(it)),
        "{words:?} not in: {message}"
    );
    error
}

pub fn files(folder: &Path) -> Files {
    let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
    let describe = |entry: walkdir::DirEntry| {
        let (path, found) = (entry.path(), entry.metadata().unwrap());
        let name = path.strip_prefix(folder).unwrap().display();
        if found.is_symlink() {
            (
                name.to_string(),
                format!("->{}", path.read_link().unwrap().display()),
            )
        } else if found.is_dir() {
            (format!("{name}/"), String::new())
        } else {
            let mark = if found.mode() & 1 == 0 { "" } else { "*" };
            let content = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
            (format!("{name}{mark}"), content)
        }
    };
    entries.map(Result::unwrap).map(describe).collect()
}

pub fn folder<N: AsRef<str>, C: AsRef<[u8]>>(files: &[(N, C)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (name, content) in files {
        let path = dir.path().join(name.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match content.as_ref().strip_prefix(b"->") {
            Some(target) => symlink(str::from_utf8(target).unwrap(), path).unwrap(),
            None => fs::write(path, content).unwrap(),
        }
    }
    dir
}

/// `text` as plain UTF-8, and then with a byte order mark as UTF-8, UTF-16LE and UTF-16BE.
pub fn encodings(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{text}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    vec![
        text.into(),
        marked.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ]
}
