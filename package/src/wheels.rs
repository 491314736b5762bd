//! Whether a package's Python wheels can load in the guest.

use std::path::{Path, PathBuf};

use fcfaas_protocol::{Runtime, RuntimeName};

use crate::Error;
use crate::error::excerpt;
use crate::tree::{Content, Folder, Node, OPT, ROOT, TASK, Tree};

/// The guest has glibc 2.36.
const GLIBC_MINOR: u32 = 36;
const OLD_MANYLINUX: [&str; 3] = ["manylinux2014", "manylinux2010", "manylinux1"];
const MAX_WHEEL_FILE_BYTES: u64 = 4096;
const MAX_WHEELS: usize = 5000;

/// An installed distribution.
struct Wheel {
    name: String,
    version: String,
    /// Compatibility tags, such as `cp311-cp311-manylinux2014_x86_64`. One that fits is enough.
    tags: Vec<String>,
    /// The Python version, if the wheel is in a `site-packages` folder for one version.
    only_for: Option<String>,
    /// Whether it is in a subfolder that Python searches only if the function adds it to
    /// `sys.path`.
    is_off_path: bool,
}

/// The platform tags that the guest can load, best first.
pub fn platforms() -> impl Iterator<Item = String> {
    let minors = (5..=GLIBC_MINOR).rev();
    let numbered = minors.map(|it| format!("manylinux_2_{it}"));
    let families = numbered.chain(OLD_MANYLINUX.map(str::to_owned));
    (families.chain(["linux".to_owned()])).map(|family| format!("{family}_x86_64"))
}

/// The name and version in the name of a `.dist-info` folder.
pub fn distribution(folder_name: &str) -> Option<(String, &str)> {
    let (name, version) = folder_name.strip_suffix(".dist-info")?.rsplit_once('-')?;
    Some((canonical_name(name), version))
}

/// A distribution's name as pip compares it.
pub fn canonical_name(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '.'], "-")
}

/// The Python that was asked for, or else the first that all the wheels fit.
pub fn choose_python<C: Content>(
    tree: &Tree<C>,
    asked: Option<RuntimeName>,
) -> Result<RuntimeName, Error> {
    let wheels = installed(tree);
    let wanted = asked.unwrap_or(Runtime::Python3.into());
    let Some(wheel) = incompatible(&wheels, wanted) else {
        return Ok(wanted);
    };
    let mut pythons =
        (RuntimeName::ALL.iter().copied()).filter(|it| it.runtime() == Runtime::Python3);
    let fitting = pythons.find(|python| incompatible(&wheels, *python).is_none());
    match (asked, fitting) {
        (None, Some(python)) => Ok(python),
        _ => Err(wheel.refusal(wanted, fitting)),
    }
}

fn incompatible(wheels: &[Wheel], python: RuntimeName) -> Option<&Wheel> {
    // A layer may have a folder for each Python, of which only one is searched.
    let is_own = |wheel: &Wheel| wheel.only_for.as_deref() == Some(python.version());
    let has_own = wheels.iter().any(is_own);
    let searched = (wheels.iter()).filter(|it| it.only_for.is_none() || !has_own || is_own(it));
    let (fitting, foreign): (Vec<_>, Vec<_>) = searched.partition(|wheel| wheel.fits(python));
    let has_other_build = |wheel: &Wheel| fitting.iter().any(|it| it.name == wheel.name);
    (foreign.into_iter()).find(|wheel| !(wheel.is_off_path && has_other_build(wheel)))
}

/// The wheels on Python's path, and in folders such as `vendor` at the package's top.
fn installed<C: Content>(tree: &Tree<C>) -> Vec<Wheel> {
    let find = |path: &Path| tree.folder(ROOT, tree.resolve(path)?);
    let inside = |path: PathBuf| find(&path).into_iter().flat_map(|it| tree.named(it));
    let layers = Path::new(OPT).join("python");
    let mut places = Vec::new();
    places.extend([TASK.as_ref(), &*layers].map(|path| (find(path), None, false)));
    for (name, node) in inside(layers.join("lib")) {
        if let (Some(version), Node::Folder(lib)) = (name.strip_prefix("python"), node) {
            places.push((tree.folder(*lib, "site-packages"), Some(version), false));
        }
    }
    places.extend(inside(TASK.into()).map(|(_, node)| (node.as_folder(), None, true)));
    let wheels = places
        .into_iter()
        .flat_map(|(folder, only_for, is_off_path)| {
            let entries = folder.into_iter().flat_map(|it| tree.named(it));
            entries.filter_map(move |(name, node)| {
                let (name, version) = distribution(name)?;
                Some(Wheel {
                    name,
                    version: version.to_owned(),
                    tags: tags(tree, node.as_folder()?)?,
                    only_for: only_for.map(str::to_owned),
                    is_off_path,
                })
            })
        });
    wheels.take(MAX_WHEELS).collect()
}

fn tags<C: Content>(tree: &Tree<C>, info: Folder) -> Option<Vec<String>> {
    let file = tree.get(info, "WHEEL")?.as_file()?;
    let text = file.content.head(MAX_WHEEL_FILE_BYTES).ok()?;
    let text = String::from_utf8_lossy(&text);
    let tags = text.lines().filter_map(|line| line.strip_prefix("Tag:"));
    let tags: Vec<_> = tags.map(|tag| tag.trim().to_owned()).collect();
    (!tags.is_empty()).then_some(tags)
}

impl Wheel {
    fn fits(&self, python: RuntimeName) -> bool {
        let minor = python.version().trim_start_matches("3.");
        self.tags.iter().any(|tag| {
            let [interpreters, abis, platforms] = tag.split('-').collect::<Vec<_>>()[..] else {
                return true;
            };
            let is_no_newer = |interpreter: &str| {
                let needed = interpreter.strip_prefix("cp3").map(str::parse::<u32>);
                needed.is_none_or(|it| it.ok() <= minor.parse().ok())
            };
            let abi_fits = |abi: &str| match abi {
                "none" => true,
                "abi3" => interpreters.split('.').any(is_no_newer),
                _ => abi.strip_prefix("cp3") == Some(minor),
            };
            abis.split('.').any(abi_fits) && platforms.split('.').any(platform_fits)
        })
    }

    fn refusal(&self, python: RuntimeName, fitting: Option<RuntimeName>) -> Error {
        let tag = self.tags.first().map_or("", String::as_str);
        let platform = tag.rsplit('-').next().unwrap_or(tag);
        let kind = match platform {
            _ if platform.split('.').any(platform_fits) => "another Python",
            _ if platform.starts_with("macosx") => "macOS",
            _ if platform.starts_with("win") => "Windows",
            _ if platform.ends_with("aarch64") => "arm64",
            _ if platform.starts_with("musllinux") => "musl",
            _ if platform.starts_with("manylinux") && platform.ends_with("x86_64") => {
                "a newer glibc"
            }
            _ => "another platform",
        };
        let (name, version) = (excerpt(&self.name), excerpt(&self.version));
        let otherwise = fitting.map(|it| format!(", or pass --runtime {it}"));
        Error::Wheel {
            wheel: format!("{name} {version}"),
            built_for: format!("{kind} ({})", excerpt(tag)),
            python: python.version(),
            advice: format!(
                "delete it and run `pip install --target . --python-version {} \
                 --only-binary :all: --platform manylinux_2_28_x86_64 \
                 --platform manylinux2014_x86_64 {name}=={version}`{}",
                python.version(),
                otherwise.unwrap_or_default(),
            ),
        }
    }
}

fn platform_fits(platform: &str) -> bool {
    let Some(family) = platform.strip_suffix("_x86_64") else {
        return platform == "any";
    };
    match family.strip_prefix("manylinux_2_") {
        Some(minor) => minor.parse().is_ok_and(|it: u32| it <= GLIBC_MINOR),
        None => family == "linux" || OLD_MANYLINUX.contains(&family),
    }
}
