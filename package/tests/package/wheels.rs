//! Wheels that fit the guest, and those that do not.

use fcfaas_package::{Error, Package};

use crate::build_zip::{Item, item, write, zip};
use crate::support::*;

const MAC: &str = "cp311-cp311-macosx_11_0_arm64";
const LINUX: &str = "cp311-cp311-manylinux2014_x86_64";
const LINUX_313: &str = "cp313-cp313-manylinux_2_28_x86_64";

fn wheel(folder: &str, tags: &str) -> Item {
    let tags: String = tags.split(' ').map(|it| format!("Tag: {it}\r\n")).collect();
    let name = format!("{folder}fast_math-1.2.dist-info/WHEEL");
    item(&name, format!("Wheel-Version: 1.0\r\n{tags}"))
}

fn runtime_for(wheels: &[Item], asked: &str) -> Result<String, Error> {
    let code = write(&[wheels, &[item("app.py", HANDLER)]].concat(), false);
    open(asking(&code, asked, "")).map(|it| it.opened.runtime.to_string())
}

#[test]
fn wheels_that_fit_choose_the_python() {
    for (tags, runtime) in [
        ("py2-none-any py3-none-any", "python3"),
        ("py3-none-manylinux_2_36_x86_64", "python3"),
        (
            "cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64",
            "python3",
        ),
        (
            "cp311-cp311-musllinux_1_1_x86_64 cp311-cp311-linux_x86_64",
            "python3",
        ),
        ("cp39-abi3-manylinux_2_28_x86_64", "python3"),
        ("cp312-abi3-manylinux_2_28_x86_64", "python3.12"),
        ("cp310-cp310-manylinux1_x86_64", "python3.10"),
        (LINUX_313, "python3.13"),
    ] {
        assert_eq!(
            runtime_for(&[wheel("", tags)], "").unwrap(),
            runtime,
            "{tags}"
        );
    }
}

#[test]
fn a_foreign_wheel_is_refused_with_the_command_that_mends_it() {
    for (tag, asked, why) in [
        (MAC, "", "macOS"),
        ("cp311-cp311-win_amd64", "", "Windows"),
        ("cp311-cp311-manylinux2014_aarch64", "", "arm64"),
        ("cp311-cp311-musllinux_1_2_x86_64", "", "musl"),
        ("cp311-cp311-manylinux_2_39_x86_64", "", "newer glibc"),
        ("cp39-cp39-manylinux2014_x86_64", "", "another Python"),
        (
            "cp313-cp313t-manylinux2014_x86_64",
            "python3.13",
            "another Python",
        ),
        (LINUX_313, "python3.12", "--runtime python3.13"),
    ] {
        let words = [tag, why, "pip install", "fast-math==1.2"];
        assert_refused(runtime_for(&[wheel("", tag)], asked), &words);
    }
    assert_refused(runtime_for(&[wheel("vendor/", MAC)], ""), &["macOS"]);
}

#[test]
fn wheels_that_are_along_for_the_ride_are_ignored() {
    for wheels in [
        vec![wheel(".venv/lib/python3.11/site-packages/", MAC)],
        vec![wheel("mac/", MAC), wheel("linux/", LINUX)],
        vec![item("downloads/a-1-cp311-cp311-win_amd64.whl", "")],
    ] {
        assert_eq!(runtime_for(&wheels, "").unwrap(), "python3");
    }
    open(package(&write(
        &[item("index.js", ""), wheel("", MAC)],
        false,
    )))
    .unwrap();
}

#[test]
fn only_the_searched_wheels_of_a_layer_count() {
    let code = zip(&[("app.py", HANDLER)]);
    let with = |wheels: &[Item], asked| {
        open(Package {
            layers: &[&write(wheels, false)],
            ..asking(&code, asked, "")
        })
    };
    let both = [
        wheel("python/lib/python3.13/site-packages/", LINUX_313),
        wheel("python/lib/python3.11/site-packages/", LINUX),
    ];
    with(&both, "python3.11").unwrap();
    with(&both, "python3.13").unwrap();
    assert_eq!(
        with(&both[..1], "").unwrap().runs(),
        "python3.13 app.handler"
    );
    assert_refused(with(&[wheel("python/", MAC)], ""), &["macOS"]);
}
