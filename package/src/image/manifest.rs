//! Finds the x86-64 Linux image in an archive, with its layers and settings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::archive::{Archive, Member};
use super::stream::{Hashed, check_digest};
use crate::Error;
use crate::error::excerpt;

pub const OCI_INDEX: &str = "index.json";
const DOCKER_MANIFEST: &str = "manifest.json";
/// About twice Docker's own limit.
const MAX_LAYERS: usize = 256;
/// Bounds the search, as indexes may nest and may name each other many times.
const MAX_MANIFESTS: usize = 128;
/// Allows one image for each x86-64 feature level, and a few more.
const MAX_IMAGES: usize = 8;

/// One image, with its layers from the bottom up.
pub struct Image {
    pub layers: Vec<Layer>,
    /// `docker save` gives digests of the uncompressed tars. OCI gives digests of the stored blobs.
    pub digests_are_of_tars: bool,
    pub settings: Settings,
}

pub struct Layer {
    pub member: Member,
    pub digest: String,
}

/// The Dockerfile's settings for running the image. Any of them may be `null`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
}

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Settings>,
    rootfs: Option<RootFs>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// An index, which has `manifests`, or a manifest, which has the rest.
#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: String,
    layers: Option<Vec<String>>,
}

/// The images and platforms found so far in an archive.
#[derive(Default)]
struct Search {
    /// By the name of their configuration, so that an image with two tags counts once.
    images: BTreeMap<String, Image>,
    /// The names of the `images` that need more than a baseline x86-64 processor.
    needs_newer_cpu: BTreeSet<String>,
    other_platforms: BTreeSet<String>,
}

pub fn choose(archive: &Archive) -> Result<Image, Error> {
    let has = |name| archive.member(name).is_ok();
    let index = has(OCI_INDEX).then(|| parse::<Manifest>(archive, OCI_INDEX));
    let listed = index.transpose()?.and_then(|index| index.manifests);
    let mut search = Search::default();
    match listed.filter(|listed| !listed.is_empty()) {
        Some(listed) => search.oci(archive, listed)?,
        None if has(DOCKER_MANIFEST) => search.docker(archive)?,
        None => return Err(Error::NotAnImage),
    }
    search.only_image()
}

impl Search {
    fn oci(&mut self, archive: &Archive, mut ahead: Vec<Descriptor>) -> Result<(), Error> {
        let mut seen = BTreeSet::new();
        let mut lacking = None;
        while let Some(descriptor) = ahead.pop() {
            let is_ours = (descriptor.platform.as_ref()).is_none_or(|it| self.is_ours(it));
            if !is_ours || !seen.insert(descriptor.digest.clone()) {
                continue;
            }
            if seen.len() > MAX_MANIFESTS || ahead.len() > MAX_MANIFESTS {
                return Err(several_images());
            }
            // Docker's index lists every platform, but only the pulled ones have blobs.
            if let Err(error) = archive.member(&blob(&descriptor.digest)) {
                lacking = Some(error);
                continue;
            }
            let manifest: Manifest = parse_blob(archive, &descriptor.digest)?;
            ahead.extend(manifest.manifests.into_iter().flatten());
            let Some(Descriptor { digest, .. }) = manifest.config else {
                continue;
            };
            let config: Config = parse_blob(archive, &digest)?;
            let layers = manifest.layers.into_iter().flatten();
            let layers = layers.map(|it| (blob(&it.digest), it.digest)).collect();
            self.consider(archive, digest, config, layers, false)?;
        }
        match lacking {
            Some(error) if self.images.is_empty() && self.other_platforms.is_empty() => Err(error),
            _ => Ok(()),
        }
    }

    fn docker(&mut self, archive: &Archive) -> Result<(), Error> {
        let manifests: Vec<DockerManifest> =
            parse(archive, DOCKER_MANIFEST).map_err(|_| Error::NotAnImage)?;
        if manifests.len() > MAX_MANIFESTS {
            return Err(several_images());
        }
        for manifest in manifests {
            let name = manifest.config;
            let stem = name.trim_end_matches(".json").rsplit(['/', ':']).next();
            if let Some(hex) = stem.filter(|stem| stem.len() == 64) {
                verify(archive, &name, &format!("sha256:{hex}"))?;
            }
            let mut config: Config = parse(archive, &name)?;
            let digests = config.rootfs.take().and_then(|it| it.diff_ids);
            let names = manifest.layers.unwrap_or_default();
            let digests = digests.unwrap_or_default();
            if names.len() != digests.len() {
                let problem = "its manifest and its configuration list different layers";
                return Err(Error::BadImage(problem.to_owned()));
            }
            let layers = names.into_iter().zip(digests).collect();
            self.consider(archive, name, config, layers, true)?;
        }
        Ok(())
    }

    /// Adds an image if it is for the guest's platform. `layers` pairs each name in the archive
    /// with its digest.
    fn consider(
        &mut self,
        archive: &Archive,
        name: String,
        config: Config,
        layers: Vec<(String, String)>,
        digests_are_of_tars: bool,
    ) -> Result<(), Error> {
        if !self.is_ours(&config.platform) {
            return Ok(());
        }
        if self.images.len() == MAX_IMAGES {
            return Err(several_images());
        }
        if layers.len() > MAX_LAYERS {
            let problem = format!("it has over {MAX_LAYERS} layers; merge some");
            return Err(Error::UnusableImage(problem));
        }
        if (config.platform.variant).is_some_and(|it| !["", "v1"].contains(&it.as_str())) {
            self.needs_newer_cpu.insert(name.clone());
        }
        let layers = layers.into_iter().map(|(name, digest)| {
            let member = archive.member(&name)?;
            Ok(Layer { member, digest })
        });
        let image = Image {
            layers: layers.collect::<Result<_, Error>>()?,
            digests_are_of_tars,
            settings: config.config.unwrap_or_default(),
        };
        self.images.insert(name, image);
        Ok(())
    }

    /// Whether the platform is x86-64 Linux. Other platforms are noted for the error message,
    /// except those of attestations and signatures.
    fn is_ours(&mut self, platform: &Platform) -> bool {
        let (os, architecture) = (&platform.os, &platform.architecture);
        let is_ours = os == "linux" && ["amd64", "x86_64"].contains(&architecture.as_str());
        let is_real = !["", "unknown"].contains(&architecture.as_str());
        if !is_ours && is_real && self.other_platforms.len() < 8 {
            (self.other_platforms).insert(excerpt(&format!("{os}/{architecture}")));
        }
        is_ours
    }

    fn only_image(mut self) -> Result<Image, Error> {
        if self.images.len() > self.needs_newer_cpu.len() {
            self.images
                .retain(|name, _| !self.needs_newer_cpu.contains(name));
        }
        let mut images = self.images.into_values();
        match (images.next(), images.next()) {
            (Some(only), None) => Ok(only),
            (Some(_), Some(_)) => Err(several_images()),
            _ if self.other_platforms.is_empty() => Err(Error::NotAnImage),
            _ => Err(Error::UnusableImage(format!(
                "it is for {}, which is not supported; build it with --platform linux/amd64",
                Vec::from_iter(self.other_platforms).join(" and ")
            ))),
        }
    }
}

fn several_images() -> Error {
    Error::UnusableImage("the archive holds several images; save only one".to_owned())
}

fn blob(digest: &str) -> String {
    format!("blobs/{}", digest.replacen(':', "/", 1))
}

fn verify(archive: &Archive, name: &str, digest: &str) -> Result<(), Error> {
    check_digest(digest, &Hashed::new(archive.document(name)?).digest()?)
}

fn parse_blob<T: DeserializeOwned>(archive: &Archive, digest: &str) -> Result<T, Error> {
    let name = blob(digest);
    verify(archive, &name, digest)?;
    parse(archive, &name)
}

fn parse<T: DeserializeOwned>(archive: &Archive, name: &str) -> Result<T, Error> {
    serde_json::from_slice(archive.document(name)?)
        .map_err(|error| Error::BadImage(excerpt(&format!("{name}: {error}"))))
}
