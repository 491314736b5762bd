//! A function that comes as a zip, with its layers.

mod bootstrap;
pub mod infer;
mod java;
mod layer;
mod lint;
pub mod wrapper;

use std::path::Path;

use fcfaas_protocol::{Runtime, RuntimeName, code_folder};
pub use layer::{check_layer, refuse_extensions};

use crate::tree::{Content, Folder, OPT, ROOT, TASK, Tree};
use crate::unzip::{Data, Unzipped};
use crate::{Error, ImageConfig, Opened, Package, WARMUP_FILE, disk, names, warmup, wheels};

struct Listing<'a> {
    tree: Tree<Data<'a>>,
    code: Folder,
    opt: Folder,
    warnings: Vec<String>,
}

fn list<'a>(package: &Package<'a>) -> Result<Listing<'a>, Error> {
    let mut zips = Unzipped::new();
    let mut warnings = Vec::new();
    let code = zips.add(package.code)?;
    let opt = zips.tree.make_folders(ROOT, OPT)?;
    for zip in package.layers {
        let top = zips.add(zip)?;
        let top = layer::without_wrapper(&zips.tree, top, &mut warnings);
        zips.tree.overlay(opt, top);
    }
    warnings.extend(
        (zips.duplicate).map(|path| format!("the zip holds {path:?} twice; the later one is used")),
    );
    Ok(Listing {
        tree: zips.tree,
        code,
        opt,
        warnings,
    })
}

pub fn unpacked_bytes(package: &Package) -> Result<u64, Error> {
    let listing = list(package)?;
    let tops = [listing.code, listing.opt].into_iter();
    let nodes = tops.flat_map(|top| listing.tree.walk(top));
    let sizes = nodes.map(|(_, node)| disk::footprint(node.as_file().map_or(1, |it| it.size)));
    Ok(sizes.sum::<u64>() + 3 * disk::BLOCK_BYTES)
}

pub fn open(package: &Package, into: &Path) -> Result<Opened, Error> {
    let Listing {
        mut tree,
        code,
        opt,
        mut warnings,
    } = list(package)?;
    refuse_extensions(&tree)?;
    let handler = package.handler.map(names::handler);
    let asked = package.runtime.map(RuntimeName::runtime);
    let found = wrapper::resolve(&mut tree, code, asked, handler.as_deref(), package.earlier)?;
    let kept = package.earlier.and_then(|it| it.version_of(found.runtime));
    let runtime = match found.runtime {
        // The new code's wheels may need another Python version than the earlier code had.
        Runtime::Python3 => wheels::choose_python(&tree, package.runtime.or(kept))
            .or_else(|_| wheels::choose_python(&tree, package.runtime))?,
        other => package.runtime.or(kept).unwrap_or(other.into()),
    };
    if found.runtime == Runtime::Provided {
        bootstrap::prepare(&mut tree)?;
    }
    let warmup = tree.file(Path::new(TASK).join(WARMUP_FILE));
    let warmup = warmup.map(|(path, file)| {
        let read = || file.content.head(u64::MAX).map_err(Error::damaged(&path));
        warmup::event(file.size, read)
    });
    let warmup = warmup.transpose()?;
    warnings.extend(lint::warnings(&tree, found.top, found.runtime));
    if *package.image_config != ImageConfig::default() {
        warnings.push("the image settings are ignored, since the code is a zip".to_owned());
    }
    disk::write_tree(&tree, found.top, &into.join(code_folder::TASK))?;
    disk::write_tree(&tree, opt, &into.join(code_folder::LAYERS))?;
    Ok(Opened {
        runtime,
        handler: found.handler,
        container: None,
        warmup,
        warnings,
    })
}
