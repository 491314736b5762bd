//! Commands and flags. Their comments are the help text.

mod triggers;
mod workflow;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use fcfaas_model::catalog::{DEFAULT_TENANT, Isolation};
use fcfaas_network::Policy;
use fcfaas_package::PackOptions;
use fcfaas_protocol::RuntimeName;
use fcfaas_vmm::backend::BackendChoice;
use serde_json::{Map, Value, json};
pub use triggers::*;
pub use workflow::*;

use fcfaas_config::Config;

/// Runs AWS Lambda functions in Firecracker microVMs
#[derive(Debug, Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 success, 1 the function or workflow failed, 2 anything else."
)]
pub struct Args {
    /// The daemon's address
    #[arg(long, global = true, env = "FCFAAS_ENDPOINT", value_name = "URL")]
    #[arg(default_value = "http://127.0.0.1:9001", display_order = 100)]
    pub endpoint: String,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show what this host can run, and how to fix the rest
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        host: HostArgs,
    },
    /// Build the guest assets now, rather than at first need; or take your own
    Setup(SetupArgs),
    /// Run the daemon
    Serve(ServeArgs),
    /// Create a function, or replace it without dropping a request
    Deploy(DeployArgs),
    /// Run a deployed function, or a package without a daemon
    Invoke(InvokeArgs),
    /// List the functions
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the instances
    Ps {
        /// Keep showing load, latency, memory and instances, until Ctrl-C
        #[arg(short, long, conflicts_with = "json")]
        watch: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Deploy, run, list or delete Step Functions workflows
    #[command(subcommand)]
    Workflow(WorkflowAction),
    /// Print a function's or a workflow's recent output
    Logs(LogsArgs),
    /// Show each tenant's requests and GB-seconds, and its quotas
    Usage {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List a function's asynchronous events that wait, run or have failed
    Events(EventsArgs),
    /// Send an SQS queue's messages to a function
    #[command(subcommand)]
    Queue(QueueAction),
    /// Run a function or a workflow at set times
    #[command(subcommand)]
    Schedule(ScheduleAction),
    /// Print an address and a new token with which an S3 server can notify a function
    Webhook(WebhookArgs),
    /// Print a function's URL, which is created if need be
    Url(UrlArgs),
    /// Print the rules that a function's connections are judged by
    Network {
        /// The function
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Create, list or revoke the daemon's access keys
    Key(KeyArgs),
    /// Delete a function
    Delete {
        /// The function
        name: String,
    },
    /// Deduplicate a function's or a workflow's idle instances, and its snapshot, now
    Dedup {
        /// The function, or else the workflow
        name: String,
    },
    /// Start copies of a live instance, with its present state
    Fork {
        /// The instance, as `ps` shows it
        instance: String,
        /// How many copies
        #[arg(long, value_name = "N", default_value = "1")]
        count: NonZeroUsize,
    },
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, for `man -l -`
    Man,
    /// Measure this host, and write a report; or run one benchmark
    Bench(Box<fcfaas_bench::Bench>),
}

#[derive(Debug, clap::Args)]
pub struct HostArgs {
    /// What runs the guests [default: auto]
    #[arg(long, env = "FCFAAS_BACKEND")]
    pub backend: Option<BackendChoice>,
    /// Where guest assets are kept; daemons can share it
    #[arg(long, env = "FCFAAS_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// A TOML file of settings, which flags and the environment override [default for root:
    /// /etc/fcfaas/fcfaas.toml, if it exists]
    #[arg(long, env = "FCFAAS_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl HostArgs {
    pub fn config(&self) -> Result<Config> {
        let config = Config::load(self.config.as_deref())?;
        Ok(Config {
            backend: self.backend.unwrap_or(config.backend),
            cache_dir: self.cache_dir.clone().or(config.cache_dir),
            ..config
        })
    }
}

#[derive(Debug, clap::Args)]
pub struct SetupArgs {
    /// Also build this runtime's image, or with --root name what that has; repeat it for more
    #[arg(long = "runtime", value_name = "RUNTIME")]
    pub runtimes: Vec<RuntimeName>,
    /// Take the kernel, root file system and agent in a Buildroot's output folder
    #[arg(long, value_name = "DIR")]
    pub buildroot: Option<PathBuf>,
    /// Take a vmlinux or a bzImage
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
    /// Take a folder, a tar, or an image in erofs, ext4 or squashfs
    #[arg(long, value_name = "PATH")]
    pub root: Option<PathBuf>,
    /// Take a static agent that was built from this version's source
    #[arg(long, value_name = "FILE")]
    pub agent: Option<PathBuf>,
    /// Go back to the stock assets
    #[arg(long)]
    pub stock: bool,
    /// Boot the assets in use, and show their memory and what they lack
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub host: HostArgs,
}

#[derive(Debug, clap::Args)]
pub struct ServeArgs {
    /// An address and a port; beyond loopback it needs access keys [default: 127.0.0.1:9001]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// Where functions and snapshots are kept
    #[arg(long, env = "FCFAAS_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Keep the guests in this process's cgroup, which systemd or a container has delegated to it
    #[arg(long, env = "FCFAAS_DELEGATED_CGROUP", value_parser = clap::builder::BoolishValueParser::new())]
    pub delegated_cgroup: bool,
    #[command(flatten)]
    pub host: HostArgs,
}

impl ServeArgs {
    pub fn config(self) -> Result<Config> {
        let config = self.host.config()?;
        Ok(Config {
            listen: self.listen.unwrap_or(config.listen),
            state_dir: self.state_dir.or(config.state_dir),
            has_delegated_cgroup: self.delegated_cgroup,
            ..config
        })
    }
}

#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
pub struct DeployArgs {
    /// Letters, digits, - and _
    pub name: String,
    /// A file, a folder, a zip or an image archive
    pub path: PathBuf,
    #[command(flatten)]
    pub package: PackageArgs,
    /// Remove an environment variable; repeat it for more
    #[arg(long, value_name = "KEY")]
    pub unset_env: Vec<String>,
    /// Give each setting that is not named its default, rather than keep it
    #[arg(long)]
    pub reset: bool,
    /// What separates one request from the next [default: rewind]
    #[arg(long)]
    pub isolation: Option<Isolation>,
    /// Share all of init, as Lambda's SnapStart does; the function must reseed and reconnect
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub snap_start: Option<bool>,
    /// The format of its log [default: Text]
    #[arg(long, value_name = "FORMAT", value_parser = ["Text", "JSON"], ignore_case = true)]
    pub log_format: Option<String>,
    /// The least level that is logged, in the JSON format [default: INFO]
    #[arg(long, value_name = "LEVEL", value_parser = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"], ignore_case = true)]
    pub log_level: Option<String>,
    /// An event to run before the checkpoint; its side effects are real [default: the
    /// package's fcfaas-warmup.json]
    #[arg(long, value_name = "JSON")]
    pub warmup: Option<String>,
    /// How often to run the warm-up [default: until its time settles]
    #[arg(long, value_name = "N")]
    pub warmup_count: Option<u32>,
    /// Run init again once its checkpoint is this old [default: 10800 if init uses the network]
    #[arg(long, value_name = "SECONDS")]
    pub max_age: Option<u32>,
    /// Instances to keep running, as far as the memory budget allows [default: 0]
    #[arg(long, value_name = "N")]
    pub min_warm: Option<u32>,
    /// Keep instances warm for longer where the mean wait for a start would exceed this
    #[arg(long, value_name = "MS")]
    pub latency_target: Option<u32>,
    /// Whose function it is [default: the key's tenant, or the one who has it already]
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, clap::Args)]
pub struct InvokeArgs {
    /// A deployed function, perhaps with :VERSION or :ALIAS; or a package (write ./folder)
    #[arg(value_name = "NAME|PATH")]
    pub target: String,
    #[command(flatten)]
    pub input: InputArgs,
    /// Queue the event, and print its request id rather than wait for a result
    #[arg(long = "async")]
    pub is_async: bool,
    #[command(flatten, next_help_heading = "For a PATH")]
    pub package: PackageArgs,
    #[command(flatten)]
    pub host: HostArgs,
}

#[derive(Debug, clap::Args)]
pub struct InputArgs {
    /// The input [default: {}]
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    pub data: Option<String>,
    /// A file that holds the input; - reads standard input
    #[arg(long, value_name = "FILE", conflicts_with = "data")]
    pub file: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct KeyArgs {
    #[command(subcommand)]
    pub action: KeyAction,
    /// The daemon's state folder
    #[arg(long, global = true, env = "FCFAAS_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The daemon's configuration file, if that names its state folder
    #[arg(long, global = true, env = "FCFAAS_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub enum KeyAction {
    /// Create a key; from the first on, every request must be signed
    Create {
        /// Whose functions it sees
        #[arg(long, value_name = "NAME", default_value = DEFAULT_TENANT)]
        tenant: String,
        /// Let it see every tenant's
        #[arg(long, conflicts_with = "tenant")]
        operator: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the keys, without their secrets
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Refuse a key from the next request on
    Revoke {
        /// The key, as `list` shows it
        id: String,
    },
}

#[derive(Debug, clap::Args)]
pub struct EventsArgs {
    /// The function
    pub name: String,
    /// Print JSON, with the events themselves
    #[arg(long, group = "action")]
    pub json: bool,
    /// Queue the failed ones again
    #[arg(long, group = "action")]
    pub retry: bool,
    /// Delete the failed ones
    #[arg(long, group = "action")]
    pub discard: bool,
    /// Delete all, the waiting ones too
    #[arg(long, group = "action")]
    pub discard_all: bool,
}

#[derive(Debug, clap::Args)]
pub struct LogsArgs {
    /// The function, or else the workflow
    pub name: String,
    /// Keep printing as more comes
    #[arg(short, long)]
    pub follow: bool,
    /// Only lines from this time on, such as 15m for 15 minutes ago, or 2027-01-31T08:00
    #[arg(long, value_name = "TIME", value_parser = super::logs::parse_time)]
    pub since: Option<jiff::Timestamp>,
    /// Only lines from before this time
    #[arg(long, value_name = "TIME", value_parser = super::logs::parse_time, conflicts_with = "follow")]
    pub until: Option<jiff::Timestamp>,
    /// Only this request's lines
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct UrlArgs {
    /// The function, perhaps with :ALIAS
    pub name: String,
    /// The form of the function's events [at first: 2.0]
    #[arg(long, value_name = "VERSION", value_parser = ["1.0", "2.0"])]
    pub payload_format: Option<String>,
    /// Whether responses are streamed [at first: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub stream: Option<bool>,
    /// Whether requests must be signed, once there are access keys [at first: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub signed: Option<bool>,
    /// Delete the URL
    #[arg(long, conflicts_with_all = ["payload_format", "stream", "signed"])]
    pub delete: bool,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct PackageArgs {
    /// python3, nodejs or provided, or Lambda's name of a version [default: inferred]
    #[arg(long)]
    runtime: Option<RuntimeName>,
    /// The function to call [default: inferred]
    #[arg(long, value_name = "MODULE.FUNCTION")]
    handler: Option<String>,
    /// The memory limit [default: 128]
    #[arg(long, value_name = "MB")]
    memory: Option<u32>,
    /// The limit on each request [default: 30]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
    /// An environment variable; repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// Virtual CPUs of each instance [default: 1]
    #[arg(long, value_name = "N")]
    vcpus: Option<u32>,
    /// The size of /tmp [default: 512]
    #[arg(long, value_name = "MB")]
    tmp: Option<u32>,
    /// The function's AWS_REGION [default: us-east-1]
    #[arg(long)]
    region: Option<String>,
    /// A folder or a zip for /opt, or a published layer's ARN; repeat it for more
    #[arg(long = "layer", value_name = "PATH|ARN")]
    pub layers: Vec<String>,
    /// Where it may connect: open (the public internet), off, or a list such as "host:5432 10.1.0.0/16 *.example.com:443" [default: open]
    #[arg(long, value_name = "WORDS")]
    network: Option<Policy>,
    /// The role whose AWS credentials it gets, from the daemon's configuration
    #[arg(long, value_name = "NAME|ARN")]
    role: Option<String>,
    /// Do not install a folder's requirements.txt or package.json
    #[arg(long)]
    no_install: bool,
}

impl PackageArgs {
    pub fn pack_options(&self) -> PackOptions {
        PackOptions {
            runtime: self.runtime,
            handler: self.handler.clone(),
            earlier: None,
            install: !self.no_install,
        }
    }

    /// The settings that were given, as `Settings::changed_by` takes them.
    pub fn changes(&self) -> Map<String, Value> {
        given(json!({
            "runtime": self.runtime,
            "handler": self.handler,
            "memory_mb": self.memory,
            "timeout_seconds": self.timeout,
            "vcpus": self.vcpus,
            "env": BTreeMap::from_iter(self.env.clone()),
            "network": self.network,
            "role": self.role,
            "tmp_mb": self.tmp,
            "region": self.region,
        }))
    }
}

impl DeployArgs {
    /// The settings that were given, as `Settings::changed_by` takes them.
    pub fn changes(&self) -> Map<String, Value> {
        let mut changes = self.package.changes();
        changes.extend(given(json!({
            "isolation": self.isolation,
            "warmup": self.warmup,
            "warmup_count": self.warmup_count,
            "max_age_seconds": self.max_age,
            "min_warm": self.min_warm,
            "latency_target_ms": self.latency_target,
            "tenant": self.tenant,
        })));
        for name in &self.unset_env {
            changes["env"][name] = Value::Null;
        }
        changes
    }

    /// The `LoggingConfig` fields that were given, spelled as Lambda spells them.
    pub fn logging_changes(&self) -> Map<String, Value> {
        let is_json = |it: &String| it.eq_ignore_ascii_case("json");
        let format = (self.log_format.as_ref()).map(|it| if is_json(it) { "JSON" } else { "Text" });
        let level = self.log_level.as_ref().map(|it| it.to_uppercase());
        given(json!({"LogFormat": format, "ApplicationLogLevel": level}))
    }
}

/// The fields of an object that are not null.
fn given(object: Value) -> Map<String, Value> {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    fields
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.replacen("localhost:", "127.0.0.1:", 1).parse();
    address.map_err(|_| "write an address and a port, such as 127.0.0.1:9001")
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
