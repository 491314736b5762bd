//! The daemon's settings. `docs/configuration.md` explains each setting.

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

mod bucket;
mod sources;
mod wiring;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
pub use bucket::S3Config;
use fcfaas_control::quotas::Quota;
use fcfaas_engine::launcher::Baselines;
use fcfaas_engine::roles::RoleConfig;
use fcfaas_memory::policy;
use fcfaas_model::spelling::reword;
use fcfaas_network::Block;
use fcfaas_vmm::backend::{BackendChoice, FirecrackerConfig};
use fcfaas_vmm::host::resolve;
use serde::{Deserialize, Deserializer};
use sources::RegistryConfig;

const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9001);

/// If only one of the two idle times is set, the other has one of these.
const SHORT_IDLE: Duration = Duration::from_secs(60);
const SHORT_KEEP_ALIVE: Duration = Duration::from_secs(600);

const INSTALLED: &str = "/etc/fcfaas/fcfaas.toml";

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    /// Where metrics are served without keys.
    pub metrics_listen: Option<SocketAddr>,
    pub backend: BackendChoice,
    pub state_dir: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    /// The most instances, and so concurrent requests, of one function or workflow.
    pub max_instances: NonZeroUsize,
    /// The most requests that may wait for one function or workflow.
    pub max_queue: usize,
    /// The limit on the size of one function's waiting and failed events.
    pub event_backlog_mib: NonZeroU32,
    /// The delay before an event's second attempt. The delay before the third is twice as long.
    #[serde(rename = "event_retry_seconds", deserialize_with = "seconds")]
    pub event_retry: Duration,
    /// The limit on the size of one workflow's unfinished executions.
    pub execution_backlog_mib: NonZeroU32,
    #[serde(rename = "execution_retention_seconds", deserialize_with = "seconds")]
    pub execution_retention: Duration,
    /// The limit on the size of one workflow's finished executions.
    pub execution_retention_mib: NonZeroU32,
    /// The most clones of one function that are loaded ahead of requests.
    pub max_pooled: usize,
    /// The number of Firecracker processes to start in advance, for any function.
    pub spare_vmms: usize,
    pub memory_budget_mib: Option<NonZeroU32>,
    /// How long a request waits for room in the memory budget.
    #[serde(rename = "memory_wait_seconds", deserialize_with = "seconds")]
    pub memory_wait: Duration,
    /// The shortest idle time before an instance is deduplicated, unless memory is short.
    #[serde(rename = "idle_seconds", deserialize_with = "some_seconds")]
    pub idle: Option<Duration>,
    /// The longest idle time before deduplication, which applies to instances that are used often.
    #[serde(rename = "keep_alive_seconds", deserialize_with = "some_seconds")]
    pub keep_alive: Option<Duration>,
    /// Further idle time before a deduplicated instance is dropped.
    #[serde(rename = "keep_dedup_seconds", deserialize_with = "seconds")]
    pub keep_dedup: Duration,
    /// How long a shutdown waits for requests in flight.
    #[serde(rename = "drain_seconds", deserialize_with = "seconds")]
    pub drain: Duration,
    /// The time limit for one step of a VMM or an agent, such as a load or a save.
    #[serde(rename = "hang_seconds", deserialize_with = "seconds")]
    pub hang: Duration,
    pub log_format: LogFormat,
    pub log_requests: bool,
    /// The size at which a function's log file is rotated; 0 for no files.
    pub log_file_mib: u32,
    /// The first of the user ids that VMMs and sandboxes run as.
    pub first_uid: Option<u32>,
    pub guest_kernel_args: String,
    /// How long a client may keep the daemon waiting.
    #[serde(rename = "client_timeout_seconds", deserialize_with = "seconds")]
    pub client_timeout: Duration,
    pub denied_networks: Vec<Block>,
    /// Once access keys exist, the only host ports that a function's allow-list may name.
    pub host_ports: Vec<u16>,
    /// Once access keys exist, the only private networks that each tenant's functions may reach.
    pub private_networks: BTreeMap<String, Vec<Block>>,
    /// Whether tenants' code may run on QEMU, which has no jail.
    pub trust_tenants: bool,
    pub roles: Vec<RoleConfig>,
    /// The only registries that images are pulled from.
    pub registries: Vec<RegistryConfig>,
    /// By tenant.
    pub quotas: BTreeMap<String, Quota>,
    pub tls: Option<TlsConfig>,
    pub s3: Option<S3Config>,
    pub firecracker: FirecrackerConfig,
    /// Whether the guests' cgroups go below the daemon's own.
    #[serde(skip)]
    pub has_delegated_cgroup: bool,
    /// The guest assets that `setup` is trying out.
    #[serde(skip)]
    pub candidates: Option<fcfaas_rootfs::Choice>,
    /// Set only in a daemon that `fcfaas bench` starts.
    #[serde(skip)]
    pub baselines: Option<Baselines>,
    /// Whether such a daemon has the fake backend.
    #[serde(skip)]
    pub is_fake: bool,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// Both files are in PEM format.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        let policy = policy::Settings::default();
        Self {
            listen: DEFAULT_ADDRESS,
            backend: BackendChoice::Auto,
            state_dir: None,
            cache_dir: None,
            max_instances: const { NonZeroUsize::new(1000).unwrap() },
            max_queue: 256,
            event_backlog_mib: const { NonZeroU32::new(1024).unwrap() },
            event_retry: Duration::from_secs(60),
            execution_backlog_mib: const { NonZeroU32::new(1024).unwrap() },
            execution_retention: Duration::from_secs(90 * 86_400),
            execution_retention_mib: const { NonZeroU32::new(256).unwrap() },
            max_pooled: policy.max_pooled,
            spare_vmms: 2,
            memory_budget_mib: None,
            memory_wait: Duration::from_secs(10),
            idle: None,
            keep_alive: None,
            keep_dedup: policy.keep_dedup,
            drain: Duration::from_secs(30),
            // Enough for a boot on a loaded, emulated host.
            hang: Duration::from_secs(120),
            metrics_listen: None,
            log_format: LogFormat::Text,
            log_requests: false,
            log_file_mib: 8,
            first_uid: None,
            guest_kernel_args: String::new(),
            client_timeout: Duration::from_secs(30),
            denied_networks: Vec::new(),
            host_ports: Vec::new(),
            private_networks: BTreeMap::new(),
            trust_tenants: false,
            roles: Vec::new(),
            registries: Vec::new(),
            quotas: BTreeMap::new(),
            tls: None,
            s3: None,
            has_delegated_cgroup: false,
            candidates: None,
            baselines: None,
            is_fake: false,
            firecracker: FirecrackerConfig::default(),
        }
    }
}

impl Config {
    /// Reads a TOML file. With no `path`, root reads `INSTALLED` if it exists; others get defaults.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let installed =
            Some(Path::new(INSTALLED)).filter(|it| fcfaas_vmm::host::is_root() && it.exists());
        let Some(path) = path.or(installed) else {
            return Ok(Self::default());
        };
        let read = || {
            let text = fcfaas_package::decode_text(std::fs::read(path)?)?;
            toml::from_str(&text).map_err(|error| anyhow!(reword(&error.to_string())))
        };
        read().with_context(|| format!("cannot use the configuration file {}", path.display()))
    }

    pub fn policy(&self) -> Result<policy::Settings> {
        let total = fcfaas_vmm::host::memory::total_bytes()?;
        let budget = self.memory_budget_mib.map(|mib| u64::from(mib.get()) << 20);
        ensure!(
            budget.is_none_or(|budget| budget <= total),
            "memory_budget_mib is more than this host's {} MiB",
            total >> 20
        );
        let defaults = policy::Settings::default();
        let (idle, keep_alive) = match (self.idle, self.keep_alive) {
            (None, None) => (defaults.idle, defaults.keep_alive),
            (idle, keep_alive) => (
                idle.unwrap_or(SHORT_IDLE),
                keep_alive.unwrap_or(SHORT_KEEP_ALIVE),
            ),
        };
        Ok(policy::Settings {
            // The last fifth of memory is for the kernel, and for whatever else the host runs.
            budget: budget.unwrap_or(total / 5 * 4),
            idle,
            keep_alive: keep_alive.max(idle),
            keep_dedup: self.keep_dedup,
            max_pooled: self.max_pooled,
        })
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        if let Some(dir) = &self.state_dir {
            return Ok(resolve(dir)?);
        }
        if fcfaas_vmm::host::is_root() {
            return Ok("/var/lib/fcfaas".into());
        }
        let states = std::env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .filter(|dir| dir.is_absolute())
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
            .context("this user has no home folder; pass --state-dir")?;
        Ok(states.join("fcfaas"))
    }

    pub fn cache_dir(&self) -> Result<PathBuf> {
        Ok(match &self.cache_dir {
            Some(dir) => resolve(dir)?,
            None => resolve(&fcfaas_rootfs::default_cache_dir()?)?,
        })
    }

    pub fn assets(&self) -> Result<fcfaas_rootfs::Assets> {
        Ok(fcfaas_rootfs::Assets::new(self.cache_dir()?).trying(self.candidates.clone()))
    }
}

pub fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    const TEN_YEARS: f64 = 10.0 * 365.0 * 86_400.0;
    let in_range = |seconds: f64| {
        ensure!(
            (0.001..=TEN_YEARS).contains(&seconds),
            "expected from 0.001 to {TEN_YEARS} seconds"
        );
        Ok(Duration::from_secs_f64(seconds))
    };
    let seconds = f64::deserialize(deserializer)
        .ok()
        .context("expected a number of seconds, without quotes");
    seconds.and_then(in_range).map_err(serde::de::Error::custom)
}

fn some_seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    seconds(input).map(Some)
}

#[cfg(test)]
mod tests {
    use fcfaas_model::catalog::Settings;

    use super::*;

    #[test]
    fn the_nearest_key_is_named() {
        for (typed, meant) in [
            ("max_instance", "max_instances"),
            ("stateDir", "state_dir"),
            ("idle", "idle_seconds"),
            ("memory_budget", "memory_budget_mib"),
            ("firecracker.jailor", "jailer"),
        ] {
            let error = toml::from_str::<Config>(&format!("{typed} = 1")).unwrap_err();
            let message = reword(&error.to_string());
            assert!(message.contains(&format!("one is `{meant}`")), "{message}");
        }
        let error = serde_json::from_str::<Settings>(r#"{"memory": 1}"#).unwrap_err();
        assert!(reword(&error.to_string()).contains("one is `memory_mb` at line 1"));
    }

    #[test]
    fn periods_may_be_whole_or_fractional() {
        let config: Config = toml::from_str("idle_seconds = 0.5\nkeep_dedup_seconds = 7").unwrap();
        assert_eq!(config.idle, Some(Duration::from_millis(500)));
        assert_eq!(config.keep_dedup, Duration::from_secs(7));
    }

    #[test]
    fn the_shipped_file_has_every_key_and_each_can_be_uncommented() {
        let shipped = include_str!("../../../packaging/debian/fcfaas.toml");
        // A commented-out setting has no space after its `#`, whereas prose has.
        let lines = shipped.lines().map(|line| {
            line.strip_prefix('#')
                .filter(|it| !it.starts_with(' '))
                .unwrap_or(line)
        });
        let uncommented = Vec::from_iter(lines).join("\n");
        toml::from_str::<Config>(shipped).unwrap();
        toml::from_str::<Config>(&uncommented).unwrap();
        let listing = toml::from_str::<Config>("unknown = 1").unwrap_err();
        let (_, keys) = listing.message().split_once("one of ").unwrap();
        for key in keys.split(", ").map(|it| it.trim_matches('`')) {
            let forms = [
                format!("\n{key} = "),
                format!("[{key}]"),
                format!("[{key}."),
            ];
            assert!(forms.iter().any(|it| uncommented.contains(it)), "{key}");
        }
    }

    #[test]
    fn senseless_values_and_unknown_keys_are_refused() {
        for text in [
            "idle_seconds = -1",
            "idle_seconds = nan",
            "keep_alive_seconds = 1e300",
            "memory_budget_mib = 0",
            "max_instances = 0",
            "max_instance = 4",
        ] {
            assert!(toml::from_str::<Config>(text).is_err(), "{text}");
        }
    }
}
