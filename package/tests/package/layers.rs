//! Layers, merged into `/opt`.

use fcfaas_package::{Error, Package, check_layer};

use crate::build_zip::{Item, item, write, zip};
use crate::support::*;

type Listed<'a> = &'a [(&'a str, &'a str)];

fn open_with(code: Listed, handler: &str, layers: &[Listed]) -> Result<Outcome, Error> {
    let zips: Vec<_> = layers.iter().map(|files| zip(files)).collect();
    let layers = &zips.iter().map(Vec::as_slice).collect::<Vec<_>>();
    open(Package {
        layers,
        ..asking(&zip(code), "", handler)
    })
}

fn merged(layers: &[Listed]) -> Result<Outcome, Error> {
    open_with(&[("app.py", HANDLER)], "", layers)
}

#[test]
fn later_layers_override_earlier_ones() {
    let first = [
        ("python/a.py", "1"),
        ("python/b.py", "1"),
        ("python/__pycache__/a.pyc", ""),
        ("x/y", ""),
    ];
    let outcome = merged(&[&first, &[("python/a.py", "2"), ("x", "file")]]).unwrap();
    let clean = merged(&[&[("python/a.py", "2"), ("python/b.py", "1"), ("x", "file")]]);
    assert_eq!(outcome, clean.unwrap());
}

#[test]
fn only_a_mistaken_wrapper_is_stripped() {
    for (name, expected) in [
        ("package/python/a.py", "opt/python/a.py"),
        (
            "x\\nodejs\\node_modules\\a.js",
            "opt/nodejs/node_modules/a.js",
        ),
        ("ffmpeg-layer/bin/a", "opt/bin/a"),
        ("my-layer/java/lib/a.jar", "opt/java/lib/a.jar"),
        ("java/bootstrap", "opt/java/bootstrap"),
        ("python/a.py", "opt/python/a.py"),
        ("lib/python/a.py", "opt/lib/python/a.py"),
        ("oracle/lib/a.so", "opt/oracle/lib/a.so"),
    ] {
        let outcome = merged(&[&[(name, ""), ("__MACOSX/._a", "")]]).unwrap();
        assert!(outcome.has(expected), "{outcome:?}");
    }
}

#[test]
fn a_layer_is_never_written_through_an_earlier_link() {
    let host = folder(&[("a", "host")]);
    let link = |name| format!("->{}/{name}", host.path().display());
    let links = [("python", &*link("")), ("b", &link("a"))];
    let outcome = merged(&[&links, &[("python/a", "layer"), ("b", "layer")]]).unwrap();
    assert_eq!(
        [&outcome.files["opt/python/a"], &outcome.files["opt/b"]],
        ["layer"; 2]
    );
    assert_eq!(files(host.path())["a"], "host");
}

#[test]
fn a_layer_may_bring_the_runtime_or_the_handler() {
    let runtime: Listed = &[("bootstrap", "#!/bin/sh\r\n")];
    for (file, handler) in [
        ("function.sh", "function.handler"),
        ("w/function.sh", "function.handler"),
    ] {
        let outcome = open_with(&[(file, "")], handler, &[runtime]).unwrap();
        assert_eq!(outcome.runs(), "provided function.handler");
        assert_eq!(outcome.files["opt/bootstrap*"], "#!/bin/sh\n");
        assert!(outcome.has("task/function.sh"));
    }
    assert_eq!(merged(&[runtime]).unwrap().runs(), "python3 app.handler");

    let (code, layer) = (
        zip(&[("src/app.py", HANDLER)]),
        zip(&[("python/trace.py", HANDLER)]),
    );
    let traced = open(Package {
        layers: &[&layer],
        ..asking(&code, "python3", "trace.handler")
    });
    assert!(traced.unwrap().has("task/src/app.py"));
}

#[test]
fn extensions_are_refused_by_name() {
    for files in [
        &[("extensions/agent*", ELF)][..],
        &[("layer/extensions/agent", "->../agent")],
        &[("extensions", "->/opt/real"), ("real/agent", "")],
    ] {
        assert_refused(merged(&[files]), &["extensions are not supported", "agent"]);
        assert_refused(check_layer(&zip(files)), &["extensions are not supported"]);
    }
    merged(&[&[("extensions/.gitkeep", ""), ("python/extensions/a.py", "")]]).unwrap();
    open_with(&[("app.py", HANDLER), ("extensions/a.py", "")], "", &[]).unwrap();
}

#[test]
fn a_layer_is_checked_whole() {
    check_layer(&zip(&[("python/a.py", "")])).unwrap();
    let stating = |size| {
        write(
            &[Item {
                stated_size: Some(size),
                ..item("a", "abc")
            }],
            true,
        )
    };
    assert_refused(check_layer(&stating(1)), &["larger"]);
    assert!(check_layer(&stating(1 << 40)).unwrap_err().is_too_large());
    assert_refused(check_layer(&zip(&[("../a", "")])), &["leaves"]);
}
