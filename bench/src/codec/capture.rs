//! Deploying functions on a daemon, to read what their guests leave in memory.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use fcfaas_dedup::Pages;
use serde_json::{Value, json};

use super::corpus::{CROWD, Corpus, Origin};
use crate::client::Client;
use crate::guest_memory::Mapping;
use crate::rig::{Rig, Setup, require_root, wait_until};
use crate::{package, processes};

const REQUESTS: u32 = 20;
/// Each of the background functions imports three of these modules.
const MODULES: [&str; 12] = [
    "base64",
    "calendar",
    "configparser",
    "csv",
    "decimal",
    "difflib",
    "fractions",
    "gzip",
    "hmac",
    "html",
    "textwrap",
    "uuid",
];

pub(super) fn capture(setup: &Setup) -> Result<Corpus> {
    require_root()?;
    let Rig { daemon, client, .. } = Rig::with_vms(setup, "")?;
    let numpy = package::numpy()?;
    let mut capture = Capture {
        client,
        pid: daemon.pid(),
        seen_files: HashSet::new(),
    };
    let corpus = capture.corpus(&numpy);
    corpus.inspect_err(|_| eprintln!("The daemon's log:\n{}", daemon.log()))
}

struct Capture {
    client: Client,
    pid: u32,
    seen_files: HashSet<u64>,
}

impl Capture {
    fn corpus(&mut self, numpy: &Path) -> Result<Corpus> {
        let host = self.client.host()?;
        self.deploy("small", include_str!("functions/small.py"), None, "")?;
        // The first file is the booted base's. The started runtime's is the functions' parent.
        self.next_file()?;
        let base = self.next_file()?.file_diff(&Pages::default())?;
        let small_file = self.next_file()?;
        let small = small_file.file_diff(&base)?;
        for seed in 1..=REQUESTS {
            self.client.invoke::<Value>("small", &event(seed))?;
        }
        let instance = self.instance_pages(&small_file)?;
        self.client.dedup("small")?;
        let instances = self.client.instances()?;
        let idle = instances.iter().find(|it| it.state == "deduplicated");
        let instance_stored_bytes = idle.context("no instance was deduplicated")?.stored_bytes;

        let mut diff = |name: &str, source, packages, modules: &str| {
            self.deploy(name, source, packages, modules)?;
            self.next_file()?.file_diff(&base)
        };
        let varied = include_str!("functions/varied.py");
        let solver = include_str!("functions/solver.py");
        let spectrum = include_str!("functions/spectrum.py");
        let mut rng = fastrand::Rng::with_seed(0);
        let crowd = (0..CROWD).map(|number| {
            let modules = rng.choose_multiple(MODULES, 3).join(" ");
            diff(&format!("crowd-{number}"), varied, None, &modules)
        });
        Ok(Corpus {
            crowd: crowd.collect::<Result<_>>()?,
            json: diff("json", include_str!("functions/invoice.py"), None, "")?,
            first_numpy: diff("solver", solver, Some(numpy), "")?,
            second_numpy: diff("spectrum", spectrum, Some(numpy), "")?,
            origin: Origin {
                host,
                instance_stored_bytes,
            },
            base,
            small,
            instance,
        })
    }

    fn deploy(
        &self,
        name: &str,
        source: &'static str,
        packages: Option<&Path>,
        modules: &str,
    ) -> Result<()> {
        eprintln!("  capturing {name}");
        let settings = json!({
            "runtime": "python3",
            "handler": "app.handler",
            "memory_mb": 256,
            "timeout_seconds": 300,
            "env": {"MODULES": modules},
            "warmup": event(0),
            "warmup_count": 3,
        });
        let zip = package::zip(&[("app.py", source)], packages)?;
        self.client.deploy(name, &zip, &settings).map(drop)
    }

    /// The oldest of the daemon's memory files that was not returned before.
    fn next_file(&mut self) -> Result<Mapping> {
        let oldest = || {
            let files = Mapping::all_in(self.pid).into_iter();
            let unseen = files.filter(|it| !self.seen_files.contains(&it.inode));
            unseen.min_by_key(|it| it.inode)
        };
        wait_until("the daemon maps a new memory file", || {
            Ok(oldest().is_some())
        })?;
        let file = oldest().context("a memory file has gone")?;
        self.seen_files.insert(file.inode);
        Ok(file)
    }

    /// The private pages of the VM that maps `file` and has served requests. It is the one with the
    /// most, as pooled VMs have written little.
    fn instance_pages(&self, file: &Mapping) -> Result<Pages> {
        // This call returns only once the last rewind is over.
        self.client.instances()?;
        let vmms = processes::descendants(self.pid).into_iter();
        let mappings = vmms
            .flat_map(Mapping::all_in)
            .filter(|it| it.inode == file.inode);
        let pages = mappings.filter_map(|it| it.private_pages().ok());
        pages
            .max_by_key(Pages::len)
            .context("no VMM maps the function's memory file")
    }
}

fn event(seed: u32) -> String {
    json!({"seed": seed}).to_string()
}
