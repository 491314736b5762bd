//! Warns of things that Lambda accepts but that are likely mistakes. Each kind is reported once.

use std::collections::HashMap;
use std::path::Path;

use fcfaas_protocol::Runtime;

use super::{OPT, TASK};
use crate::program;
use crate::tree::{Content, Folder, Node, Tree};

/// The most links that are checked, which bounds the work of resolving them.
const MAX_LINKS: usize = 10_000;

pub fn warnings<C: Content>(tree: &Tree<C>, top: Folder, runtime: Runtime) -> Vec<String> {
    let mut found = vec![case_clash(tree, top), escaping_link(tree, top)];
    if runtime == Runtime::Nodejs {
        found.push(foreign_addon(tree, top));
    }
    found.into_iter().flatten().collect()
}

fn case_clash<C>(tree: &Tree<C>, top: Folder) -> Option<String> {
    let mut seen = HashMap::new();
    tree.named(top).find_map(|(name, _)| {
        let other = seen.insert(name.to_lowercase(), name)?;
        Some(format!(
            "{other:?} and {name:?} differ only in case; both are kept, as on Lambda"
        ))
    })
}

fn escaping_link<C>(tree: &Tree<C>, top: Folder) -> Option<String> {
    let links = tree.walk(top).filter_map(|(path, node)| match node {
        Node::Link(target) => Some((path, target)),
        _ => None,
    });
    links.take(MAX_LINKS).find_map(|(path, target)| {
        let real = tree.resolve(Path::new(TASK).join(&path))?;
        let stays = [TASK, OPT, "tmp"].iter().any(|it| real.starts_with(it));
        (!stays).then(|| {
            format!("the link {path:?} leads out of the package, to the guest's own {target:?}")
        })
    })
}

/// Finds a Node.js addon that was compiled at install time for another platform. Prebuilt addons
/// are ignored, as packages ship them for every platform.
fn foreign_addon<C: Content>(tree: &Tree<C>, top: Folder) -> Option<String> {
    tree.files(top).find_map(|(path, file)| {
        (path.extension()? == "node" && path.parent()?.ends_with("build/Release")).then_some(())?;
        let platform = program::foreign_platform(&file.content.head(program::HEAD_BYTES).ok()?)?;
        Some(format!(
            "{path:?} is built for {platform}, and will not load; install it on x86-64 Linux"
        ))
    })
}
