//! Completes a Java image. Debian's JDK compiles the launcher, and links a runtime that calls it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, panic, thread};

use fcfaas_protocol::java;
use walkdir::WalkDir;

use crate::cache::Digest;
use crate::error::{Error, IoContext};
use crate::launchers::{self, File};
use crate::spec::{ImageSpec, LANG_PREFIX};
use crate::{debian, download, files, loader, program, strip};

const SOURCES: &[File] = include!(concat!(env!("OUT_DIR"), "/java_sources.rs"));

const MAVEN_CENTRAL: &str = "https://repo.maven.apache.org/maven2";
const MIRROR_VARIABLE: &str = "FCFAAS_MAVEN_MIRROR";
/// The libraries that Lambda's runtime gives a function: each one's name, version and SHA-256.
const LIBRARIES: [[&str; 3]; 2] = [
    [
        "aws-lambda-java-core",
        "1.4.0",
        "575c24393cc1ad645e83e618956eabd89ffe8cc09efae2cb62bc6589154d68ed",
    ],
    [
        "aws-lambda-java-serialization",
        "1.4.1",
        "0ab04580117a1a326c7abea912331c77bec1292ce0c22285eb2d40563145dd9b",
    ],
];
/// The system libraries that the JDK's modules link to, for images and text.
pub(crate) const PACKAGES: &[&str] = &[
    "libfontconfig1",
    "libfreetype6",
    "libharfbuzz0b",
    "libjpeg62-turbo",
    "liblcms2-2",
];

/// Changes whenever the launcher or its libraries do.
pub(crate) fn recipe(digest: Digest) -> Digest {
    launchers::digest_of(SOURCES, digest.with_all(LIBRARIES.as_flattened()))
}

/// Debian's JDK, unpacked in a scratch folder, and the image's tree that it runs in.
pub(crate) struct Jdk<'a> {
    home: PathBuf,
    tree: &'a Path,
    scratch: &'a Path,
    /// `NAME_VERSION_ARCHITECTURE` for each package.
    pub(crate) packages: Vec<String>,
}

impl<'a> Jdk<'a> {
    pub(crate) fn download(
        spec: ImageSpec,
        tree: &'a Path,
        scratch: &'a Path,
    ) -> Result<Self, Error> {
        let (unpacked, name) = (scratch.join("jdk"), format!("openjdk-{}", spec.version));
        let package = format!("{name}-jdk-headless");
        let mut debs = debian::fetch_closure(&unpacked, spec.debian().0, &[&package])?;
        debs.retain(|deb| deb.name().starts_with(&name));
        for deb in &debs {
            deb.unpack(&unpacked, |path| !path.starts_with("usr/share"))?;
        }
        let home = unpacked.join(format!("usr/lib/jvm/java-{}-openjdk-amd64", spec.version));
        confine_links(&home, &unpacked)?;
        Ok(Self {
            home,
            tree,
            scratch,
            packages: debs.iter().map(|deb| deb.full_name().to_owned()).collect(),
        })
    }

    /// Puts the runtime and the launcher in the tree. The runtime trusts the roots in `ca_bundle`.
    pub(crate) fn install(&self, ca_bundle: &Path) -> Result<(), Error> {
        let [sources, hooks, launcher] =
            ["sources", "hooks", "launcher"].map(|it| self.scratch.join(it));
        for file in SOURCES {
            files::write(&sources.join(file.path), file.bytes, false)?;
        }
        let jars = download_libraries(&launcher)?;
        let classes = launcher.join("classes");
        let patch_with = |folder: &Path| format!("--patch-module=java.base={}", folder.display());

        let mut javac = self.javac(&sources, "java/java.base", &hooks);
        program::run(javac.arg(patch_with(&sources.join("java/java.base"))))?;
        let mut javac = self.javac(&sources, "java/src", &classes);
        javac.arg(patch_with(&hooks)).args(java::EXPORTS);
        let class_path = env::join_paths(jars).map_err(std::io::Error::other);
        javac.arg("--class-path");
        program::run(javac.arg(class_path.context("name", &launcher)?))?;

        let runtime = self.tree.join(LANG_PREFIX);
        let mut link = self.command(&self.home);
        link.arg(patch_with(&hooks)).args(java::EXPORTS);
        link.arg("--class-path").arg(&classes);
        link.arg("fcfaas.image.LinkRuntime");
        program::run(link.arg(&hooks).arg(ca_bundle).arg(&runtime))?;
        strip::file(&runtime.join("lib/server/libjvm.so"))?;

        let builder = classes.join("fcfaas/image");
        fs::remove_dir_all(&builder).context("remove", &builder)?;
        files::rename(&launcher, &self.tree.join(&java::LAUNCHER_DIR[1..]))?;
        // The archive of parsed classes, which every JVM maps rather than load them.
        let mut dump = self.command(&runtime);
        // The archive suits only heaps with compressed pointers, which a host's default may lack.
        program::run(dump.args(["-Xshare:dump", "-Xmx128m"]))?;
        files::symlink(&self.tree.join("usr/bin/java"), "../../var/lang/bin/java")
    }

    /// A JVM that is quick to start. It ignores the options in the host's variables.
    fn command(&self, home: &Path) -> Command {
        let mut java = loader::command(self.tree, home.join("bin/java"));
        java.args(["-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
        java
    }

    /// Compiles the sources under `folder`.
    fn javac(&self, sources: &Path, folder: &str, classes: &Path) -> Command {
        let mut javac = self.command(&self.home);
        javac.args(["--module", "jdk.compiler/com.sun.tools.javac.Main"]);
        // Before Java 18, the default is the host's locale.
        javac.args(["-encoding", "UTF-8"]);
        // The default way to join strings generates code at each first use, and so in each request.
        javac.args(["-XDstringConcat=inline", "-proc:none", "-d"]);
        let chosen = SOURCES.iter().filter(|it| it.path.starts_with(folder));
        (javac.arg(classes)).args(chosen.map(|file| sources.join(file.path)));
        javac
    }
}

/// Points absolute links, such as those to the JDK's settings, into `root` rather than at the host.
fn confine_links(home: &Path, root: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(home) {
        let path = entry.context("list", home)?.into_path();
        if let Ok(target) = fs::read_link(&path)
            && let Ok(inside) = target.strip_prefix("/")
        {
            files::symlink(&path, &root.join(inside).to_string_lossy())?;
        }
    }
    Ok(())
}

fn download_libraries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mirror = env::var(MIRROR_VARIABLE).unwrap_or_else(|_| MAVEN_CENTRAL.to_owned());
    let mirror = mirror.trim_end_matches('/');
    let fetch = |[name, version, checksum]: [&str; 3]| {
        let url = format!("{mirror}/com/amazonaws/{name}/{version}/{name}-{version}.jar");
        let jar = download::verified(&url, checksum, "choose a mirror with FCFAAS_MAVEN_MIRROR")?;
        let path = folder.join(format!("{name}.jar"));
        files::write(&path, &jar, false).map(|()| path)
    };
    // On a thread of its own, since the caller's may belong to an async runtime.
    thread::scope(|scope| {
        scope
            .spawn(|| LIBRARIES.into_iter().map(fetch).collect())
            .join()
    })
    .unwrap_or_else(|it| panic::resume_unwind(it))
}
