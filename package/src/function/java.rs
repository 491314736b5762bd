//! Finds a Java function's handler among its classes.

use std::path::Path;

use super::TASK;
use super::infer::Evidence;
use crate::Error;
use crate::error::excerpt;
use crate::tree::{Content, ROOT, Tree};

/// The limit on the total size of the classes that are searched.
const MAX_CLASS_BYTES: u64 = 32 << 20;
/// The most possible handlers that an error message lists.
const MAX_CANDIDATES: usize = 8;
/// The folders of libraries that are large, or that have handlers of their own.
const LIBRARIES: &[&str] = &[
    "META-INF",
    "com/amazonaws",
    "com/fasterxml",
    "com/google",
    "io/netty",
    "kotlin",
    "org/apache",
    "org/springframework",
    "scala",
    "software/amazon",
];
const INTERFACES: [&str; 2] = [
    "com/amazonaws/services/lambda/runtime/RequestHandler",
    "com/amazonaws/services/lambda/runtime/RequestStreamHandler",
];

/// Whether `/var/task` has classes, or jars where the runtime looks for them.
pub fn is_java<C>(tree: &Tree<C>) -> bool {
    let files = tree.folder(ROOT, TASK).into_iter();
    let mut paths = files.flat_map(|top| tree.files(top));
    has_jars(tree) || paths.any(|(path, _)| is_class(&path))
}

/// Looks for the class of `handler`. One in a jar is not looked for.
pub fn evidence_of<C>(tree: &Tree<C>, handler: &str) -> Evidence {
    let class = handler.split("::").next().unwrap_or_default();
    match tree.file(format!("{TASK}/{}.class", class.replace('.', "/"))) {
        Some(_) => Evidence::Function,
        None if has_jars(tree) => Evidence::Module,
        None => Evidence::Nothing,
    }
}

/// The only class that implements one of Lambda's handler interfaces.
pub fn find_handler<C: Content>(tree: &Tree<C>) -> Result<String, Error> {
    let (mut room, mut found) = (MAX_CLASS_BYTES, Vec::new());
    let tops = tree.folder(ROOT, TASK).into_iter();
    for (path, file) in tops.flat_map(|top| tree.files(top)) {
        let is_library = LIBRARIES.iter().any(|it| path.starts_with(it));
        if !is_class(&path) || is_library || room == 0 || found.len() == MAX_CANDIDATES {
            continue;
        }
        let bytes = file.content.head(room).map_err(Error::damaged(&path))?;
        room -= bytes.len() as u64;
        let text = String::from_utf8_lossy(&bytes);
        if text.contains("handleRequest") && INTERFACES.iter().any(|it| text.contains(it)) {
            found.push(path.with_extension("").to_string_lossy().replace('/', "."));
        }
    }
    let problem = match &found[..] {
        [only] => return Ok(only.clone()),
        [] => "found no class that implements RequestHandler or RequestStreamHandler".to_owned(),
        _ => {
            let names: Vec<_> = found.iter().map(|it| excerpt(it)).collect();
            format!("the handler could be {}", names.join(" or "))
        }
    };
    Err(Error::NoJavaHandler(problem))
}

fn is_class(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "class")
}

fn has_jars<C>(tree: &Tree<C>) -> bool {
    let lib = tree.folder(ROOT, format!("{TASK}/lib"));
    lib.is_some_and(|lib| tree.named(lib).any(|(name, _)| name.ends_with(".jar")))
}
