//! Builds the launchers' native libraries, and lists them with `launchers/` for the library to embed.

use std::error::Error;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

/// Each library's name, and its sources.
const LIBRARIES: [(&str, &str); 3] = [
    (
        "fcfaas_native.so",
        "kernel.c status.c watch.c python_module.c python_agent.c python_heap.c node_addon.c",
    ),
    ("fcfaas_java.so", "kernel.c status.c java.c java_time.c"),
    (
        "fcfaas_lanes.so",
        "lanes/orders.c lanes/payload.c lanes/threads.c",
    ),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=launchers");
    println!("cargo::rerun-if-changed=native");
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("launchers");

    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Java's sources are compiled into its root images, so no guest needs them.
    let (mut list, mut java_sources) = (String::new(), String::new());
    let walk = WalkDir::new(&folder).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !is_leftover(entry)) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            continue;
        }
        let source = entry.path();
        let path = source.strip_prefix(&folder)?;
        let executable = fs::metadata(source)?.permissions().mode() & 0o100 != 0;
        let is_java = path.extension().is_some_and(|it| it == "java");
        let chosen = if is_java {
            &mut java_sources
        } else {
            &mut list
        };
        *chosen += &embedded(path, source, executable);
    }
    for (name, sources) in LIBRARIES {
        build_library(&out.join(name), sources)?;
        list += &embedded(name.as_ref(), &out.join(name), false);
    }
    fs::write(out.join("launchers.rs"), format!("&[\n{list}]"))?;
    fs::write(out.join("java_sources.rs"), format!("&[\n{java_sources}]"))?;
    Ok(())
}

fn embedded(path: &Path, source: &Path, executable: bool) -> String {
    format!(
        "File {{ path: {path:?}, executable: {executable}, bytes: include_bytes!({source:?}) }},\n"
    )
}

fn build_library(library: &Path, sources: &str) -> Result<(), Box<dyn Error>> {
    let mut compile = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .try_get_compiler()?
        .to_command();
    compile.args(["-Wall", "-Wextra", "-shared", "-nostdlib", "-ffreestanding"]);
    compile.args(["-fno-stack-protector", "-U_FORTIFY_SOURCE"]);
    let sources = sources.split(' ');
    compile.args(sources.map(|name| Path::new("native").join(name)));
    if !compile.arg("-o").arg(library).status()?.success() {
        return Err(format!("cannot compile {}", library.display()).into());
    }
    Ok(())
}

/// Whether an interpreter, a linter or an editor left this behind.
fn is_leftover(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name == "__pycache__" || name.starts_with('.') || name.ends_with('~')
}
