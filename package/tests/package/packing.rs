//! Files and folders, packed and opened again.

use std::fs::File;
use std::path::Path;

use fcfaas_package::{Error, MAX_UNZIPPED_BYTES, PackOptions, Package, pack, pack_layer};

use crate::build_image::{gzip, tar};
use crate::build_zip::zip;
use crate::support::*;

fn packed(path: &Path) -> Result<Vec<u8>, Error> {
    pack(path, &PackOptions::default(), &|_| {})
}

#[test]
fn a_folder_brings_what_its_outside_links_lead_to_and_no_clutter() {
    let dir = folder(&[
        ("common.py", "shared"),
        ("lib/a.py", "a"),
        ("source/app.py", HANDLER),
        ("source/common.py", "->../common.py"),
        ("source/lib", "->../lib"),
        ("source/alias", "->app.py"),
        ("source/model", "->/opt/a-layers-model"),
        ("source/.#app.py", "->nowhere"),
        ("source/.git/config", ""),
        ("source/.DS_Store", ""),
        ("source/__pycache__/app.cpython-311.pyc", ""),
        ("source/env/pyvenv.cfg", ""),
    ]);
    let clean = zip(&[
        ("app.py", HANDLER),
        ("common.py", "shared"),
        ("lib/a.py", "a"),
        ("alias", "->app.py"),
        ("model", "->/opt/a-layers-model"),
    ]);
    let code = packed(&dir.path().join("source")).unwrap();
    assert_eq!(
        open(package(&code)).unwrap(),
        open(package(&clean)).unwrap()
    );
}

#[test]
fn equal_folders_give_equal_zips() {
    let (a, b) = (("a.py", HANDLER), ("b/ü", "text"));
    let (first, second) = (folder(&[a, b]), folder(&[b, a]));
    let file = File::options()
        .write(true)
        .open(second.path().join("a.py"))
        .unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(
        packed(first.path()).unwrap(),
        packed(second.path()).unwrap()
    );
}

#[test]
fn a_lone_file_is_zipped_unless_it_is_a_zip() {
    let code = zip(&[("app.py", HANDLER)]);
    let dir = folder(&[
        ("f.jar", &code[..]),
        ("app.py", HANDLER.as_bytes()),
        ("main", ELF.as_bytes()),
    ]);
    assert_eq!(packed(&dir.path().join("f.jar")).unwrap(), code);
    for (name, expected) in [
        ("app.py", "python3 app.handler"),
        ("main", "provided bootstrap"),
    ] {
        let code = packed(&dir.path().join(name)).unwrap();
        assert_eq!(open(package(&code)).unwrap().runs(), expected);
    }
}

#[test]
fn a_layer_lands_where_runtimes_search() {
    let dir = folder(&[("python/a.py", "")]);
    for path in [dir.path(), &dir.path().join("python")] {
        let layers = &[&pack_layer(path).unwrap()[..]];
        let outcome = open(Package {
            layers,
            ..package(&zip(&[("app.py", HANDLER)]))
        });
        assert!(outcome.unwrap().has("opt/python/a.py"));
    }
    assert_refused(
        pack_layer(&dir.path().join("python/a.py")),
        &["a folder or a zip"],
    );
}

#[test]
fn what_cannot_be_packed_is_explained() {
    let dir = folder(&[
        ("source.tgz", &gzip(&tar(&[("app.py", HANDLER)]))[..]),
        ("source.7z", b"7z\xbc\xaf\x27\x1c"),
        ("empty/.git/config", b""),
        ("loop/up", b"->.."),
        ("large/data", b""),
    ]);
    let large = File::create(dir.path().join("large/data")).unwrap();
    large.set_len(MAX_UNZIPPED_BYTES + 1).unwrap();
    for (name, why) in [
        ("source.tgz", "neither a zip nor"),
        ("source.7z", "neither a zip nor"),
        ("empty", "empty"),
        ("loop", "holds it"),
        ("large", "Lambda's limit"),
        ("large/data", "Lambda's limit"),
        ("absent", "absent"),
    ] {
        assert_refused(packed(&dir.path().join(name)), &[why]);
    }
}
