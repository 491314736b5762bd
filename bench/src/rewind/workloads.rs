//! The functions under test. Their sources are in `bench/workloads`.

use std::path::PathBuf;

use anyhow::Result;

use crate::package::{self, Source};

macro_rules! source {
    ($folder:literal, $name:literal) => {
        (
            $name,
            include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/workloads/",
                $folder,
                "/",
                $name
            )),
        )
    };
}
pub(super) use source;

pub(super) const PYTHON_NOOP: &str = "noop";
pub(super) const NODE_NOOP: &str = "node-noop";
pub(super) const MATRICES: [&str; 2] = ["solve", "matmul"];
pub(super) const FILL: &str = "fill";
pub(super) const PAGES: Source = source!("c", "pages.c");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Python,
    Node,
    C,
}

/// How long a request takes, which decides how many requests are sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Weight {
    /// Almost no time.
    Light,
    /// Up to a few milliseconds.
    Medium,
    /// Meant to be 10 ms or more.
    Heavy,
}

#[derive(Debug, Clone)]
pub(super) struct Workload {
    pub name: &'static str,
    pub language: Language,
    pub weight: Weight,
    pub memory_mb: u32,
    pub env: Vec<(&'static str, String)>,
    source: Source,
    requirement: Option<&'static str>,
}

impl Workload {
    fn new(name: &'static str, weight: Weight, source: Source) -> Self {
        let (module, language) = match source.0.split_once('.') {
            Some((module, "py")) => (module, Language::Python),
            Some((module, "js")) => (module, Language::Node),
            _ => (source.0, Language::C),
        };
        let env = vec![("WORKLOAD", module.to_owned())];
        Self {
            name,
            language,
            weight,
            memory_mb: 384,
            env,
            source,
            requirement: None,
        }
    }

    fn requiring(self, requirement: &'static str) -> Self {
        Self {
            requirement: Some(requirement),
            ..self
        }
    }

    /// Downloads the package that the workload requires, if any, and returns its folder.
    pub fn wheel(&self) -> Result<Option<PathBuf>> {
        self.requirement
            .map(|it| package::wheel(it, None))
            .transpose()
    }

    pub fn zip(&self) -> Result<Vec<u8>> {
        match self.language {
            Language::Python => {
                let sources = [
                    source!("python", "harness.py"),
                    source!("python", "fcfaas_forking.py"),
                    self.source,
                ];
                package::zip(&sources, self.wheel()?.as_deref())
            }
            Language::Node => package::zip(&[source!("nodejs", "harness.js"), self.source], None),
            Language::C => {
                let program = package::compile(&[source!("c", "harness.c"), self.source])?;
                package::zip(&[], Some(program.path()))
            }
        }
    }
}

pub(super) fn python_noop() -> Workload {
    Workload::new(PYTHON_NOOP, Weight::Light, source!("python", "noop.py"))
}

/// The workloads that `--workload` can name.
pub(super) fn all() -> [Workload; 13] {
    let heavy = |name, source| Workload::new(name, Weight::Heavy, source);
    let numpy = |name, source| {
        let mut workload = heavy(name, source).requiring("numpy==2.3.4");
        // One thread, as in a guest with one vCPU. A fork would lose the threads of a pool.
        workload.env.push(("OPENBLAS_NUM_THREADS", "1".to_owned()));
        workload
    };
    [
        python_noop(),
        Workload::new(NODE_NOOP, Weight::Light, source!("nodejs", "noop.js")),
        heavy("json", source!("python", "orders.py")),
        heavy("node-json", source!("nodejs", "orders.js")),
        heavy("template", source!("python", "templating.py")),
        heavy("aes", source!("python", "aes.py")),
        numpy("numpy", source!("python", "algebra.py")),
        numpy(MATRICES[0], source!("python", "solve.py")),
        numpy(MATRICES[1], source!("python", "matmul.py")),
        heavy("image", source!("python", "thumbnail.py")).requiring("pillow==11.3.0"),
        heavy("gzip", source!("python", "archive.py")),
        heavy("c-stencil", source!("c", "stencil.c")),
        heavy(FILL, source!("python", "fill.py")),
    ]
}

pub(super) fn ballast() -> Workload {
    Workload::new("ballast", Weight::Heavy, source!("python", "ballast.py"))
}

/// The environment that `pages.c` reads.
pub(super) fn pages_env(
    dirty_pages: usize,
    resident_mib: usize,
    untouched_mib: usize,
) -> [(&'static str, String); 3] {
    [
        ("DIRTY_PAGES", dirty_pages.to_string()),
        ("RESIDENT_MIB", resident_mib.to_string()),
        ("UNTOUCHED_MIB", untouched_mib.to_string()),
    ]
}

/// One reference workload, and others that each differ from it in one dimension.
pub(super) fn sweep() -> [Workload; 6] {
    [
        ("10 dirty pages", 10, 32, 100),
        ("100 dirty pages", 100, 32, 100),
        ("1,000 dirty pages", 1000, 32, 100),
        ("4,000 dirty pages", 4000, 32, 100),
        ("1,000, 256 MiB resident", 1000, 256, 100),
        ("1,000, 10 GiB untouched", 1000, 32, 10 << 10),
    ]
    .map(
        |(name, dirty_pages, resident_mib, untouched_mib)| Workload {
            env: pages_env(dirty_pages, resident_mib, untouched_mib).into(),
            ..Workload::new(name, Weight::Medium, PAGES)
        },
    )
}
