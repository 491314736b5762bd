//! The root images and code images.

#![allow(clippy::unwrap_used)]

mod support;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use fcfaas_protocol::{Runtime, RuntimeName};
use fcfaas_rootfs::{code_image, find_program};
use support::{confined, root, skip, stdout_of, works};
use tempfile::{TempDir, tempdir};
use walkdir::WalkDir;

/// An image's files, or `None` where erofs-utils is too old to extract them.
fn extract(image: &Path) -> Option<TempDir> {
    let fsck = || Command::new(find_program("fsck.erofs").unwrap_or_default());
    let help = fsck().arg("--help").output();
    let help = help.map(|help| [help.stdout, help.stderr].concat());
    if !String::from_utf8_lossy(&help.unwrap_or_default()).contains("--extract[=") {
        skip("reading an image back needs erofs-utils 1.5 or later");
        return None;
    }
    let dir = tempdir().unwrap();
    stdout_of(
        fsck()
            .arg(format!("--extract={}", dir.path().display()))
            .arg(image),
    );
    Some(dir)
}

#[test]
fn a_manylinux_wheel_loads_with_only_the_trees_libraries() {
    let pip = || {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip"]);
        pip
    };
    if !works(pip().arg("--version")) {
        return skip("pip is not installed");
    }
    let task = tempdir().unwrap();
    let mut install = pip();
    install.args(["install", "--no-compile", "--only-binary=:all:"]);
    install.args(["--python-version=3.11", "--platform=manylinux_2_28_x86_64"]);
    stdout_of(install.arg("numpy==2.3.4").arg("--target").arg(task.path()));

    // The script runs under the tree's own loader, which needs no privileges.
    let script = "
import numpy
print(numpy.linalg.solve([[2, 0], [0, 4]], [2, 8]))
print(*{line[line.index('/'):] for line in open('/proc/self/maps') if '.so' in line}, sep='', end='')";
    let tree = root(Runtime::Python3).tree.canonicalize().unwrap();
    let libraries = tree.join("usr/lib/x86_64-linux-gnu");
    let mut python = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    python
        .env_clear()
        .env("PYTHONHOME", tree.join("usr"))
        .current_dir(&task);
    // Without `HOME`, Python would look the user up through the host's NSS modules.
    python.env("HOME", task.path());
    python.arg("--library-path").arg(&libraries);
    let output = stdout_of(
        python
            .arg(tree.join("usr/bin/python3"))
            .args(["-B", "-c", script]),
    );

    let (solution, loaded) = output.split_once('\n').unwrap();
    assert_eq!(solution, "[1. 2.]");
    assert!(loaded.contains("libstdc++"), "{loaded}");
    let task = task.path().canonicalize().unwrap();
    for library in loaded.lines().map(Path::new) {
        assert!(
            library.starts_with(&tree) || library.starts_with(&task),
            "{library:?}"
        );
    }
}

#[test]
fn a_bootstrap_script_has_its_tools() {
    let Some(mut command) = confined(&root(Runtime::Provided).tree) else {
        return;
    };
    let script = "curl --version | grep ^curl | sed s/c/h/ | awk '{print $1}' | gzip | zcat
        /sbin/ldconfig -p | grep -c 'libz.so.1 '
        /bin/bash -c 'word=été; echo ${#word}'";
    assert_eq!(
        stdout_of(command.args(["/bin/sh", "-ec", script])),
        "hurl\n1\n3\n"
    );
}

#[test]
fn trees_are_public_lean_and_ready_to_mount_on() {
    for runtime in ["python3", "nodejs18.x"] {
        let tree = root(runtime.parse::<RuntimeName>().unwrap()).tree;
        for entry in WalkDir::new(&tree) {
            let entry = entry.unwrap();
            let mode = entry.metadata().unwrap().mode() & 0o7777;
            assert!(
                entry.path_is_symlink() || matches!(mode, 0o644 | 0o755),
                "{entry:?}"
            );
        }
        for dir in [
            "dev",
            "opt",
            "proc",
            "sys",
            "tmp",
            "var/runtime",
            "var/task",
        ] {
            assert_eq!(fs::read_dir(tree.join(dir)).unwrap().count(), 0, "{dir}");
        }
        for path in ["usr/share/doc", "usr/share/man", "usr/bin/dpkg"] {
            assert!(!tree.join(path).exists(), "{path}");
        }
        assert_eq!(
            fs::read_link(tree.join("lib")).unwrap(),
            Path::new("usr/lib")
        );
    }
}

#[test]
fn the_image_holds_the_tree() {
    let root = root(Runtime::Python3);
    let Some(extracted) = extract(&root.image) else {
        return;
    };
    let mut diff = Command::new("diff");
    diff.args(["--recursive", "--brief", "--no-dereference"]);
    assert_eq!(stdout_of(diff.arg(extracted.path()).arg(root.tree)), "");
}

#[test]
fn a_code_image_keeps_contents_modes_and_times() {
    let (code, out) = (tempdir().unwrap(), tempdir().unwrap());
    let name = "-a handler.py";
    let time = UNIX_EPOCH + Duration::from_secs(1_600_000_000);
    fs::copy("/bin/true", code.path().join("bootstrap")).unwrap();
    fs::write(code.path().join(name), "pass").unwrap();
    File::open(code.path().join(name))
        .unwrap()
        .set_modified(time)
        .unwrap();

    let image = out.path().join("code.erofs");
    code_image(code.path(), &image).unwrap();
    let Some(extracted) = extract(&image) else {
        return;
    };
    let handler = extracted.path().join(name);
    assert_eq!(fs::read_to_string(&handler).unwrap(), "pass");
    assert_eq!(handler.metadata().unwrap().modified().unwrap(), time);
    let bootstrap = extracted.path().join("bootstrap").metadata().unwrap();
    assert_ne!(bootstrap.mode() & 0o100, 0);
}

#[test]
fn a_code_image_of_no_folder_leaves_no_file() {
    let out = tempdir().unwrap();
    let error = code_image(&out.path().join("absent"), &out.path().join("image")).unwrap_err();
    assert!(
        error.to_string().starts_with("cannot read the folder"),
        "{error}"
    );
    assert_eq!(fs::read_dir(&out).unwrap().count(), 0);
}
