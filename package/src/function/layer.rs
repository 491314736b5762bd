//! Checks layers, and finds their top folder.

use std::path::Path;

use super::OPT;
use super::wrapper::sole_folder;
use crate::Error;
use crate::tree::{Content, Folder, Node, ROOT, Tree};
use crate::unzip::Unzipped;

/// The folders of `/opt` that runtimes search.
const SEARCHED: [&str; 6] = ["python", "nodejs", "java", "bin", "lib", "extensions"];

/// Checks, without writing, that `zip` is whole, within the limits, stays inside its
/// folder, and holds no extension.
pub fn check_layer(zip: &[u8]) -> Result<(), Error> {
    let mut zips = Unzipped::new();
    let top = zips.add(zip)?;
    let mut tree = zips.tree;
    let top = without_wrapper(&tree, top, &mut Vec::new());
    tree.insert(ROOT, OPT, Node::Folder(top))?;
    refuse_extensions(&tree)?;
    for (path, file) in tree.files(top) {
        let mut content = file.content.open().map_err(Error::damaged(&path))?;
        std::io::copy(&mut content, &mut std::io::sink()).map_err(Error::damaged(&path))?;
    }
    Ok(())
}

/// Returns the layer's top folder. A single enclosing folder is often intended, as in
/// `/opt/tool/bin`. So it is removed only if its contents or its name show that it wraps a layer.
pub(super) fn without_wrapper<C>(
    tree: &Tree<C>,
    top: Folder,
    warnings: &mut Vec<String>,
) -> Folder {
    let Some((name, inner)) = sole_folder(tree, top) else {
        return top;
    };
    let holds = |name: &&str| tree.folder(inner, name).is_some();
    let is_named_so = name == OPT || name.to_ascii_lowercase().contains("layer");
    let wraps = ["python", "nodejs"].iter().any(holds)
        || matches!(tree.get(inner, "bootstrap"), Some(Node::File(_)))
        || (is_named_so && SEARCHED.iter().any(holds));
    if !wraps || SEARCHED.contains(&name) {
        return top;
    }
    warnings.push(format!(
        "a layer is wrapped in the folder {name:?}, whose contents are put in /opt"
    ));
    inner
}

/// Lambda would start each file in `/opt/extensions`, so ignoring one would mislead.
pub fn refuse_extensions<C>(tree: &Tree<C>) -> Result<(), Error> {
    let path = Path::new("/opt/extensions");
    let folder = tree.resolve(path).and_then(|real| tree.folder(ROOT, real));
    let mut entries = folder.into_iter().flat_map(|it| tree.children(it));
    let extension = entries.find(|(name, node)| {
        !matches!(node, Node::Folder(_)) && !name.as_encoded_bytes().starts_with(b".")
    });
    extension.map_or(Ok(()), |(name, _)| Err(Error::Extension(path.join(name))))
}
