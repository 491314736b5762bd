//! Image archives, as OCI tools and `docker save` write them.

use std::io::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

/// Names and contents are as in [`crate::build_zip::item`]. Also, `=>` makes a hard link,
/// and `device` a device. Names are not checked.
pub fn tar<N: AsRef<str>, C: AsRef<[u8]>>(files: &[(N, C)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let name = name.as_ref();
        let (kind, target, content): (_, &[u8], &[u8]) = match content.as_ref() {
            [b'-', b'>', target @ ..] => (EntryType::Symlink, target, &[]),
            [b'=', b'>', target @ ..] => (EntryType::Link, target, &[]),
            b"device" => (EntryType::Char, &[], &[]),
            _ if name.ends_with('/') => (EntryType::Directory, &[], &[]),
            content => (EntryType::Regular, &[], content),
        };
        let mut header = header(name.trim_end_matches('*'), kind, content.len() as u64);
        header.set_mode(if name.ends_with('*') { 0o4700 } else { 0o600 });
        header.set_link_name_literal(target).unwrap();
        header.set_cksum();
        tar.append(&header, content).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn header(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mtime(1_700_000_001);
    header.set_cksum();
    header
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn config(architecture: &str, settings: &Value, tars: &[Vec<u8>]) -> Vec<u8> {
    let ids: Vec<_> = tars
        .iter()
        .map(|it| format!("sha256:{}", hex(it)))
        .collect();
    let rootfs = json!({"diff_ids": ids});
    let config =
        json!({"os": "linux", "architecture": architecture, "config": settings, "rootfs": rootfs});
    config.to_string().into()
}

/// The files of an OCI layout.
#[derive(Default)]
pub struct Layout(pub Vec<(String, Vec<u8>)>);

impl Layout {
    /// Adds a blob, and returns its descriptor.
    pub fn blob(&mut self, bytes: impl Into<Vec<u8>>) -> Value {
        let bytes = bytes.into();
        let descriptor = json!({"digest": format!("sha256:{}", hex(&bytes)), "size": bytes.len()});
        self.0
            .push((format!("blobs/sha256/{}", hex(&bytes)), bytes));
        descriptor
    }

    pub fn image(&mut self, architecture: &str, settings: &Value, layers: &[Vec<u8>]) -> Value {
        let config = self.blob(config(architecture, settings, layers));
        // Out of order, as real archives have them.
        let mut layers: Vec<_> = layers.iter().rev().map(|it| self.blob(&it[..])).collect();
        layers.reverse();
        self.blob(json!({"config": config, "layers": layers}).to_string())
    }

    pub fn files(mut self, manifests: &[Value]) -> Vec<(String, Vec<u8>)> {
        let index = json!({"manifests": manifests}).to_string();
        self.0.push(("index.json".into(), index.into()));
        self.0.push((
            "oci-layout".into(),
            br#"{"imageLayoutVersion":"1.0.0"}"#.into(),
        ));
        self.0
    }
}

pub fn oci(settings: &Value, layers: &[Vec<u8>]) -> Vec<u8> {
    let mut layout = Layout::default();
    let image = layout.image("amd64", settings, layers);
    tar(&layout.files(&[image]))
}

/// The older form, in which a repeated layer is a link.
pub fn docker_save(settings: &Value, layers: &[Vec<u8>]) -> Vec<u8> {
    let config = config("amd64", settings, layers);
    let config_name = format!("{}.json", hex(&config));
    let names: Vec<_> = (0..layers.len())
        .map(|it| format!("{it}/layer.tar"))
        .collect();
    let manifest = json!([{"Config": config_name, "RepoTags": null, "Layers": names}]);
    let mut files = vec![(config_name, config)];
    for (number, layer) in layers.iter().enumerate() {
        let earlier = layers[..number].iter().position(|it| it == layer);
        let link = earlier.map(|it| format!("->../{}", names[it]).into_bytes());
        files.push((names[number].clone(), link.unwrap_or(layer.clone())));
    }
    files.push(("manifest.json".into(), manifest.to_string().into()));
    tar(&files)
}
