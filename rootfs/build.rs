//! Lists `launchers/` for the library to embed.

use std::error::Error;
use std::fmt::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=launchers");
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("launchers");

    let mut list = String::from("&[\n");
    let walk = WalkDir::new(&folder).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !is_litter(entry)) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            continue;
        }
        let source = entry.path();
        let path = source.strip_prefix(&folder)?;
        let executable = fs::metadata(source)?.permissions().mode() & 0o100 != 0;
        writeln!(
            list,
            "File {{ path: {path:?}, executable: {executable}, bytes: include_bytes!({source:?}) }},"
        )?;
    }
    list.push(']');
    fs::write(Path::new(&env::var("OUT_DIR")?).join("launchers.rs"), list)?;
    Ok(())
}

/// Whether an interpreter, a linter or an editor left this behind.
fn is_litter(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name == "__pycache__" || name.starts_with('.') || name.ends_with('~')
}
