//! A workload deployed in one mode, with every reply checked against that mode.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::workloads::{Language, Weight, Workload};
use super::{TempFunction, Testbed};
use crate::client::{Instance, Reply, Start};

/// The most bytes that an event is padded with.
const PADDING: u64 = 1024;

/// In a benchmark's own daemon, a function with this variable is rewound by Groundhog's method.
pub const GROUNDHOG_VARIABLE: &str = "BENCH_REWIND_METHOD";

/// The kind of isolation between one request and the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    /// Nothing
    Reuse,
    /// A rewind when the caller changes, which here it does not
    Caller,
    /// A rewind, with no warm-up: the default settings
    Default,
    /// A rewind
    Rewind,
    /// A rewind by the method of the Groundhog paper, on the same tracker
    Groundhog,
    /// A fork for each request
    Fork,
    /// A new instance for each request
    Restart,
}

impl Mode {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn warmth(self) -> &'static str {
        match self {
            Self::Default => "with no warm-up",
            _ => "with a warm-up",
        }
    }

    /// Node.js cannot run in fork mode: the child would lack the threads that it depends on.
    pub(super) fn can_run(self, workload: &Workload) -> bool {
        self != Self::Fork || workload.language != Language::Node
    }

    /// The HTTP headers to send with each request.
    pub fn headers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Caller => &[("x-amz-tenant-id", "bench")],
            _ => &[],
        }
    }

    pub fn isolation(self) -> &'static str {
        match self {
            Self::Reuse | Self::Fork => "none",
            Self::Caller => "caller",
            Self::Default | Self::Rewind | Self::Groundhog => "rewind",
            Self::Restart => "vm",
        }
    }
}

/// The result that each language's harness returns.
#[derive(Debug, Deserialize)]
pub(super) struct Outcome {
    pub answer: i64,
    /// The requests that the process's memory has seen, this one included.
    served: u32,
    /// The page faults since the checkpoint, if the function was deployed to count them.
    pub faults: Option<u32>,
}

pub(super) struct Function<'a> {
    pub mode: Mode,
    testbed: &'a Testbed,
    temp: TempFunction<'a>,
    counts_faults: bool,
    warmups: u32,
    requests: u32,
    instance: Option<String>,
    repeats_init: bool,
}

impl<'a> Function<'a> {
    pub fn deploy(
        testbed: &'a Testbed,
        workload: &Workload,
        zip: &[u8],
        mode: Mode,
        counts_faults: bool,
    ) -> Result<Self> {
        let warmups = match workload.weight {
            // Without VMs there is no snapshot, so every restart would have to repeat the warm-up.
            _ if mode == Mode::Restart && !testbed.host.has_vms() => 0,
            _ if mode == Mode::Default => 0,
            Weight::Light => testbed.count([1000, 200, 20]),
            Weight::Medium => 5,
            Weight::Heavy if workload.language == Language::Node => testbed.count([50, 20, 5]),
            Weight::Heavy => testbed.count([10, 3, 2]),
        };
        let mut function = Self {
            mode,
            testbed,
            temp: testbed.temp_function(&mode.name()),
            counts_faults,
            warmups,
            requests: 0,
            instance: None,
            repeats_init: false,
        };
        let mut env: BTreeMap<_, _> = workload.env.iter().cloned().collect();
        env.extend([("MODE", mode.name()), ("WARMUPS", warmups.to_string())]);
        env.extend((mode == Mode::Groundhog).then(|| (GROUNDHOG_VARIABLE, mode.name())));
        let (runtime, handler) = match workload.language {
            Language::Python => ("python3", Some("harness.handler")),
            Language::Node => ("nodejs", Some("harness.handler")),
            Language::C => ("provided", None),
        };
        let settings = json!({
            "runtime": runtime,
            "handler": handler,
            "memory_mb": workload.memory_mb,
            "timeout_seconds": 300,
            "env": env,
            "isolation": mode.isolation(),
            "warmup": (warmups > 0).then(|| function.event(0)),
            "warmup_count": (warmups > 0).then_some(warmups),
        });
        // A custom runtime's init and a forked child are kept in the snapshot only with SnapStart.
        let is_custom = workload.language == Language::C && mode != Mode::Default;
        let snap_start = is_custom || mode == Mode::Fork;
        let deployed =
            (testbed.client).deploy_with(&function.temp.name, zip, &settings, snap_start);
        let deployed = deployed.with_context(|| format!("cannot deploy {}", workload.name))?;
        ensure!(
            deployed.isolation == mode.isolation(),
            "{} fell back from {} to {}: {}",
            workload.name,
            mode.name(),
            deployed.isolation,
            deployed.warnings.join("; ")
        );
        function.repeats_init = deployed.init.is_some_and(|it| it.shared != "whole");
        Ok(function)
    }

    /// Sends the event that `seed` stands for.
    pub fn call(&mut self, seed: u64) -> Result<Outcome> {
        let (client, event) = (&self.testbed.client, self.event(seed));
        let reply = client.invoke_raw(&self.temp.name, &event, self.mode.headers());
        let reply: Reply<Outcome> = reply?.parsed()?;
        self.requests += 1;
        let (mode, served) = (self.mode, reply.result.served);
        let is_reused = matches!(mode, Mode::Reuse | Mode::Caller);
        let expected = self.warmups + if is_reused { self.requests } else { 1 };
        if let Some(previous) = &self.instance {
            let id = &reply.instance;
            let is_right = match mode {
                Mode::Restart => id != previous,
                // A request goes to a new instance if that is quicker than to wait for init.
                _ if self.repeats_init => true,
                _ => id == previous && reply.start == Start::Warm,
            };
            ensure!(
                is_right,
                "under {mode:?}, instance {id} followed {previous}"
            );
        }
        ensure!(
            served == expected,
            "under {mode:?}, the function counted {served} requests and not {expected}"
        );
        self.instance = Some(reply.instance);
        Ok(reply.result)
    }

    /// Waits for the rewind that follows a request, and returns the instance unless
    /// the mode ends it.
    pub fn settle(&self) -> Result<Option<Instance>> {
        let mut instances = self.testbed.client.instances()?.into_iter();
        if self.mode == Mode::Restart {
            return Ok(None);
        }
        let own = instances.find(|it| Some(&it.id) == self.instance.as_ref());
        own.with_context(|| format!("under {:?}, the instance was lost", self.mode))
            .map(Some)
    }

    pub fn tracker(&self) -> Result<String> {
        let instance = self.settle()?.context("a restart leaves no instance")?;
        Ok(instance.tracker)
    }

    fn event(&self, seed: u64) -> String {
        let padding: String = (0..seed % PADDING).map(|_| 'x').collect();
        let extra = if self.counts_faults {
            r#","count_faults":1"#
        } else {
            ""
        };
        format!(r#"{{"seed":{seed},"padding":"{padding}"{extra}}}"#)
    }
}

/// Varied seeds, in a sequence that is identical in every run.
pub(super) fn seeds() -> impl Iterator<Item = u64> {
    let mut generator = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(move || generator.u64(1..1 << 30))
}
