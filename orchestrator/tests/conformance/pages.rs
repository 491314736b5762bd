//! The README and the docs, for the tests of their commands.

use std::fs;
use std::path::Path;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn pages() -> impl Iterator<Item = String> {
    let list = |folder| fs::read_dir(checkout().join(folder)).unwrap();
    let docs = list("docs").chain(list("docs/internals"));
    let others = ["README.md", "CONTRIBUTING.md"].map(|it| checkout().join(it));
    let paths = docs.map(|it| it.unwrap().path()).chain(others);
    let pages = paths.filter(|it| it.extension() == Some("md".as_ref()));
    pages.map(|it| fs::read_to_string(it).unwrap())
}
