//! A whole host on the fake backend, and short ways to use it.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fcfaas_control::executions::ExecutionLimits;
use fcfaas_control::keys::Keys;
use fcfaas_control::{Control, Options};
use fcfaas_engine::answer::Answer;
use fcfaas_engine::instance_table::InstanceState;
use fcfaas_engine::launcher::Launcher;
use fcfaas_engine::network::{HostNetwork, NetworkRules};
use fcfaas_engine::request::Request;
use fcfaas_engine::scheduler::PoolLimits;
use fcfaas_fake::{Counters, FakeBackend, FakeImages, PATIENCE};
use fcfaas_memory::budget::Budget;
use fcfaas_memory::policy;
use fcfaas_model::Result;
use fcfaas_model::catalog::{
    FunctionRecord, Name, Settings, Target, Version, WorkflowRecord, new_id,
};
use fcfaas_package::{PackOptions, pack};
use fcfaas_store::Store;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub const MEMORY_WAIT: Duration = Duration::from_secs(10);
pub const IDLE: Duration = Duration::from_secs(20);
pub const KEEP_DEDUPLICATED: Duration = Duration::from_secs(60);
pub const RETENTION_BYTES: u64 = 1 << 20;
/// Tokio moves a paused clock to the next timer even while a socket has data. A timer this near
/// keeps time-outs from firing on a guest that has answered.
const TICK: Duration = Duration::from_millis(2);

pub struct Host {
    pub control: Control,
    counters: Arc<Counters>,
    stopping: CancellationToken,
    folder: TempDir,
}

impl Host {
    pub async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    /// A host on which only memory limits a function's instances.
    pub async fn with_budget(mib: u64) -> Self {
        Self::start_with(|it| {
            it.policy.budget = mib << 20;
            (it.pools.max_instances, it.pools.max_queue) = (1000, 256);
        })
        .await
    }

    pub async fn start_with(configure: impl FnOnce(&mut Options)) -> Self {
        let (folder, counters) = (tempfile::tempdir().unwrap(), Arc::<Counters>::default());
        let (state_dir, scratch) = (folder.path().join("state"), folder.path().join("scratch"));
        fs::create_dir(&scratch).unwrap();
        let mut options = Options {
            state_dir: state_dir.clone(),
            policy: policy::Settings {
                budget: 64 << 30,
                idle: IDLE,
                keep_alive: IDLE,
                keep_dedup: KEEP_DEDUPLICATED,
                max_pooled: 0,
            },
            pools: PoolLimits {
                max_instances: 4,
                max_queue: 2,
            },
            executions: ExecutionLimits {
                max_running: 4,
                backlog_bytes: 1 << 20,
                retention: Duration::from_secs(3600),
                retention_bytes: RETENTION_BYTES,
                drain: Duration::from_secs(30),
            },
            quotas: Default::default(),
            event_backlog_bytes: 1 << 20,
            event_retry: Duration::from_secs(60),
            logs_requests: false,
            log_file_bytes: 0,
            bucket: None,
        };
        configure(&mut options);
        let launcher = Launcher::new(
            Arc::new(FakeBackend(counters.clone())),
            Arc::new(fcfaas_vmm::host::Host::in_folder(&scratch, PATIENCE).unwrap()),
            HostNetwork::new(NetworkRules::default()).unwrap().0,
            Box::new(FakeImages),
            None,
        );
        let budget = Budget::new(options.policy.budget, MEMORY_WAIT, || 0);
        let (store, keys) = (Store::open(&state_dir).unwrap(), Keys::watch(&state_dir));
        let control = Control::open(options, launcher, store, keys.into(), budget).unwrap();
        let stopping = CancellationToken::new();
        tokio::spawn(control.watch_guests());
        control.start(&stopping).await.unwrap();
        tokio::spawn(async {
            loop {
                sleep(TICK).await;
            }
        });
        Self {
            control,
            counters,
            stopping,
            folder,
        }
    }

    /// `settings` are changes to the default ones, as `fcfaas deploy` sends them.
    pub async fn try_deploy(&self, function: &str, settings: Value) -> Result<()> {
        let source = self.folder.path().join("app.py");
        fs::write(&source, "def handler(event, context): ...").unwrap();
        let options = PackOptions {
            runtime: None,
            handler: None,
            earlier: None,
            install: false,
        };
        let zip = pack(&source, &options, &|_| {}).unwrap();
        let (code, _lease) = self.control.records.store_code(zip, |_| Ok(())).await?;
        let settings = Settings::default().changed_by(serde_json::from_value(settings)?)?;
        let (name, version) = (name(function), Version::new(code, settings));
        let deploy = self
            .control
            .deployer
            .deploy(&name, version, None, |old, version| {
                Ok(old.unwrap_or_else(|_| FunctionRecord::new(name.clone(), version.clone())))
            });
        deploy.await.map(drop)
    }

    pub async fn deploy(&self, function: &str, settings: Value) {
        self.try_deploy(function, settings).await.unwrap();
    }

    /// A workflow with one task, which names `function`.
    pub async fn deploy_workflow(&self, workflow: &str, function: &str) -> WorkflowRecord {
        let resource = format!("arn:aws:lambda:us-east-1:000000000000:function:{function}");
        let task = json!({"Type": "Task", "Resource": resource, "End": true});
        let definition = json!({"StartAt": "Only", "States": {"Only": task}});
        let record = WorkflowRecord::new(name(workflow), definition.to_string());
        let deployed = self.control.deployer.deploy_workflow(record).await.unwrap();
        deployed.entry.record.clone()
    }

    pub async fn try_invoke(&self, function: &str, event: Value) -> Result<Answer> {
        self.control
            .invoker
            .invoke(&target(function), request(&event))
            .await
    }

    pub async fn invoke(&self, function: &str) -> Answer {
        self.try_invoke(function, json!({})).await.unwrap()
    }

    pub async fn try_send(&self, function: &str, event: Value) -> Result<()> {
        self.control
            .events
            .accept(target(function), request(&event))
            .await
    }

    /// How many of the function's requests run.
    pub fn running(&self, function: &str) -> usize {
        let entry = self.control.registry.function(&name(function)).unwrap();
        entry.all_pools().iter().map(|it| it.load().0).sum()
    }

    pub async fn states(&self, function: &str) -> Vec<InstanceState> {
        let all = self.control.scheduler.instances.list().await.unwrap();
        let own = all.into_iter().filter(|it| it.function == function);
        own.map(|it| it.state).collect()
    }

    pub fn log(&self, function: &str) -> Vec<String> {
        let entry = self.control.registry.function(&name(function)).unwrap();
        entry
            .log
            .reader()
            .take()
            .into_iter()
            .map(|line| line.text)
            .collect()
    }

    pub fn guests(&self) -> u64 {
        self.counters.guests.load(Relaxed)
    }

    /// The most memory that guests have held together.
    pub fn peak_bytes(&self) -> u64 {
        self.counters.peak_bytes.load(Relaxed)
    }

    pub fn inits(&self) -> u64 {
        self.counters.inits.load(Relaxed)
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.control.scheduler.budget.audit().charged_bytes
    }

    pub async fn shut_down(&self) {
        self.stopping.cancel();
        self.control.drain().await;
    }
}

/// `text` is `NAME` or `NAME+TENANT`.
pub fn name(text: &str) -> Name {
    text.to_owned().into()
}

pub fn target(function: &str) -> Target {
    Target {
        name: name(function),
        qualifier: None,
    }
}

pub fn request(event: &Value) -> Request {
    Request {
        id: new_id(),
        event: event.to_string().into(),
        ..Request::default()
    }
}

/// How many requests the instance has had since it was last rewound.
pub fn count(answer: &Answer) -> u64 {
    serde_json::from_slice(&answer.payload).unwrap()
}

pub async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}
