//! Container images.

use fcfaas_package::{Error, ImageConfig, PackOptions, Package, WARMUP_FILE, is_image, pack};
use serde_json::{Value, json};
use tar::EntryType;

use crate::build_image::*;
use crate::build_zip::zip;
use crate::support::*;

pub fn settings() -> Value {
    json!({
        "Entrypoint": ["client", "-v"],
        "Cmd": ["app.handler", "more"],
        "Env": ["PATH=/sbin:/bin", "A=b=c"],
        "WorkingDir": "/var/task",
    })
}

fn base() -> Vec<u8> {
    tar(&[
        ("./", ""),
        ("./bin", "->/usr/bin"),
        ("./usr/bin/client*", ELF),
    ])
}

fn on_base(layers: &[&[(&str, &str)]]) -> Result<Outcome, Error> {
    let layers: Vec<_> = [base()]
        .into_iter()
        .chain(layers.iter().map(|it| tar(it)))
        .collect();
    open(package(&oci(&settings(), &layers)))
}

fn for_platform(mut descriptor: Value, os: &str, architecture: &str) -> Value {
    descriptor["platform"] = json!({"os": os, "architecture": architecture});
    descriptor
}

#[test]
fn every_form_of_archive_gives_the_same_result() {
    let event = format!("var/task/{WARMUP_FILE}");
    let layers = [base(), tar(&[(event, "\u{feff}{}")]), base()];
    let plain = oci(&settings(), &layers);
    let mut layout = Layout::default();
    let ours = layout.image("amd64", &settings(), &layers);
    let manifests = [
        for_platform(layout.image("arm64", &json!({}), &[]), "linux", "arm64"),
        for_platform(json!({"digest": "sha256:absent"}), "linux", "s390x"),
        for_platform(ours.clone(), "linux", "amd64"),
        for_platform(
            layout.image("unknown", &json!({}), &[b"{}".into()]),
            "unknown",
            "unknown",
        ),
    ];
    let index = layout.blob(json!({"manifests": manifests}).to_string());
    let many_platforms = layout.files(&[index, ours]);
    let packed = pack(
        folder(&many_platforms).path(),
        &PackOptions::default(),
        &|_| {},
    );
    let forms = [
        (
            "gzip layers",
            oci(&settings(), &layers.clone().map(|it| gzip(&it))),
        ),
        (
            "zstd layers",
            oci(&settings(), &layers.clone().map(|it| zstd(&it))),
        ),
        ("gzipped", gzip(&plain)),
        ("zstd", zstd(&plain)),
        ("docker save", docker_save(&settings(), &layers)),
        (
            "docker save, gzipped",
            gzip(&docker_save(&settings(), &layers)),
        ),
        ("many platforms", tar(&many_platforms)),
        ("a folder", packed.unwrap()),
    ];
    let clean = open(package(&plain)).unwrap();
    let container = clean.opened.container.as_ref().unwrap();
    assert_eq!(clean.runs(), "provided app.handler");
    assert_eq!(container.arguments, ["client", "-v", "app.handler", "more"]);
    assert_eq!(
        [&container.env["A"], &container.working_dir],
        ["b=c", "/var/task"]
    );
    assert_eq!(clean.opened.warmup.as_deref(), Some("{}"));
    assert!(clean.files["root/etc/hosts"].contains("localhost") && !clean.has("task/"));
    for (form, code) in forms {
        assert!(is_image(&code));
        assert_eq!(open(package(&code)).unwrap(), clean, "{form}");
    }
    assert!(!is_image(&zip(&[("app.py", HANDLER)])));
}

#[test]
fn layers_stack_as_in_a_container() {
    type Layer<'a> = &'a [(&'a str, &'a str)];
    #[rustfmt::skip]
    let cases: [(Layer, Layer, Layer); 10] = [
        (&[("a/b", "1"), ("c/d", "1")], &[("a/.wh.b", ""), (".wh.c", "")], &[("a/", "")]),
        (&[("a/old/x", "1")], &[("a/new", "2"), ("a/.wh..wh..opq", "")], &[("a/new", "2")]),
        (&[("a/b", "1")], &[("a/", ""), ("a/c", "2")], &[("a/b", "1"), ("a/c", "2")]),
        (&[("a/b", "1"), ("c", "1")], &[("a", "2"), ("c/", "")], &[("a", "2"), ("c/", "")]),
        (&[("a", "1"), ("b", "=>a")], &[("a", "2"), ("c", "=>./b")], &[("a", "2"), ("b", "1"), ("c", "1")]),
        (&[], &[("bin/tool*", "1")], &[("usr/bin/tool*", "1")]),
        (&[("l", "->../../d")], &[("l/x", "1")], &[("l", "->../../d"), ("d/x", "1")]),
        (&[("l", "->d"), ("d/x", "1")], &[("l/", ""), ("l/.wh..wh..opq", "")], &[("l/", ""), ("d/x", "1")]),
        (&[("null", "device"), ("twin", "=>null")], &[("dev/x", "1")], &[]),
        (&[("tmp", "->/var"), ("proc", "file")], &[("etc/hosts", "->/x")], &[]),
    ];
    for (lower, upper, flat) in cases {
        let stacked = on_base(&[lower, upper]).unwrap();
        assert_eq!(stacked, on_base(&[flat]).unwrap(), "{upper:?}");
        assert!(
            ["root/dev/", "root/proc/", "root/tmp/"]
                .iter()
                .all(|it| stacked.has(it))
        );
    }
}

#[test]
fn links_never_reach_the_host() {
    let host = folder(&[("secret", "\"secret\""), ("hosts", "mine")]);
    let before = files(host.path());
    let path = host.path().display();
    let (link, secret) = (format!("->{path}"), format!("->{path}/secret"));
    let event = format!("var/task/{WARMUP_FILE}");
    let links = [("out", &*link), ("etc", &link), (&event, &secret)];
    let hard = format!("=>{path}/secret");
    let through = [
        ("out/new", "x"),
        ("out/.wh.secret", ""),
        ("a", &hard),
        ("b", "=>out/secret"),
    ];
    let outcome = on_base(&[&links, &through]).unwrap();
    assert_eq!(files(host.path()), before);
    assert_eq!(outcome.opened.warmup, None);
    assert!(!outcome.has("root/a") && !outcome.has("root/b"));
}

#[test]
fn the_functions_settings_override_the_images() {
    let words = |text: &str| Some(text.split_whitespace().map(str::to_owned).collect());
    let bare = json!({"Entrypoint": ["/bin/client"], "Cmd": null});
    #[rustfmt::skip]
    let cases = [
        (settings(), "other.go", "", "", "client -v other.go", "other.go"),
        (settings(), "", "/bin/client", "x.y z", "/bin/client x.y z", "x.y"),
        (bare.clone(), "", "", "", "/bin/client", "/bin/client"),
        (bare, "a.b", "", "", "/bin/client a.b", "a.b"),
        (json!({"Entrypoint": [""], "Cmd": ["client", "a"]}), "", "", "", "client a", "client"),
    ];
    for (settings, handler, entry_point, command, arguments, expected) in cases {
        let code = oci(&settings, &[base()]);
        let image_config = &ImageConfig {
            entry_point: words(entry_point),
            command: words(command),
            working_directory: Some("srv/app/".to_owned()),
        };
        let outcome = open(Package {
            image_config,
            ..asking(&code, "", handler)
        })
        .unwrap();
        assert!(outcome.has("root/srv/app/"));
        let container = outcome.opened.container.unwrap();
        assert_eq!(container.arguments.join(" "), arguments);
        assert_eq!(
            [&outcome.opened.handler, &container.working_dir],
            [expected, "/srv/app"]
        );
    }
}

#[test]
fn unusable_images_are_explained() {
    let of = |architectures: &[&str]| {
        let mut layout = Layout::default();
        let image = |(number, it): (usize, &&str)| {
            layout.image(it, &json!({"Cmd": [number.to_string()]}), &[])
        };
        let images: Vec<_> = architectures.iter().enumerate().map(image).collect();
        tar(&layout.files(&images))
    };
    let tampered = |mut code: Vec<u8>, text: &[u8]| {
        let at = code.windows(text.len()).position(|it| it == text).unwrap();
        code[at + 1] ^= 1;
        code
    };
    let with = |layer| oci(&settings(), &[base(), layer]);
    let long_name = header("././@LongLink", EntryType::GNULongName, 1 << 30);
    let (whole, saved) = (
        oci(&settings(), &[base()]),
        docker_save(&settings(), &[base()]),
    );
    for (code, why) in [
        (of(&["arm64"]), "linux/arm64"),
        (of(&["amd64", "amd64"]), "several images"),
        (with(tar(&[("bin/client*", arm64_elf())])), "arm64"),
        (with(tar(&[("opt/extensions/agent", "")])), "extensions"),
        (with(tar(&[("../out", "")])), "leaves"),
        (with(tar(&[("a", "->a"), ("a/b", "")])), "loop"),
        (
            with(gzip(&[long_name.as_bytes(), &[b'a'; 2 << 20][..]].concat())),
            "too long",
        ),
        (oci(&json!({}), &[base()]), "no ENTRYPOINT"),
        (oci(&settings(), &[]), "no program \"client\""),
        (tampered(whole.clone(), b"ELF"), "digest"),
        (tampered(whole.clone(), b"more"), "digest"),
        (tampered(saved.clone(), b"ELF"), "digest"),
        (tampered(saved, b"more"), "digest"),
        (whole[..3000].to_vec(), "damaged"),
        (gzip(&tar(&[("app.py", HANDLER)])), "neither a zip nor"),
        (gzip(HANDLER.as_bytes()), "neither a zip nor"),
    ] {
        assert_refused(open(package(&code)), &[why]);
    }
    let layers = &[&zip(&[("a", "")])[..]];
    assert_refused(
        open(Package {
            layers,
            ..package(&whole)
        }),
        &["no layers"],
    );
}

#[test]
fn a_bomb_is_refused_by_what_it_states() {
    let huge = header("zeros", EntryType::Regular, 3 << 30);
    for code in [
        gzip(huge.as_bytes()),
        oci(&settings(), &[gzip(huge.as_bytes())]),
    ] {
        assert!(package(&code).unpacked_bytes().unwrap_err().is_too_large());
    }
}
