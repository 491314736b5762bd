//! The root images: Debian 12 packages, unpacked and then configured by hand,
//! because their own scripts would need root.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use fcfaas_protocol::{FUNCTION_UID, Runtime, RuntimeName};

use crate::cache::{Cache, Digest, Entry, Slot, Workshop};
use crate::error::{Error, IoContext};
use crate::{Progress, debian, erofs, files, program};

/// Raise this when the same inputs give another result.
const REVISION: &str = "1";

/// What native extensions link to, and what a `bootstrap` script tends to call.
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
    "usr/lib/python3.11/sitecustomize.py",
    "usr/share/bug",
    "usr/share/doc",
    "usr/share/doc-base",
    "usr/share/info",
    "usr/share/lintian",
    "usr/share/locale",
    "usr/share/man",
];
const MERGED_INTO_USR: &[&str] = &["bin", "lib", "lib64", "sbin"];
const MOUNT_POINTS: &[&str] = &[
    "dev",
    "opt",
    "proc",
    "sys",
    "tmp",
    "var/runtime",
    "var/task",
];
const LINKS: &[[&str; 2]] = &[
    ["etc/localtime", "../usr/share/zoneinfo/Etc/UTC"],
    // Where programs built for Amazon Linux look.
    [
        "etc/pki/tls/certs/ca-bundle.crt",
        "../../../ssl/certs/ca-certificates.crt",
    ],
    ["usr/bin/awk", "mawk"],
    ["usr/bin/which", "which.debianutils"],
];
const CA_BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";
const LIBRARY_DIR: &str = "usr/lib/x86_64-linux-gnu";
const LOADER: &str = "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2";
/// The time of every file in an image: the day that Debian 12 was released.
const FILE_TIME: u64 = 1_686_355_200;

const IMAGE: &str = "root.erofs";
const TREE: &str = "tree";
const PACKAGE_LIST: &str = "packages.txt";

/// A read-only root file system.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Root {
    /// Changes whenever the image does.
    pub id: String,
    /// The uncompressed erofs image.
    pub image: PathBuf,
    /// The same files as a folder, owned by whoever built them.
    pub tree: PathBuf,
    /// A text file that lists the Debian packages inside, with their versions.
    pub packages: PathBuf,
}

impl From<Entry> for Root {
    fn from(Entry { id, dir }: Entry) -> Self {
        Self {
            id,
            image: dir.join(IMAGE),
            tree: dir.join(TREE),
            packages: dir.join(PACKAGE_LIST),
        }
    }
}

/// What sets one image apart from the others.
struct Flavour {
    name: &'static str,
    packages: &'static [&'static str],
    interpreter: &'static str,
    /// Folders of Python source to compile.
    python_sources: &'static [&'static str],
}

impl Flavour {
    fn of(runtime: Runtime) -> Self {
        match runtime {
            Runtime::Python3 | Runtime::Provided => Self {
                name: "python3",
                packages: &["python3", "python3-distutils"],
                interpreter: "usr/bin/python3",
                python_sources: &["usr/lib/python3.11"],
            },
            Runtime::Nodejs => Self {
                name: "nodejs",
                packages: &["nodejs"],
                interpreter: "usr/bin/node",
                python_sources: &[],
            },
        }
    }

    fn slot(&self, cache: &Cache) -> Slot {
        let recipe = Digest::default()
            .with(REVISION)
            .with_all(BASE_PACKAGES)
            .with_all(self.packages)
            .with_all(INSTALLERS)
            .with_all(LEFT_OUT)
            .with_all(MOUNT_POINTS)
            .with_all(LINKS.as_flattened())
            .with_all(settings().iter().flat_map(|(path, text)| [*path, text]));
        cache.slot(&format!("root-{}", self.name), recipe)
    }
}

fn settings() -> [(&'static str, String); 5] {
    let id = FUNCTION_UID;
    let passwd = format!(
        "root:x:0:0:root:/root:/usr/bin/false\n\
         function:x:{id}:{id}:function:/tmp:/usr/bin/sh\n\
         nobody:x:65534:65534:nobody:/nonexistent:/usr/bin/false\n"
    );
    let group = format!("root:x:0:\nfunction:x:{id}:\nnogroup:x:65534:\n");
    let nsswitch = "passwd: files\ngroup: files\nhosts: files dns\n\
                    protocols: files\nservices: files\n";
    [
        ("etc/passwd", passwd),
        ("etc/group", group),
        ("etc/hosts", "127.0.0.1 localhost\n::1 localhost\n".into()),
        ("etc/nsswitch.conf", nsswitch.into()),
        ("etc/resolv.conf", String::new()),
    ]
}

pub(crate) fn cached(cache: &Cache, runtime: RuntimeName) -> Option<Root> {
    is_default(runtime).then_some(())?;
    Flavour::of(runtime.runtime())
        .slot(cache)
        .get()
        .map(Root::from)
}

fn is_default(runtime: RuntimeName) -> bool {
    runtime.version() == RuntimeName::from(runtime.runtime()).version()
}

pub(crate) fn check_supply(runtime: RuntimeName) -> Result<(), Error> {
    let unsupplied = |problem| Error::Unsupplied { runtime, problem };
    if !is_default(runtime) {
        return Err(unsupplied(format!("use {}", runtime.runtime())));
    }
    for name in program::HOST_PROGRAMS {
        program::find_program(name).map_err(|missing| unsupplied(missing.to_string()))?;
    }
    Ok(())
}

pub(crate) fn get(
    cache: &Cache,
    runtime: RuntimeName,
    progress: &dyn Progress,
) -> Result<Root, Error> {
    if let Some(root) = cached(cache, runtime) {
        return Ok(root);
    }
    check_supply(runtime)?;
    let flavour = Flavour::of(runtime.runtime());
    let build = |workshop: &Workshop| build(&flavour, workshop, progress);
    Ok(flavour.slot(cache).get_or_build(progress, build)?.into())
}

fn build(
    flavour: &Flavour,
    Workshop { out, scratch }: &Workshop,
    progress: &dyn Progress,
) -> Result<Vec<String>, Error> {
    program::find_program("mkfs.erofs")?;
    let step = |action| progress.step(&format!("{action} the {} root image", flavour.name));
    let tree = out.join(TREE);

    step("downloading packages for");
    let mut debs = debian::fetch_closure(scratch, &[BASE_PACKAGES, flavour.packages].concat())?;
    debs.retain(|deb| !INSTALLERS.contains(&deb.name()));
    let list: String = debs
        .iter()
        .flat_map(|deb| [deb.full_name(), "\n"])
        .collect();
    files::write(&out.join(PACKAGE_LIST), list.as_bytes(), false)?;

    step("unpacking");
    lay_out(&tree)?;
    for deb in &debs {
        deb.unpack(&tree, |path| {
            !LEFT_OUT.iter().any(|out| path.starts_with(out))
        })?;
    }

    step("configuring");
    for (path, text) in settings() {
        files::write(&tree.join(path), text.as_bytes(), false)?;
    }
    for [path, target] in LINKS {
        files::symlink(&tree.join(path), target)?;
    }
    bundle_certificates(&tree)?;
    make_linker_cache(&tree)?;
    for sources in flavour.python_sources {
        compile_python(&tree, flavour.interpreter, sources)?;
    }
    files::make_public(&tree)?;

    step("writing");
    erofs::reproducible_image(&tree, &out.join(IMAGE), FILE_TIME)?;
    // One call, rather than one for each of the tree's thousands of files.
    File::open(&tree)
        .and_then(|dir| Ok(rustix::fs::syncfs(dir)?))
        .context("save", &tree)?;

    // To check every file of the tree would slow each cache hit; these few
    // show whether it was deleted or only partly copied.
    let samples = [flavour.interpreter, LOADER, CA_BUNDLE, "etc/ld.so.cache"];
    let samples = samples.map(|path| format!("{TREE}/{path}"));
    Ok([IMAGE, PACKAGE_LIST]
        .map(String::from)
        .into_iter()
        .chain(samples)
        .collect())
}

fn lay_out(tree: &Path) -> Result<(), Error> {
    let create = |path: PathBuf| files::create_dirs(&path).context("create", &path);
    for name in MERGED_INTO_USR {
        create(tree.join("usr").join(name))?;
        files::symlink(&tree.join(name), &format!("usr/{name}"))?;
    }
    MOUNT_POINTS
        .iter()
        .try_for_each(|name| create(tree.join(name)))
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

/// Runs the tree's own Python, under its own loader, to make bytecode caches.
/// They are never checked against their sources, which cannot change, so they
/// hold whatever the file times are.
fn compile_python(tree: &Path, interpreter: &str, sources: &str) -> Result<(), Error> {
    let mut python = Command::new(tree.join(LOADER));
    python.current_dir(tree).env_clear();
    python.envs([("PYTHONHOME", "usr"), ("PYTHONHASHSEED", "0")]);
    python.args([
        "--inhibit-cache",
        "--library-path",
        LIBRARY_DIR,
        interpreter,
    ]);
    python.args(["-B", "-S", "-m", "compileall", "-q", "-f"]);
    python.args(["--invalidation-mode", "unchecked-hash"]);
    python.args(["-d", &format!("/{sources}"), sources]);
    program::run(&mut python).map(drop)
}
