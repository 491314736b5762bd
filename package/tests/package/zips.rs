//! Zips from every system, and hostile ones.

use std::os::unix::fs::MetadataExt;

use fcfaas_package::{MAX_UNZIPPED_BYTES, Package, WARMUP_FILE};

use crate::build_zip::{Item, field, item, items, write, zip};
use crate::support::*;

const SCRIPT: &str = "#!/bin/sh\necho 1\n";
const CLEAN: &[(&str, &str)] = &[
    ("app.py", HANDLER),
    ("bin/tool*", ELF),
    ("bin/run*", SCRIPT),
    ("data/café.txt", "text"),
    ("data/empty/", ""),
    (WARMUP_FILE, "{}"),
];

fn changed(change: impl Fn(&mut Item, &str)) -> Vec<u8> {
    let mut items = items(CLEAN);
    for item in &mut items {
        let name = String::from_utf8(item.name.clone()).unwrap();
        change(item, &name);
    }
    write(&items, false)
}

fn unicode_path(stored_name: &[u8], name: &str) -> Vec<u8> {
    let crc = crc32fast::hash(stored_name).to_le_bytes();
    field(0x7075, &[&[1], &crc[..], name.as_bytes()].concat())
}

#[test]
fn messy_forms_give_the_clean_result() {
    let renamed = |rename: fn(&str) -> String| changed(|it, name| it.name = rename(name).into());
    let wrapped = CLEAN
        .iter()
        .map(|(name, text)| item(&format!("my app/{name}"), text));
    let litter = [
        "__MACOSX/my app/._app.py",
        ".DS_Store",
        "my app/._app.py",
        "my app/bin/Thumbs.db",
    ];
    let finder: Vec<_> = wrapped.chain(litter.map(|name| item(name, "x"))).collect();
    let mut commented = zip(CLEAN);
    commented.splice(commented.len() - 2.., *b"\x02\0hi");
    #[rustfmt::skip]
    let forms = [
        ("Finder", write(&finder, false)),
        ("Explorer", changed(|it, name| {
            (it.name, it.mode, it.method) = (format!("app\\{}", name.replace('/', "\\")).into(), None, 9);
        })),
        ("stored", changed(|it, _| it.method = 0)),
        ("zip64", write(&items(CLEAN), true)),
        ("dots", renamed(|name| format!("./{}", name.replace('/', "//")))),
        ("two wrappers", renamed(|name| format!("build/out/{name}"))),
        ("decomposed", renamed(|name| name.replace('é', "e\u{301}"))),
        ("CP437", changed(|it, name| {
            it.name = name.chars().map(|c| if c == 'é' { 0x82 } else { c as u8 }).collect();
        })),
        ("Unicode field", changed(|it, name| {
            it.name = name.replace('é', "_").into();
            it.extra = unicode_path(&it.name, name);
        })),
        ("stale Unicode field", changed(|it, _| it.extra = unicode_path(b"old", "old"))),
        ("repeated", write(&[items(CLEAN), items(CLEAN)].concat(), false)),
        ("commented", commented),
        ("zipapp", [b"#!/usr/bin/python3\n", &zip(CLEAN)[..]].concat()),
    ];
    let clean = open(package(&zip(CLEAN))).unwrap();
    assert_eq!(clean.runs(), "python3 app.handler");
    assert!(clean.has("opt/") && clean.has("task/bin/tool*") && clean.has("task/data/empty/"));
    for (form, code) in forms {
        for handler in ["", "app.handler"] {
            assert_eq!(open(asking(&code, "", handler)).unwrap(), clean, "{form}");
        }
    }
}

#[test]
fn a_bootstrap_runs_however_it_was_saved() {
    let with = |script: &[u8]| {
        let code = write(
            &[item("bootstrap", script), item("function.sh", script)],
            false,
        );
        open(package(&code)).unwrap().files
    };
    for script in [SCRIPT.to_owned(), SCRIPT.replace('\n', "\r\n")] {
        for bytes in encodings(&script) {
            let files = with(&bytes);
            assert_eq!(files["task/bootstrap*"], SCRIPT);
            assert_eq!(files["task/function.sh*"], SCRIPT);
        }
    }
    let on_purpose = "#!/bin/sh\nprintf 'GET /\r\n'\n";
    assert_eq!(with(on_purpose.as_bytes())["task/bootstrap*"], on_purpose);
    let linked = zip(&[("bootstrap", "->bin/main"), ("bin/main", ELF)]);
    assert!(open(package(&linked)).unwrap().has("task/bin/main*"));
}

#[test]
fn a_bootstrap_for_another_platform_is_named() {
    for (program, platform) in [
        (&arm64_elf()[..], "arm64"),
        (b"\xcf\xfa\xed\xfe\x07\0\0\x01", "Mach-O"),
        (b"MZ\x90\0", "Windows"),
    ] {
        let code = write(&[item("bootstrap", program)], false);
        assert_refused(open(package(&code)), &["bootstrap", platform, "x86-64"]);
    }
}

#[test]
fn links_are_kept_and_followed_inside_the_package() {
    let outcome = open(package(&zip(&[
        ("app.py", "->/var/task/real/main.py"),
        ("real", "->.store/v1"),
        (".store/v1/main.py", HANDLER),
        ("model", "->/opt/model"),
        ("loop", "->loop"),
    ])));
    let outcome = outcome.unwrap();
    assert_eq!(outcome.runs(), "python3 app.handler");
    assert_eq!(outcome.files["task/model"], "->/opt/model");
    assert_eq!(outcome.opened.warnings, [""; 0]);
}

#[test]
fn nothing_is_read_from_the_host_through_a_link() {
    let host = folder(&[("secret.json", "\"secret\""), ("other.py", HANDLER)]);
    let link = |name| format!("->{}/{name}", host.path().display());
    let (event, module) = (link("secret.json"), link("other.py"));
    let code = zip(&[
        ("app.py", HANDLER),
        ("other.py", &module),
        (WARMUP_FILE, &event),
        ("users", "->../../etc/passwd"),
    ]);
    let outcome = open(package(&code)).unwrap();
    assert_eq!(outcome.runs(), "python3 app.handler");
    assert_eq!(outcome.opened.warmup, None);
    assert!(outcome.opened.warnings[0].contains("leads out"));
}

#[test]
fn doubtful_entries_get_a_warning() {
    let twice = open(package(&zip(&[("app.py", "old"), ("app.py", HANDLER)]))).unwrap();
    assert_eq!(twice.files["task/app.py"], HANDLER);
    assert!(twice.opened.warnings[0].contains("twice"));
    let cases = open(package(&zip(&[("App.py", ""), ("app.py", HANDLER)]))).unwrap();
    assert!(cases.has("task/App.py") && cases.opened.warnings[0].contains("case"));
    let addon = item("node_modules/a/build/Release/a.node", arm64_elf());
    let prebuilt = item("node_modules/a/prebuilds/linux-arm64/a.node", arm64_elf());
    for (file, count) in [(addon, 1), (prebuilt, 0)] {
        let outcome = open(package(&write(&[item("index.js", ""), file], false))).unwrap();
        assert_eq!(outcome.opened.warnings.len(), count);
    }
}

#[test]
fn bad_paths_are_refused() {
    let (deep, long) = ("a/".repeat(200), "a".repeat(256));
    for (files, why) in [
        (&[("../out", "x")][..], "leaves the package"),
        (&[("a\\..\\..\\out", "x")], "leaves the package"),
        (&[("/out", "x")], "leaves the package"),
        (&[("C:\\out", "x")], "leaves the package"),
        (&[("__MACOSX/../../out", "x")], "leaves the package"),
        (&[("up", "->.."), ("up/out", "x")], "both a folder"),
        (&[("up/out", "x"), ("up", "->..")], "both a folder"),
        (&[("a", "x"), ("a/", "")], "both a folder"),
        (&[("a\0b", "x")], "NUL"),
        (&[("link", "->")], "no valid path"),
        (&[(&deep, "")], "too deeply"),
        (&[(&long, "")], "too long"),
        (&[(".DS_Store", "")], "empty"),
        (&[], "empty"),
    ] {
        let code = zip(files);
        assert_refused(package(&code).unpacked_bytes(), &[why]);
        assert!(!assert_refused(open(package(&code)), &[why]).is_too_large());
    }
}

#[test]
fn damaged_and_unreadable_zips_are_refused() {
    let whole = zip(CLEAN);
    for (code, why) in [
        (changed(|it, _| it.flags = 1), "password"),
        (changed(|it, _| it.method = 14), "LZMA"),
        (changed(|it, _| it.stated_offset = Some(0)), "overlap"),
        (
            changed(|it, _| it.stated_size = Some(1)),
            "larger than the zip states",
        ),
        (
            changed(|it, _| it.stated_size = Some(999)),
            "size or checksum",
        ),
        (whole[..whole.len() - 30].to_vec(), "cut short"),
        (HANDLER.into(), "not a valid zip"),
        (Vec::new(), "not a valid zip"),
    ] {
        assert_refused(open(package(&code)), &[why]);
    }
}

#[test]
fn the_limit_covers_code_and_layers_to_the_byte() {
    let stating = |size| {
        let stated_size = Some(size);
        write(
            &[Item {
                stated_size,
                ..item("a", "")
            }],
            true,
        )
    };
    let code = stating(MAX_UNZIPPED_BYTES - 1);
    for (size, fits) in [(1, true), (2, false), (u64::MAX, false)] {
        let layers = &[&stating(size)[..]];
        let bound = Package {
            layers,
            ..package(&code)
        }
        .unpacked_bytes();
        assert_eq!(
            bound.map(drop).map_err(|it| it.is_too_large()),
            fits.then_some(()).ok_or(true)
        );
    }
}

#[test]
fn tiny_files_count_a_block_each_but_only_hordes_are_refused() {
    let many = |count: u32, tail: &str| {
        let file = |number| Item {
            method: 0,
            ..item(&format!("{number}{tail}"), "x")
        };
        write(&(0..count).map(file).collect::<Vec<_>>(), true)
    };
    assert!(package(&many(70_000, "")).unpacked_bytes().unwrap() > 70_000 * 4096);
    let nested = many(6000, &"/a".repeat(110));
    assert!(assert_refused(package(&nested).unpacked_bytes(), &["too many"]).is_too_large());
}

#[test]
fn files_keep_their_times() {
    let exact = field(
        0x5455,
        &[&[1], &1_700_000_001_u32.to_le_bytes()[..]].concat(),
    );
    let code = write(
        &[
            item("app.py", HANDLER),
            Item {
                extra: exact,
                ..item("b", "")
            },
        ],
        false,
    );
    let dir = tempfile::tempdir().unwrap();
    package(&code).open(&dir.path().join("code")).unwrap();
    let time = |name| {
        dir.path()
            .join("code/task")
            .join(name)
            .metadata()
            .unwrap()
            .mtime()
    };
    assert_eq!([time("app.py"), time("b")], [1_717_200_000, 1_700_000_001]);
}

#[test]
fn a_folder_that_cannot_be_made_is_the_hosts_fault_and_is_left_alone() {
    let taken = folder(&[("keep", "")]);
    let error = package(&zip(CLEAN)).open(taken.path()).unwrap_err();
    assert!(error.is_host_fault() && taken.path().join("keep").exists());
}
