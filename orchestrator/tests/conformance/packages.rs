//! The functions that scenarios deploy.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const NUMPY: &str = "numpy==2.3.4";

pub fn function(file: &str) -> String {
    format!("{}/tests/functions/{file}", env!("CARGO_MANIFEST_DIR"))
}

pub fn example(name: &str) -> String {
    format!("{}/../examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A handler and pip's numpy, zipped as Lambda's users do it. It is made once.
pub fn numpy_zip() -> PathBuf {
    let handler = fs::read(function("solver.py")).unwrap();
    let version = fcfaas_snapshots::Digest::of(&[NUMPY.as_bytes(), &handler].concat());
    let zip = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("numpy-{version}.zip"));
    if zip.exists() {
        return zip;
    }
    let work = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let python = |arguments: &str| {
        let mut python = Command::new("python3");
        let output = python
            .args(arguments.split(' '))
            .current_dir(&work)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    python(&format!(
        "-m pip install --no-compile --only-binary=:all: --python-version=3.11 \
         --platform=manylinux_2_28_x86_64 --target=task {NUMPY}"
    ));
    fs::write(work.path().join("task/solver.py"), handler).unwrap();
    python("-c __import__('shutil').make_archive('task','zip','task')");
    fs::rename(work.path().join("task.zip"), &zip).unwrap();
    zip
}
