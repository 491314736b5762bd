//! The Debian package, and an operator's own guest assets.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use fcfaas_protocol::Runtime;
use fcfaas_rootfs::{Assets, default_cache_dir};
use serde_json::json;
use tempfile::TempDir;

use crate::daemon::{Daemon, PATIENT, fcfaas, stderr, succeeds};
use crate::packages;

/// It is unpacked outside the checkout, but not installed: a test must not change its host.
pub fn the_debian_package_serves_and_tells_systemd(shared: &mut Daemon) {
    let dir = TempDir::new().unwrap();
    let mut build = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../packaging/debian/build"
    ));
    build
        .arg(
            Path::new(fcfaas().get_program())
                .canonicalize()
                .unwrap()
                .parent()
                .unwrap(),
        )
        .arg(dir.path());
    let package = succeeds(build.env("FCFAAS_DEB_COMPRESSION", "none"));
    let root = dir.path().join("root");
    succeeds(
        Command::new("dpkg-deb")
            .args(["--extract", package.trim()])
            .arg(&root),
    );
    let share = root.join("usr/share");
    assert!(
        succeeds(Command::new("zcat").arg(share.join("man/man1/fcfaas.1.gz")))
            .contains(".SS \"fcfaas workflow run\"")
    );
    let manual = share.join("doc/fcfaas");
    let page = fs::read_to_string(manual.join("docs/runtimes.md")).unwrap();
    assert!(page.contains("](java.md)") && page.contains("(in the source: `rootfs/sdk/"));
    let script = fs::metadata(manual.join("examples/orders/make-packages"));
    assert_eq!(script.unwrap().permissions().mode() & 0o777, 0o755);
    let complete = ". ./fcfaas; COMP_WORDS=(fcfaas ps --w); COMP_CWORD=2; _fcfaas fcfaas --w ps; echo $COMPREPLY";
    let completions = share.join("bash-completion/completions");
    assert_eq!(
        succeeds(
            Command::new("bash")
                .args(["-c", complete])
                .current_dir(completions)
        ),
        "--watch\n"
    );

    let manager = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    manager
        .set_read_timeout(Some(Duration::from_secs(180)))
        .unwrap();
    let told = || {
        let mut state = [0; 64];
        let length = manager.recv(&mut state).unwrap();
        String::from_utf8_lossy(&state[..length]).into_owned()
    };
    let mut serve = Command::new(root.join("usr/bin/fcfaas"));
    serve
        .env("NOTIFY_SOCKET", dir.path().join("notify"))
        .current_dir("/");
    let mut daemon = Daemon::unstarted(shared.backend);
    daemon.launch_as(serve, PATIENT);
    assert_eq!(told(), "READY=1");
    daemon.deploy(
        "hello",
        share.join("doc/fcfaas/examples/hello").to_str().unwrap(),
        &[],
    );
    assert!(
        daemon
            .invoke("hello", &json!({"name": "you"}))
            .result()
            .to_string()
            .contains("you")
    );
    daemon.stop();
    assert_eq!(told(), "STOPPING=1");
}

pub fn setup_takes_only_assets_that_pass_a_boot(shared: &mut Daemon) {
    // It borrows the stock assets, and keeps its choice to itself.
    let (dir, stock) = (TempDir::new().unwrap(), default_cache_dir().unwrap());
    let [cache, images] = ["cache", "output/images"].map(|it| dir.path().join(it));
    [&cache, &images]
        .iter()
        .for_each(|it| fs::create_dir_all(it).unwrap());
    for kind in fs::read_dir(&stock)
        .unwrap()
        .flatten()
        .filter(|it| !it.file_name().to_string_lossy().starts_with("own"))
    {
        symlink(kind.path(), cache.join(kind.file_name())).unwrap();
    }
    let (assets, backend) = (Assets::new(stock), shared.backend.name());
    let mut tar = Command::new("tar");
    tar.args(["--exclude=boto*", "-C"])
        .arg(assets.root(Runtime::Python3, &|_: &str| {}).unwrap().tree);
    succeeds(tar.args([".", "-cf"]).arg(images.join("rootfs.tar")));
    let run = |words: &str| {
        let mut command = fcfaas();
        command
            .args(words.split(' '))
            .args(["--backend", &backend])
            .current_dir(&dir);
        command.env("FCFAAS_CACHE_DIR", &cache);
        command
    };
    let has_boto3 = || {
        let code = r#"--data={"code": "import boto3"}"#;
        run(&format!("invoke {}", packages::function("probe.py")))
            .arg(code)
            .output()
            .unwrap()
            .status
            .success()
    };

    let misnamed = run("setup --buildroot . --runtime python3.13")
        .output()
        .unwrap();
    assert!(
        stderr(&misnamed).contains("has version 3.11"),
        "{misnamed:?}"
    );
    assert!(!succeeds(&mut run("doctor")).contains("rootfs.tar"));
    assert!(succeeds(&mut run("setup --buildroot .")).contains("boto3"));
    assert!(succeeds(&mut run("doctor")).contains("rootfs.tar") && !has_boto3());
    succeeds(&mut run("setup --stock"));
    assert!(!succeeds(&mut run("doctor")).contains("rootfs.tar"));
}
