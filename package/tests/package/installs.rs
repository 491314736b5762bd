//! pip and npm, on tiny packages that are made here, so that no index is asked.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use fcfaas_package::{Error, PackOptions, pack};
use tempfile::TempDir;

use crate::build_image::{gzip, tar};
use crate::build_zip::zip;
use crate::support::*;

const OFFLINE: &str = "--no-index\n--find-links ../wheels\n";
const PURE: &str = "py3-none-any";

/// A build backend that needs nothing installed. Like setuptools, it writes into its source folder.
const BACKEND: &str = "import glob, os, shutil
def build_wheel(out, *_, **__):
    os.makedirs('build', exist_ok=True)
    return os.path.basename(shutil.copy(glob.glob('*.whl')[0], out))
";
const PYPROJECT: &str =
    "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";

type Listed = Vec<(String, Vec<u8>)>;

fn has_tool(words: &[&str]) -> bool {
    let output = Command::new(words[0]).args(&words[1..]).output();
    let has = output.is_ok_and(|it| it.status.success());
    if !has {
        // The test harness would capture `eprintln!`, and so hide the line.
        let line = format!(
            "SKIPPED: an install test, which needs `{}`\n",
            words.join(" ")
        );
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    has
}

fn has_pip() -> bool {
    has_tool(&["python3", "-c", "import pip"])
}

fn file(name: &str, content: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    (name.to_owned(), content.into())
}

/// A wheel whose only module contains the wheel's tag.
fn wheel(folder: &str, name: &str, tag: &str, needs: &str) -> (String, Vec<u8>) {
    let info = |file| format!("{name}-1.0.dist-info/{file}");
    let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}");
    let content = zip(&[
        (&format!("{name}.py"), &format!("'{tag}'")),
        (&info("METADATA"), &metadata),
        (
            &info("WHEEL"),
            &format!("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"),
        ),
        (&info("RECORD"), &format!("{name}.py,,\n")),
    ]);
    (format!("{folder}/{name}-1.0-{tag}.whl"), content)
}

fn project(folder: &str, name: &str, tag: &str) -> Listed {
    vec![
        file(&format!("{folder}/pyproject.toml"), PYPROJECT),
        file(&format!("{folder}/backend.py"), BACKEND),
        wheel(folder, name, tag, ""),
    ]
}

fn sdist(name: &str, tag: &str) -> (String, Vec<u8>) {
    let files = project(&format!("{name}-1.0"), name, tag);
    file(&format!("wheels/{name}-1.0.tar.gz"), gzip(&tar(&files)))
}

fn python_app(requirements: impl Into<Vec<u8>>, mut others: Listed) -> TempDir {
    others.extend([
        file("my app/app.py", HANDLER),
        file("my app/requirements.txt", requirements),
    ]);
    folder(&others)
}

/// Packs `my app`, and checks that nothing in or beside it has changed.
fn installed(dir: impl AsRef<Path>, runtime: &str) -> Result<Vec<u8>, Error> {
    let options = PackOptions {
        runtime: runtime.parse().ok(),
        handler: None,
        install: true,
        earlier: None,
    };
    let before = files(dir.as_ref());
    let code = pack(&dir.as_ref().join("my app"), &options, &|_| {});
    assert_eq!(files(dir.as_ref()), before);
    code
}

#[test]
fn requirements_are_installed_for_the_guests_python() {
    if !has_pip() {
        return;
    }
    let needs = "Requires-Dist: new; python_version >= '3.14'\nRequires-Dist: old; python_version < '3.14'\n";
    let tag = "cp314-cp314-manylinux_2_28_x86_64";
    let text = format!("{OFFLINE}# for Zoë\n-r more\\base.txt # shared\nwin; os_name == 'nt'\n");
    let dir = python_app(
        encodings(&text.replace('\n', "\r\n")).remove(2),
        vec![
            file("my app/more/base.txt", "\u{feff}fast \\\n  ==1.0"),
            file("my app/package.json", "not read"),
            wheel("wheels", "fast", tag, needs),
            wheel("wheels", "fast", "cp311-cp311-manylinux_2_28_x86_64", ""),
            wheel("wheels", "fast", "cp314-cp314-manylinux_2_39_x86_64", ""),
            wheel("wheels", "new", PURE, ""),
        ],
    );
    let outcome = open(package(&installed(&dir, "python3.14").unwrap())).unwrap();
    assert_eq!(outcome.runs(), "python3.14 app.handler");
    assert!(outcome.files["task/fast.py"].contains(tag) && outcome.has("task/new.py"));
}

#[test]
fn local_projects_and_pure_sources_are_built_elsewhere_and_reproducibly() {
    if !has_pip() {
        return;
    }
    let mut others = project("shared", "shared", PURE);
    others.extend([sdist("pure", PURE), wheel("my app", "near", PURE, "")]);
    let text = format!("{OFFLINE}-e ../shared\npure==1.0\n./near-1.0-{PURE}.whl");
    let dir = python_app(text, others);
    let code = installed(&dir, "").unwrap();
    let outcome = open(package(&code)).unwrap();
    assert!(
        ["shared", "pure", "near"]
            .iter()
            .all(|it| outcome.has(&format!("task/{it}.py")))
    );
    assert!(code == installed(&dir, "").unwrap());
    if has_tool(&["python3.11", "--version"]) {
        assert!(outcome.has("task/__pycache__/app.cpython-311.pyc"));
    }
}

#[test]
fn what_is_vendored_is_not_installed_again() {
    if !has_pip() {
        return;
    }
    let others = vec![
        file("my app/my_lib-0.9.dist-info/METADATA", ""),
        file("my app/my_lib.py", "mine"),
        wheel("wheels", "my_lib", PURE, ""),
        wheel("wheels", "user", PURE, "Requires-Dist: my-lib\n"),
    ];
    for wanted in ["My.Lib==0.9", "my-lib==0.9\nuser"] {
        let dir = python_app(format!("{OFFLINE}{wanted}"), others.clone());
        let outcome = open(package(&installed(&dir, "").unwrap())).unwrap();
        assert_eq!(outcome.files["task/my_lib.py"], "mine");
        assert!(!outcome.has("task/my_lib-1.0.dist-info/"));
        assert_eq!(outcome.has("task/user.py"), wanted.contains("user"));
    }
}

#[test]
fn a_failed_pip_install_is_explained() {
    if !has_pip() {
        return;
    }
    let mac = wheel("wheels", "mac", "cp311-cp311-macosx_11_0_arm64", "");
    let others = vec![sdist("native", "py3-none-linux_x86_64"), mac];
    for (wanted, why) in [
        ("native", "No matching distribution found for native"),
        (
            "../wheels/mac-1.0-cp311-cp311-macosx_11_0_arm64.whl",
            "macosx_11_0_arm64",
        ),
        ("-r absent.txt", "absent.txt"),
        ("-r requirements.txt", "includes itself"),
    ] {
        let dir = python_app(format!("{OFFLINE}{wanted}"), others.clone());
        assert_refused(installed(&dir, ""), &[why]);
    }
}

fn node_app(manifest: impl Into<Vec<u8>>, mut others: Listed) -> TempDir {
    others.extend([
        file("my app/index.js", "exports.handler = 1"),
        file("my app/package.json", manifest),
        file("my app/.npmrc", "offline=true"),
        file("my app/requirements.txt", "not read"),
    ]);
    folder(&others)
}

fn npm_package(name: &str, more: &str) -> (String, Vec<u8>) {
    let manifest = format!(r#"{{"name": "{name}", "version": "1.0.0"{more}}}"#);
    let files = [
        ("package/package.json", &*manifest),
        ("package/cli.js", "#!/bin/sh"),
    ];
    file(&format!("tarballs/{name}.tgz"), gzip(&tar(&files)))
}

#[test]
fn production_packages_are_installed_for_linux_with_or_without_a_lock() {
    if !has_tool(&["npm", "--version"]) {
        return;
    }
    let manifest = r#"{"scripts": {"prepare": "false"},
        "dependencies": {"a": "file:../tarballs/a.tgz", "shared": "file:../shared"},
        "optionalDependencies": {"mac": "file:../tarballs/mac.tgz", "new": "file:../tarballs/new.tgz"},
        "devDependencies": {"dev": "file:../tarballs/dev.tgz"}}"#;
    let others = vec![
        npm_package("a", r#", "bin": {"a": "cli.js"}"#),
        npm_package("mac", r#", "os": ["darwin"]"#),
        npm_package("new", r#", "engines": {"node": "22.99"}"#),
        npm_package("dev", ""),
        file(
            "shared/package.json",
            r#"{"name": "shared", "version": "1.0.0"}"#,
        ),
    ];
    let locked = node_app(manifest, others.clone());
    let mut lock = Command::new("npm");
    lock.args([
        "install",
        "--package-lock-only",
        "--ignore-scripts",
        "--no-audit",
        "--no-update-notifier",
    ]);
    assert!(
        lock.current_dir(locked.path().join("my app"))
            .output()
            .unwrap()
            .status
            .success()
    );
    for dir in [node_app(encodings(manifest).remove(2), others), locked] {
        let outcome = open(package(&installed(&dir, "").unwrap())).unwrap();
        let has = |path| outcome.has(&format!("task/node_modules/{path}"));
        assert!(has("a/cli.js*") && has("shared/package.json") && !has("mac/") && !has("dev/"));
        assert!(has("new/package.json"));
        assert_eq!(outcome.files["task/node_modules/.bin/a"], "->../a/cli.js");
    }
}

#[test]
fn npm_is_run_only_if_needed_and_its_failure_is_explained() {
    let absent = r#"{"dependencies": {"a": "file:absent.tgz"}}"#;
    installed(
        node_app(absent, vec![file("my app/node_modules/a.js", "")]),
        "",
    )
    .unwrap();
    installed(node_app(r#"{"type": "module"}"#, vec![]), "").unwrap();
    assert_refused(
        installed(node_app("{", vec![]), ""),
        &["package.json", "not JSON"],
    );
    if has_tool(&["npm", "--version"]) {
        assert_refused(
            installed(node_app(absent, vec![]), ""),
            &["npm could not", "absent.tgz"],
        );
    }
}

#[test]
fn requirements_below_the_top_are_mentioned() {
    let names = ["src/app.py", "src/requirements.txt", "README"];
    let dir = folder(&names.map(|name| file(name, HANDLER)));
    let options = PackOptions {
        runtime: None,
        handler: Some("src/app.handler".into()),
        install: true,
        earlier: None,
    };
    let said = std::cell::RefCell::new(String::new());
    pack(dir.path(), &options, &|it| said.borrow_mut().push_str(it)).unwrap();
    assert!(
        said.borrow().contains("nothing from src/requirements.txt"),
        "{said:?}"
    );
}
