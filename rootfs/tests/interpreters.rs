//! Each version's image: its interpreter, its AWS SDK and the system's data.

#![allow(clippy::unwrap_used)]

mod support;

use std::env;
use std::os::unix::fs::symlink;
use std::process::Command;

use fcfaas_protocol::Runtime;
use fcfaas_rootfs::{Assets, FUNCTION_UID, HOST_PROGRAMS, find_program};
use support::{confined, quiet, stdout_of, versions};
use tempfile::tempdir;

#[test]
fn python_has_its_library_boto3_and_the_systems_data() {
    let script = "
import importlib.machinery, os, sys
def compiled(self, data, path, **_): sys.exit(f'no valid bytecode for {path}')
importlib.machinery.SourceFileLoader.source_to_code = compiled

for name in os.listdir(os.path.dirname(os.__file__) + '/lib-dynload'):
    __import__(name.partition('.')[0])
import asyncio, boto3, datetime, locale, pwd, socket, sqlite3, ssl, zoneinfo
if sys.version_info < (3, 12): import distutils.core
print('%d.%d' % sys.version_info[:2])
print(len(ssl.create_default_context().get_ca_certs()) > 100)
print(datetime.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo('US/Eastern')).tzname())
print(locale.setlocale(locale.LC_ALL, 'C.UTF-8'))
print(socket.gethostbyname('localhost'), socket.getservbyname('https'))
print(pwd.getpwnam('function').pw_uid)
print(boto3.Session('key', 'secret', region_name='us-east-1').resource('s3').Bucket('b').name)";
    for (name, root) in versions(Runtime::Python3, "python3.13") {
        let Some(mut command) = confined(&root.tree) else {
            return;
        };
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        let output = stdout_of(command.args(["python3", "-B", "-c", script]));
        let version = name.version();
        let expected = format!("{version}\nTrue\nEDT\nC.UTF-8\n127.0.0.1 443\n{FUNCTION_UID}\nb\n");
        assert_eq!(output, expected);
    }
}

#[test]
fn node_has_its_data_and_can_require_and_import_the_sdk() {
    let script = "
process.chdir('/var/task');
const names = process.argv.slice(1);
const isWhole = async (name) => Object.keys(require(name)).length > 0 && await import(name);
Promise.all(names.map(isWhole)).then((modules) => console.log([
    process.versions.node.split('.')[0], typeof fetch, tls.rootCertificates.length > 100,
    (1234.5).toLocaleString('de'), modules.every(Boolean), modules.some((it) => it.S3Client),
].join()))";
    let manifest = include_str!("../sdk/nodejs/package.json");
    let manifest: serde_json::Value = serde_json::from_str(manifest).unwrap();
    let packages = manifest["dependencies"].as_object().unwrap();
    for (name, root) in versions(Runtime::Nodejs, "nodejs22.x") {
        let Some(mut command) = confined(&root.tree) else {
            return;
        };
        let output = stdout_of(command.args(["node", "-e", script]).args(packages.keys()));
        let version = name.version();
        assert_eq!(
            output,
            format!("{version},function,true,1.234,5,true,true\n")
        );
    }
}

#[test]
fn each_image_has_its_interpreter_preloaded() {
    let python = include_str!("../launchers/python3/preload.txt");
    let node = include_str!("../launchers/nodejs/preload.txt");
    for (runtime, current, list, core) in [
        (Runtime::Python3, "python3.13", python, "json/__pycache__"),
        (Runtime::Nodejs, "nodejs22.x", node, "libnode"),
    ] {
        for (name, root) in versions(runtime, current) {
            let mut paths = list.lines().filter_map(|line| line.strip_prefix('/'));
            let is_there = |path: &str| path.contains(core) && root.tree.join(path).exists();
            assert!(paths.any(is_there), "{name}");
        }
    }
}

#[test]
fn a_version_that_needs_micromamba_is_refused_without_it() {
    const BARE: &str = "FCFAAS_TEST_BARE_HOST";
    let folder = tempdir().unwrap();
    // PATH belongs to the whole process, so the test runs again in one of its own.
    if env::var_os(BARE).is_none() {
        for name in HOST_PROGRAMS {
            symlink(find_program(name).unwrap(), folder.path().join(name)).unwrap();
        }
        let mut again = Command::new(env::current_exe().unwrap());
        again.env(BARE, "1").env("PATH", folder.path());
        let output = stdout_of(again.arg(std::thread::current().name().unwrap()));
        return assert!(output.contains("1 passed"), "{output}");
    }
    let assets = Assets::new(folder.path().to_owned());
    assets.check_supply("nodejs20.x".parse().unwrap()).unwrap();
    let name = "nodejs22.x".parse().unwrap();
    for error in [
        assets.check_supply(name).err(),
        assets.root(name, &quiet).err(),
    ] {
        let message = error.unwrap().to_string();
        for part in ["nodejs22.x", "micromamba", "use nodejs18.x or nodejs20.x"] {
            assert!(message.contains(part), "{message}");
        }
    }
}
