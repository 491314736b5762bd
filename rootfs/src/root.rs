//! Builds the root images. Debian's packages are unpacked and then configured here, because their
//! own scripts would need root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{panic, thread};

use fcfaas_protocol::RuntimeName;

use crate::cache::{BuildDirs, Cache, Digest, Entry, Slot};
use crate::error::{Error, IoContext};
use crate::java::{self, Jdk};
use crate::layout::{self, IMAGE, MOUNT_POINTS, TREE, settings};
use crate::loader::{self, LOADER};
use crate::nodejs::{self, Sdk};
use crate::python::{self, Python};
use crate::spec::{ImageSpec, Language, PIP, Source};
use crate::{Progress, conda, debian, files, program};

/// Part of the cache key. Raise it when a code change gives another result from the same inputs.
const REVISION: &str = "2";

/// Libraries that native extensions link to, and programs that `bootstrap` scripts often call.
const BASE_PACKAGES: &[&str] = &[
    "base-files",
    "bash",
    "ca-certificates",
    "coreutils",
    "curl",
    "dash",
    "findutils",
    "grep",
    "gzip",
    "libc-bin",
    "libgcc-s1",
    "libstdc++6",
    "mawk",
    "netbase",
    "sed",
    "tar",
    "tzdata",
    "zlib1g",
];
/// Dependencies that only installation scripts use.
const INSTALLERS: &[&str] = &["debconf", "dpkg"];
const LEFT_OUT: &[&str] = &[
    // Imported at each start, only to look for Ubuntu's crash reporter.
    "etc/python3.11/sitecustomize.py",
    "etc/python3.13/sitecustomize.py",
    "usr/lib/python3.11/sitecustomize.py",
    "usr/lib/python3.13/sitecustomize.py",
    "usr/share/bug",
    "usr/share/doc",
    "usr/share/doc-base",
    "usr/share/info",
    "usr/share/lintian",
    "usr/share/locale",
    "usr/share/man",
];
const LINKS: &[[&str; 2]] = &[
    ["etc/localtime", "../usr/share/zoneinfo/Etc/UTC"],
    // Programs built for Amazon Linux look for certificates here.
    [
        "etc/pki/tls/certs/ca-bundle.crt",
        "../../../ssl/certs/ca-certificates.crt",
    ],
    // Lambda sets `LANG` to this locale.
    ["usr/lib/locale/en_US.utf8", "C.utf8"],
    ["usr/bin/awk", "mawk"],
    ["usr/bin/which", "which.debianutils"],
];
const CA_BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";
/// A file beside each stock image, which lists its packages and their versions.
const PACKAGE_LIST: &str = "packages.txt";

/// A read-only root file system.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Root {
    /// Changes whenever the image does.
    pub id: String,
    /// The uncompressed erofs image.
    pub image: PathBuf,
    /// The image's files as a folder, owned by whoever built them.
    pub tree: PathBuf,
    /// Whether the operator supplied the image.
    pub is_own: bool,
}

impl Root {
    pub(crate) fn own(entry: Entry) -> Self {
        Self {
            is_own: true,
            ..entry.into()
        }
    }
}

impl From<Entry> for Root {
    fn from(Entry { id, dir }: Entry) -> Self {
        Self {
            id,
            image: dir.join(IMAGE),
            tree: dir.join(TREE),
            is_own: false,
        }
    }
}

fn slot(cache: &Cache, spec: ImageSpec) -> Slot {
    let (release, packages) = spec.debian();
    let start = Digest::default().with_all([REVISION, release.codename(), spec.prefix()]);
    let with_sdk = match spec.language {
        Language::Python => start.with(python::REQUIREMENTS),
        Language::Nodejs => start.with(Sdk::of(spec).lock),
        Language::Java => java::recipe(start),
    };
    let recipe = with_sdk
        .with_all(BASE_PACKAGES)
        .with_all(packages)
        .with_all(INSTALLERS)
        .with_all(LEFT_OUT)
        .with_all(MOUNT_POINTS)
        .with_all(LINKS.as_flattened())
        .with_all(settings().iter().flat_map(|(path, text)| [*path, text]));
    cache.slot(&format!("root-{}", spec.name), recipe)
}

pub(crate) fn cached(cache: &Cache, runtime: RuntimeName) -> Option<Root> {
    slot(cache, ImageSpec::of(runtime)).get().map(Root::from)
}

pub(crate) fn check_supply(runtime: RuntimeName) -> Result<(), Error> {
    let needs_conda = ImageSpec::of(runtime).source == Source::CondaForge;
    let programs = ["apt-get", "dpkg-deb", "mkfs.erofs"].into_iter();
    for name in programs.chain(needs_conda.then_some(program::MICROMAMBA)) {
        let Err(missing) = program::find_program(name) else {
            continue;
        };
        let mut problem = missing.to_string();
        if name == program::MICROMAMBA {
            problem += &format!(", or use {}", debians_versions(runtime).join(" or "));
        }
        return Err(Error::Unsupplied { runtime, problem });
    }
    Ok(())
}

/// The versions of the same language that need no conda.
fn debians_versions(runtime: RuntimeName) -> Vec<&'static str> {
    let related = (RuntimeName::ALL.iter()).filter(|other| other.runtime() == runtime.runtime());
    let specs = related.map(|other| ImageSpec::of(*other));
    let debians = specs.filter(|spec| spec.source != Source::CondaForge);
    let mut names: Vec<_> = debians.map(|spec| spec.name).collect();
    names.dedup();
    names
}

pub(crate) fn get(
    cache: &Cache,
    runtime: RuntimeName,
    progress: &dyn Progress,
) -> Result<Root, Error> {
    let build = |dirs: &BuildDirs| {
        check_supply(runtime)?;
        build(runtime, dirs, progress)
    };
    let slot = slot(cache, ImageSpec::of(runtime));
    Ok(slot.get_or_build(progress, build)?.into())
}

fn build(
    runtime: RuntimeName,
    dirs: &BuildDirs,
    progress: &dyn Progress,
) -> Result<Vec<String>, Error> {
    let BuildDirs { out, scratch } = dirs;
    let spec = ImageSpec::of(runtime);
    let step = |action: &str| progress.step(&format!("{action} the {} root image", spec.name));
    let tree = out.join(TREE);

    match spec.language {
        Language::Python => {
            let wheels = install_system(runtime, dirs, &step)?;
            let python = Python { spec, tree: &tree };
            python.compile_library()?;
            step("adding boto3 to");
            python.install_sdk(&wheels, scratch)?;
        }
        // The SDK's download does not depend on the image and takes as long, so run both at once.
        Language::Nodejs => thread::scope(|scope| {
            let download = scope.spawn(|| Sdk::of(spec).download(scratch));
            install_system(runtime, dirs, &step)?;
            step("adding the AWS SDK to");
            let modules = download
                .join()
                .unwrap_or_else(|it| panic::resume_unwind(it))?;
            nodejs::install_sdk(&modules, &tree)
        })?,
        Language::Java => drop(install_system(runtime, dirs, &step)?),
    }
    files::make_public(&tree)?;

    step("writing");
    // Empty the scratch folder first, or the sync below would write all the downloads to disk too.
    fs::remove_dir_all(scratch)
        .and_then(|()| files::create_dirs(scratch))
        .context("empty", scratch)?;
    layout::write_image(out)?;

    // To check every file of the tree would slow each cache hit; these few
    // show whether it was deleted or only partly copied.
    let samples = [spec.entry_point(), LOADER, CA_BUNDLE, "etc/ld.so.cache"];
    let samples = samples.map(|path| format!("{TREE}/{path}"));
    Ok([&[IMAGE, PACKAGE_LIST].map(String::from)[..], &samples].concat())
}

/// Fills the tree with all but the SDK. Returns the folder where a Python has pip's wheel.
fn install_system(
    runtime: RuntimeName,
    BuildDirs { out, scratch }: &BuildDirs,
    step: &dyn Fn(&str),
) -> Result<PathBuf, Error> {
    let spec = ImageSpec::of(runtime);
    let tree = out.join(TREE);

    step("downloading packages for");
    let (release, packages) = spec.debian();
    let mut debs = debian::fetch_closure(scratch, release, &[BASE_PACKAGES, packages].concat())?;
    debs.retain(|deb| !INSTALLERS.contains(&deb.name()));
    let environment = (spec.source == Source::CondaForge)
        .then(|| conda::Environment::download(spec, scratch))
        .transpose()?;
    let jdk = (spec.language == Language::Java).then(|| Jdk::download(spec, &tree, scratch));
    let jdk = jdk.transpose()?;

    step("unpacking");
    debian::merge_usr(&tree)?;
    layout::make_mount_points(&tree)?;
    let mut installed = Vec::new();
    let mut wheels = scratch.join("usr/share/python-wheels");
    for deb in &debs {
        let wanted = |path: &Path| !LEFT_OUT.iter().any(|out| path.starts_with(out));
        if deb.name() == PIP {
            deb.unpack(scratch, wanted)?;
        } else {
            deb.unpack(&tree, wanted)?;
            installed.push(deb.full_name().to_owned());
        }
    }
    if let Some(environment) = environment {
        environment.move_into(&tree)?;
        installed.extend(environment.packages()?);
        wheels = environment.wheels();
    }
    installed.extend(jdk.iter().flat_map(|jdk| jdk.packages.clone()));
    let list = installed.join("\n") + "\n";
    files::write(&out.join(PACKAGE_LIST), list.as_bytes(), false)?;

    step("configuring");
    layout::write_settings(&tree)?;
    for [path, target] in LINKS {
        files::symlink(&tree.join(path), target)?;
    }
    bundle_certificates(&tree)?;
    make_linker_cache(&tree)?;
    if let Some(jdk) = jdk {
        step("linking a JVM for");
        jdk.install(&tree.join(CA_BUNDLE))?;
    }
    check_version(runtime, &tree)?;
    Ok(wheels)
}

fn check_version(runtime: RuntimeName, tree: &Path) -> Result<(), Error> {
    let spec = ImageSpec::of(runtime);
    let answer = program::run(loader::command(tree, spec.entry_point()).arg("--version"))?;
    let answer = String::from_utf8_lossy(&answer);
    if spec.is_version(&answer) {
        return Ok(());
    }
    let found = answer.trim();
    let problem = format!("its packages hold {found} instead; check the mirrors");
    Err(Error::Unsupplied { runtime, problem })
}

fn bundle_certificates(tree: &Path) -> Result<(), Error> {
    let dir = tree.join("usr/share/ca-certificates/mozilla");
    let mut bundle = String::new();
    for entry in walkdir::WalkDir::new(&dir).min_depth(1).sort_by_file_name() {
        let path = entry.context("list", &dir)?.into_path();
        bundle += fs::read_to_string(&path).context("read", &path)?.trim_end();
        bundle.push('\n');
    }
    files::write(&tree.join(CA_BUNDLE), bundle.as_bytes(), false)
}

fn make_linker_cache(tree: &Path) -> Result<(), Error> {
    // The tree's own ldconfig is static, and writes the format that its loader reads.
    let mut ldconfig = Command::new(tree.join("usr/sbin/ldconfig"));
    program::run(ldconfig.env_clear().arg("-r").arg(tree))?;
    // This holds inode numbers, which would make each build differ.
    let by_product = tree.join("var/cache/ldconfig");
    if by_product.exists() {
        fs::remove_dir_all(&by_product).context("remove", &by_product)?;
    }
    Ok(())
}
