//! Picks kernel modules and orders them, as `depmod` and `modprobe` would.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use elf::ElfBytes;
use elf::endian::LittleEndian;

use crate::error::{Error, IoContext};
use crate::program;

pub(crate) struct Module {
    pub(crate) name: String,
    pub(crate) elf: Vec<u8>,
}

/// The `wanted` modules of a `/lib/modules/RELEASE` folder, each after those
/// that it depends on. Modules that are built into the kernel are left out.
pub(crate) fn in_load_order(library: &Path, wanted: &[&str]) -> Result<Vec<Module>, Error> {
    let mut resolver = Resolver {
        loadable: read_list(library, "modules.order")?,
        seen: read_list(library, "modules.builtin")?.into_keys().collect(),
        ordered: Vec::new(),
    };
    wanted.iter().try_for_each(|name| resolver.add(name))?;
    Ok(resolver.ordered)
}

struct Resolver {
    loadable: HashMap<String, PathBuf>,
    seen: HashSet<String>,
    ordered: Vec<Module>,
}

impl Resolver {
    fn add(&mut self, name: &str) -> Result<(), Error> {
        let name = canonical(name);
        if !self.seen.insert(name.clone()) {
            return Ok(());
        }
        let unusable = |problem| Error::KernelPackage {
            problem: format!("{problem} the module {name}"),
        };
        let path = self.loadable.get(&name).ok_or_else(|| unusable("lacks"))?;
        let elf = program::unxz(&path.with_extension("ko.xz"))?;
        let needed = dependencies(&elf).ok_or_else(|| unusable("has no dependency list for"))?;
        for dependency in needed.split_terminator(',') {
            self.add(dependency)?;
        }
        self.ordered.push(Module { name, elf });
        Ok(())
    }
}

/// The kernel does not tell `-` from `_` in a module's name.
fn canonical(name: &str) -> String {
    name.replace('-', "_")
}

/// Reads a list of module paths, by module name.
fn read_list(library: &Path, list: &str) -> Result<HashMap<String, PathBuf>, Error> {
    let path = library.join(list);
    let text = fs::read_to_string(&path).context("read", &path)?;
    let by_name = |line| {
        let name = Path::new(line).file_stem()?.to_str()?;
        Some((canonical(name), library.join(line)))
    };
    Ok(text.lines().filter_map(by_name).collect())
}

/// The comma-separated names of the modules whose symbols a module uses.
fn dependencies(module: &[u8]) -> Option<&str> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(module).ok()?;
    let section = elf.section_header_by_name(".modinfo").ok()??;
    let (fields, _) = elf.section_data(&section).ok()?;
    let mut fields = fields.split(|&byte| byte == 0);
    str::from_utf8(fields.find_map(|field| field.strip_prefix(b"depends="))?).ok()
}
