//! Builds the launchers' native library, and lists it with `launchers/` for the library to embed.

use std::error::Error;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

const LIBRARY: &str = "fcfaas_native.so";
const SOURCES: [&str; 6] = [
    "watch.c",
    "status.c",
    "python_module.c",
    "python_agent.c",
    "python_heap.c",
    "node_addon.c",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=launchers");
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("launchers");

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut list = String::from("&[\n");
    let walk = WalkDir::new(&folder).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !is_leftover(entry)) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            continue;
        }
        let source = entry.path();
        let path = source.strip_prefix(&folder)?;
        let executable = fs::metadata(source)?.permissions().mode() & 0o100 != 0;
        list += &embedded(path, source, executable);
    }
    list += &embedded(LIBRARY.as_ref(), &build_library(&out)?, false);
    list.push(']');
    fs::write(out.join("launchers.rs"), list)?;
    Ok(())
}

fn embedded(path: &Path, source: &Path, executable: bool) -> String {
    format!(
        "File {{ path: {path:?}, executable: {executable}, bytes: include_bytes!({source:?}) }},\n"
    )
}

fn build_library(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    println!("cargo::rerun-if-changed=native");
    let library = out.join(LIBRARY);
    let mut compile = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .try_get_compiler()?
        .to_command();
    compile.args(["-Wall", "-Wextra", "-shared", "-nostdlib", "-ffreestanding"]);
    compile.args(["-fno-stack-protector", "-U_FORTIFY_SOURCE"]);
    compile.args(SOURCES.map(|name| Path::new("native").join(name)));
    if !compile.arg("-o").arg(&library).status()?.success() {
        return Err(format!("cannot compile {LIBRARY}").into());
    }
    Ok(library)
}

/// Whether an interpreter, a linter or an editor left this behind.
fn is_leftover(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name == "__pycache__" || name.starts_with('.') || name.ends_with('~')
}
