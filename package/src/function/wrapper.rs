//! Finds the top folder of a package. The commonest mistake is to zip a folder instead of its
//! contents.

use std::iter::successors;

use fcfaas_protocol::Runtime;

use super::{OPT, infer};
use crate::tree::{Content, Folder, Node, ROOT, Tree};
use crate::{Earlier, Error};

/// A package's top folder, runtime and handler.
pub struct Found {
    pub top: Folder,
    pub runtime: Runtime,
    pub handler: String,
}

/// Fills in the runtime and the handler, and puts the top of `code` at `/var/task`.
pub fn resolve<'a, C: Content>(
    tree: &mut Tree<C>,
    code: Folder,
    mut runtime: Option<Runtime>,
    mut handler: Option<&'a str>,
    earlier: Option<&'a Earlier>,
) -> Result<Found, Error> {
    if let Some(earlier) = earlier.filter(|_| handler.is_none()) {
        let language = Some(earlier.runtime.runtime());
        mount_top(tree, code, language, Some(&earlier.handler))?;
        let evidence = infer::evidence_of(tree, language, &earlier.handler);
        if matches!(evidence, infer::Evidence::Function) && runtime.or(language) == language {
            (runtime, handler) = (language, Some(earlier.handler.as_str()));
        }
    }
    mount_top(tree, code, runtime, handler)?;
    let (runtime, handler) = infer::complete(tree, runtime, handler)?;
    // Choose the top again from the final runtime and handler, as a reopening would.
    let top = mount_top(tree, code, Some(runtime), Some(&handler))?;
    Ok(Found {
        top,
        runtime,
        handler,
    })
}

/// Returns the subfolder of `folder`, if that is its only entry.
pub fn sole_folder<C>(tree: &Tree<C>, folder: Folder) -> Option<(&str, Folder)> {
    let mut children = tree.named(folder);
    match (children.next(), children.next()) {
        (Some((name, Node::Folder(inner))), None) => Some((name, *inner)),
        _ => None,
    }
}

fn mount_top<C: Content>(
    tree: &mut Tree<C>,
    code: Folder,
    runtime: Option<Runtime>,
    handler: Option<&str>,
) -> Result<Folder, Error> {
    let inward = |folder: &Folder| Some(sole_folder(tree, *folder)?.1);
    let levels: Vec<_> = successors(Some(code), inward).collect();
    let innermost = levels.last().copied().unwrap_or(code);
    let Some(handler) = handler else {
        // The folders of a Java package's name are no wrapper.
        mount(tree, innermost)?;
        let is_java = runtime.map_or_else(|| infer::is_only_java(tree), |it| it == Runtime::Java);
        let is_top = ["META-INF", "lib"]
            .iter()
            .any(|it| tree.get(innermost, it).is_some());
        return mount(tree, if is_java && !is_top { code } else { innermost });
    };
    let mut best = None;
    for &level in &levels {
        mount(tree, level)?;
        match infer::evidence_of(tree, runtime, handler) {
            infer::Evidence::Function => return Ok(level),
            infer::Evidence::Module => best = best.or(Some(level)),
            infer::Evidence::Nothing => {}
        }
    }
    // The handler may be in a layer, which then expects the package's layout unchanged.
    let layers = tree.folder(ROOT, OPT);
    let has_layers = layers.is_some_and(|opt| tree.children(opt).next().is_some());
    let first_name = handler.split(['/', '.']).next();
    let is_named = sole_folder(tree, code).map(|(name, _)| name) == first_name;
    let unchanged = (has_layers || is_named).then_some(code);
    mount(tree, best.or(unchanged).unwrap_or(innermost))
}

/// Puts `top` at `/var/task`.
pub fn mount<C>(tree: &mut Tree<C>, top: Folder) -> Result<Folder, Error> {
    let (var, task) = tree.make_parent(ROOT, super::TASK.as_ref())?;
    tree.insert(var, task, Node::Folder(top))?;
    Ok(top)
}
