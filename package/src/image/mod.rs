//! A function that comes as a container image.

mod archive;
mod aws_client;
mod command;
mod extract;
mod layers;
mod manifest;
mod stream;

use std::path::{Path, PathBuf};

use archive::Archive;
use fcfaas_protocol::network::RESOLV_CONF;
use fcfaas_protocol::{Container, Runtime, code_folder};
use layers::Source;
pub use manifest::OCI_INDEX;

use crate::disk::{BLOCK_BYTES, Local};
use crate::function::refuse_extensions;
use crate::tree::{Content, FIXED_TIME, File, Node, ROOT, Tree};
use crate::unzip::starts_as_zip;
use crate::{Error, Opened, Package, WARMUP_FILE, program, warmup};

/// The guest mounts file systems on these folders.
const MOUNT_POINTS: [&str; 3] = ["dev", "proc", "tmp"];
const HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost\n";

/// Whether `code` is a tar, plain or compressed, and so is taken for an image, not a zip.
pub fn is_image(code: &[u8]) -> bool {
    let is_tar = code.get(257..262) == Some(b"ustar") && !starts_as_zip(code);
    is_tar || code.starts_with(stream::GZIP) || code.starts_with(stream::ZSTD)
}

/// Checks that `code` holds one image for the guest, without reading its layers.
pub fn check(code: &[u8]) -> Result<(), Error> {
    manifest::choose(&Archive::index(code)?).map(drop)
}

/// An image as it will be written.
struct Listing<'a> {
    archive: Archive<'a>,
    tree: Tree<Source>,
    container: Container,
    handler: String,
    program: PathBuf,
}

fn list<'a>(package: &Package<'a>) -> Result<Listing<'a>, Error> {
    if !package.layers.is_empty() {
        let problem = "an image takes no layers, as on Lambda; copy their files into it";
        return Err(Error::UnusableImage(problem.to_owned()));
    }
    let archive = Archive::index(package.code)?;
    let image = manifest::choose(&archive)?;
    let (mut container, handler) = command::container(&image.settings, package)?;
    let mut tree = layers::merge(&archive, &image)?;
    refuse_extensions(&tree)?;
    add_engine_files(&mut tree, container.working_dir.as_ref())?;
    let program = command::program(&tree, &container)?;
    container.aws_client = aws_client::find(&tree, &container);
    // A checkout on Windows loses the executable bit, so set it.
    if let Some(file) = tree.file_mut(&program) {
        file.executable = true;
    }
    Ok(Listing {
        archive,
        tree,
        container,
        handler,
        program,
    })
}

/// Adds the mount points, working folder and network files that a container engine would add.
fn add_engine_files(tree: &mut Tree<Source>, working_dir: &Path) -> Result<(), Error> {
    for name in MOUNT_POINTS {
        let empty = tree.new_folder();
        tree.insert(ROOT, name, Node::Folder(empty))?;
    }
    let real = tree.resolve(working_dir);
    let looped = || Error::link_loop(working_dir);
    tree.make_folders(ROOT, real.ok_or_else(looped)?)?;
    replace_file(tree, "etc/hosts", HOSTS)?;
    replace_file(tree, "etc/resolv.conf", RESOLV_CONF)
}

/// A link at `path` is replaced too, not followed.
fn replace_file(tree: &mut Tree<Source>, path: &str, text: &'static str) -> Result<(), Error> {
    let real = layers::with_real_parent(tree, path.as_ref())?;
    let (folder, name) = tree.make_parent(ROOT, &real)?;
    let file = File {
        content: Source::Fixed(text),
        size: text.len() as u64,
        executable: false,
        modified: FIXED_TIME,
    };
    tree.insert(folder, name, Node::File(file)).map(drop)
}

pub fn unpacked_bytes(package: &Package) -> Result<u64, Error> {
    Ok(extract::footprint(&list(package)?.tree) + BLOCK_BYTES)
}

pub fn open(package: &Package, into: &Path) -> Result<Opened, Error> {
    let listing = list(package)?;
    let root = into.join(code_folder::ROOT);
    extract::write(&listing.archive, &listing.tree, &root)?;
    // The tree's real paths have no links in them, so these reads stay inside `root`.
    let read = |real: &Path, limit| {
        let head = Local(root.join(real)).head(limit);
        head.map_err(Error::writing(real))
    };
    let head = read(&listing.program, program::HEAD_BYTES)?;
    program::check_platform("the image's entry point", &head)?;
    let event = (listing.tree).file(Path::new(&listing.container.working_dir).join(WARMUP_FILE));
    let event = event.map(|(real, file)| warmup::event(file.size, || read(&real, file.size)));
    let custom = (package.runtime).filter(|it| it.runtime() == Runtime::Provided);
    let ignored = package.runtime.filter(|_| custom.is_none());
    let ignored = ignored.map(|it| format!("the runtime {it} is ignored: an image brings its own"));
    Ok(Opened {
        runtime: custom.unwrap_or(Runtime::Provided.into()),
        handler: listing.handler,
        container: Some(listing.container),
        warmup: event.transpose()?,
        warnings: ignored.into_iter().collect(),
    })
}
