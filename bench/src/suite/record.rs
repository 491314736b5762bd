//! A run of the suite, as its JSON file holds it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::machine::Machine;
use crate::client::Host;
use crate::findings::Findings;

/// The version of the file format. Later versions of fcfaas must still read this one.
pub(super) const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format: u32,
    pub started: String,
    pub is_quick: bool,
    pub is_debug_build: bool,
    /// The lines that `--set` added to each daemon's configuration.
    pub settings: Vec<String>,
    pub machine: Machine,
    pub host: Host,
    pub sections: Vec<Section>,
}

/// The result of one benchmark.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Section {
    pub name: String,
    pub title: String,
    pub method: String,
    /// The command line that runs this benchmark alone.
    pub command: String,
    pub seconds: f64,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Measured(Box<Findings>),
    /// This host cannot run the benchmark, for the given reason.
    Skipped(String),
    Failed(String),
}

impl Record {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let read = || {
            let text = fcfaas_package::decode_text(fs::read(path)?)?;
            let head: Head = serde_json::from_str(&text)
                .context("it is not the JSON file that `fcfaas bench` writes")?;
            ensure!(head.format <= FORMAT, "it is from a later fcfaas");
            Ok(serde_json::from_str(&text)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The machine, the backend and the settings of the run, as labelled text.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let (machine, host) = (&self.machine, &self.host);
        let or_else =
            |value: &Option<String>, absent: &str| value.as_deref().unwrap_or(absent).to_owned();
        let either = |is_first, first, second| String::from(if is_first { first } else { second });
        let kind = either(machine.is_virtual, "a virtual machine", "bare metal");
        let build = either(self.is_debug_build, "debug", "release");
        let settings = self.settings.join(", ");
        let product = match &machine.product {
            Some(name) => format!("{name}, {kind}"),
            None => kind,
        };
        let processor = format!("{}, {} logical cores", machine.processor, machine.cores);
        let memory_gib = machine.memory_bytes as f64 / f64::from(1 << 30);
        let emulated = if host.emulated { ", emulated" } else { "" };
        let settings = either(settings.is_empty(), "the defaults", &settings);
        vec![
            ("Started", self.started.clone()),
            ("Machine", product),
            ("Processor", processor),
            ("Memory", format!("{memory_gib:.1} GiB")),
            ("Kernel", machine.kernel.clone()),
            ("Backend", host.backend.clone() + emulated),
            ("VMM", or_else(&host.vmm, "none")),
            ("fcfaas", format!("{}, a {build} build", host.version)),
            ("Commit", or_else(&host.commit, "not recorded")),
            ("Samples", either(self.is_quick, "quick", "full")),
            ("Settings", settings),
        ]
    }
}
