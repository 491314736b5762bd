//! No archive, however mangled, causes a panic or touches anything outside its folder.
//! [`open`] checks the rest: the bound, the modes, and that opening again changes nothing.

use std::slice::from_ref;

use fcfaas_package::{Package, WARMUP_FILE, check_layer};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::build_image::{docker_save, gzip, oci, tar};
use crate::build_zip::{Item, item, items, write};
use crate::images::settings;
use crate::support::*;

fn mangled(mut bytes: Vec<u8>, edits: &[(Index, u8)]) -> Vec<u8> {
    // Most of a tar is padding, where an edit would test nothing.
    let places: Vec<_> = (0..bytes.len())
        .filter(|&at| bytes[at.saturating_sub(3)..=at] != [0; 4])
        .collect();
    for (place, byte) in edits {
        bytes[*place.get(&places)] = *byte;
    }
    bytes
}

fn edits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec(
        (
            any::<Index>(),
            prop_oneof![any::<u8>(), Just(0), Just(0xff)],
        ),
        1..4,
    )
}

/// Entries with few distinct names, so that they often collide. `HOST` stands for an outside
/// folder.
fn entries() -> impl Strategy<Value = Vec<(String, &'static str)>> {
    const NAMES: &[&str] = &[
        "a",
        "a",
        "b",
        "app",
        "app.py",
        "etc",
        "bootstrap",
        ".wh.a",
        ".wh..wh..opq",
        WARMUP_FILE,
    ];
    const CONTENTS: &[&str] = &[
        "{}", HANDLER, "->HOST", "->HOST/a", "->..", "->/", "->b", "=>a", "=>HOST/a",
    ];
    let path = vec(select(NAMES), 1..4).prop_map(|names| names.join("/"));
    vec((path, select(CONTENTS)), 1..5)
}

proptest! {
    #![proptest_config(Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn mangled_zips_are_opened_or_refused(edits in edits(), zip64: bool) {
        let mut files = items(&[("w/app.py", HANDLER), ("w/l", "->app.py"), ("w/é/", "")]);
        let text: String = (0..150).map(|it| format!("{} ", it * it)).collect();
        files.push(Item { method: 9, mode: None, ..item("w/squares", text) });
        let intact = write(&files, zip64);
        prop_assert!(open(package(&intact)).is_ok() && check_layer(&intact).is_ok());
        let code = mangled(intact, &edits);
        let _ = (open(package(&code)), check_layer(&code));
    }

    #[test]
    fn mangled_images_are_opened_or_refused(edits in edits(), form in 0..4) {
        let layer = tar(&[("bin/client*", ELF), ("l", "->bin"), ("l/h", "=>bin/client"), (".wh.x", "")]);
        let image = |edits| match form {
            0 => oci(&settings(), &[mangled(layer.clone(), edits)]),
            1 => oci(&settings(), &[mangled(gzip(&layer), edits)]),
            2 => mangled(oci(&settings(), from_ref(&layer)), edits),
            _ => mangled(docker_save(&settings(), from_ref(&layer)), edits),
        };
        prop_assert!(open(package(&image(&[]))).is_ok());
        let _ = open(package(&image(&edits)));
    }

    #[test]
    fn tangles_of_links_stay_inside(parts in [entries(), entries(), entries()]) {
        let host = folder(&[("a", "\"secret\"")]);
        let before = files(host.path());
        let place = |(name, text): (String, &str)| (name, text.replace("HOST", host.path().to_str().unwrap()));
        let parts = parts.map(|part| part.into_iter().map(place).collect::<Vec<_>>());
        let [code, lower, upper] = parts.clone().map(|part| {
            write(&part.iter().map(|(name, text)| item(name, text)).collect::<Vec<_>>(), false)
        });
        let tars = [&parts.map(|part| tar(&part))[..], &[tar(&[("bin/client*", ELF)])]].concat();
        let outcomes = [
            open(Package { layers: &[&lower, &upper], ..package(&code) }),
            open(package(&oci(&settings(), &tars))),
        ];
        for outcome in outcomes {
            prop_assert!(!format!("{outcome:?}").contains("secret"), "{:?}", outcome);
        }
        prop_assert_eq!(files(host.path()), before);
    }
}
