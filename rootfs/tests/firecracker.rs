//! The Firecracker download, against a server on loopback.

#![allow(clippy::unwrap_used)]

mod support;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use fcfaas_rootfs::{Assets, Error};
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use support::quiet;

const ARCHIVE: &str = "firecracker-v1.16.1-x86_64.tgz";

/// A release archive in which each program holds its own name.
fn release(programs: &[&str]) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for program in programs {
        for (suffix, content) in [(".debug", "symbols"), ("", program)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            let path = format!("release-v1.16.1-x86_64/{program}-v1.16.1-x86_64{suffix}");
            tar.append_data(&mut header, path, content.as_bytes())
                .unwrap();
        }
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn response(status: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
    [head.as_bytes(), body].concat()
}

fn ok(body: &[u8]) -> Vec<u8> {
    response("200 OK", body)
}

fn checksum_of(archive: &[u8]) -> Vec<u8> {
    ok(format!("{}  {ARCHIVE}\n", hex::encode(Sha256::digest(archive))).as_bytes())
}

/// Serves these two responses, behind a redirect as GitHub does, and returns the
/// address of the releases.
fn serve(checksum: Vec<u8>, archive: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/releases/", listener.local_addr().unwrap());
    let redirect = response("302 Found\r\nlocation: /storage", b"");
    let not_found = response("404 Not Found", b"");
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let reply = match path.strip_prefix(&format!("/releases/download/v1.16.1/{ARCHIVE}")) {
                Some(".sha256.txt") => &checksum,
                Some("") => &redirect,
                None if path == "/storage" => &archive,
                _ => &not_found,
            };
            stream.write_all(reply).unwrap();
        }
    });
    url
}

/// The error from such a server, having checked that nothing was cached.
fn refusal(checksum: Vec<u8>, archive: Vec<u8>) -> Error {
    let cache = tempfile::tempdir().unwrap();
    let assets = Assets::new(cache.path().to_owned());
    let error = assets
        .firecracker(&serve(checksum, archive), &quiet)
        .unwrap_err();
    assert_eq!(assets.cached_firecracker(), None);
    error
}

#[test]
fn a_good_release_is_downloaded_once() {
    let cache = tempfile::tempdir().unwrap();
    let assets = Assets::new(cache.path().to_owned());
    assert_eq!(assets.cached_firecracker(), None);

    let archive = release(&["firecracker", "jailer", "snapshot-editor"]);
    let url = serve(checksum_of(&archive), ok(&archive));
    let binaries = assets.firecracker(&url, &quiet).unwrap();
    for (path, name) in [
        (&binaries.firecracker, "firecracker"),
        (&binaries.jailer, "jailer"),
    ] {
        assert!(path.ends_with(name));
        assert_eq!(fs::read_to_string(path).unwrap(), name);
        assert_eq!(fs::metadata(path).unwrap().permissions().mode(), 0o100_755);
    }
    assert_eq!(assets.firecracker("no address", &quiet).unwrap(), binaries);
    assert_eq!(assets.cached_firecracker(), Some(binaries));
}

#[test]
fn a_wrong_checksum_is_refused() {
    let archive = release(&["firecracker", "jailer"]);
    let error = refusal(checksum_of(b"another archive"), ok(&archive));
    assert!(matches!(error, Error::Checksum { .. }), "{error:?}");
}

#[test]
fn a_page_in_place_of_the_checksum_is_refused() {
    let error = refusal(ok(b"<html>Sign in</html>"), ok(b""));
    assert!(
        error.to_string().contains("is not a SHA-256 checksum"),
        "{error:?}"
    );
}

#[test]
fn a_missing_release_is_reported_with_its_status() {
    let error = refusal(checksum_of(b""), response("404 Not Found", b""));
    let Error::Download { url, source, .. } = error else {
        panic!("{error:?}");
    };
    assert!(url.ends_with(ARCHIVE));
    assert!(source.to_string().contains("404"), "{source}");
}

#[test]
fn a_body_that_is_cut_off_is_refused() {
    let archive = release(&["firecracker", "jailer"]);
    let mut cut = ok(&archive);
    cut.truncate(cut.len() - archive.len() / 2);
    let error = refusal(checksum_of(&archive), cut);
    assert!(matches!(error, Error::Download { .. }), "{error:?}");
}

#[test]
fn a_release_without_the_jailer_is_refused() {
    let archive = release(&["firecracker"]);
    let error = refusal(checksum_of(&archive), ok(&archive));
    assert!(error.to_string().contains("jailer-v1.16.1"), "{error:?}");
}
