//! `/metrics`, for Prometheus. `docs/monitoring.md` explains each metric.

mod page;
mod triggers;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use axum::response::{IntoResponse, Response};
use fcfaas_engine::health::Health;
use fcfaas_engine::instance_table::{InstanceInfo, InstanceState};
use fcfaas_engine::meters::{Failure, Latency};
use fcfaas_engine::usage::{Usage, UsageRecord};
use fcfaas_memory::budget::Accounts;
use fcfaas_model::catalog::Name;
use fcfaas_model::principal::Principal;
use fcfaas_model::start::StartKind;
use fcfaas_model::text::name_of;
use fcfaas_store::{Store, Syncs};
use fcfaas_vmm::background::blocking;
use page::{Labels, Page};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use triggers::TriggerReading;

use super::inspect::load_of;
use super::wire::{BucketInfo, Load};
use super::{Context, Reply};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const SECOND: f64 = 1e6;
/// Only this many pools, those with the most requests, have histograms and series of zeros.
const DETAILED_POOLS: usize = 100;

/// The values for one scrape.
#[derive(Debug)]
struct Reading {
    /// Busiest first.
    pools: Vec<(Labels, Load, Health)>,
    usage: Vec<(Labels, Usage)>,
    instances: Vec<InstanceInfo>,
    triggers: TriggerReading,
    /// For operators only.
    host: Option<HostReading>,
}

#[derive(Debug)]
struct HostReading {
    memory: Accounts,
    latency_us: BTreeMap<StartKind, Latency>,
    free_disk_bytes: u64,
    running_executions: usize,
    syncs: Option<Syncs>,
    bucket: Option<BucketInfo>,
}

pub(super) async fn metrics(
    Context { daemon, .. }: Context,
    principal: Principal,
) -> Reply<Response> {
    let text = blocking(move || {
        let mut instances = daemon.scheduler.instances.list_as_charged();
        instances.retain(|it| principal.sees(&it.tenant));
        let pools = daemon.registry.pools_of(&principal);
        let pools = pools.into_iter().map(|pool| {
            let load = load_of(&pool);
            let health = pool.deployment.health.lock().clone();
            (labels_of(&load), load, health)
        });
        let mut pools = Vec::from_iter(pools);
        pools.sort_by_cached_key(|(_, load, _)| Reverse(load.meters.latency().count()));
        let store: &Store = &daemon.records.store;
        let (free_disk_bytes, _) = store.disk_space()?;
        let host = (principal == Principal::Operator).then(|| HostReading {
            memory: daemon.scheduler.budget.audit(),
            latency_us: daemon.scheduler.latency_us.lock().clone(),
            free_disk_bytes,
            running_executions: daemon.executions.running_count(),
            syncs: store.syncs(),
            bucket: BucketInfo::of(&daemon),
        });
        let (mut registry, mut text) = (Registry::with_prefix("fcfaas"), String::new());
        registry.register_collector(Box::new(Reading {
            usage: usage_of(daemon.scheduler.usage.of(|it| principal.sees(it))),
            triggers: TriggerReading::of(&daemon, &principal),
            pools,
            instances,
            host,
        }));
        encode(&mut text, &registry).map_err(fcfaas_model::Error::host)?;
        Ok(text)
    });
    Ok(([("content-type", OPENMETRICS)], text.await?).into_response())
}

fn usage_of(tenants: BTreeMap<String, UsageRecord>) -> Vec<(Labels, Usage)> {
    let mut all = Vec::new();
    for (tenant, record) in tenants {
        for (kind, by_name) in [
            ("function", record.functions),
            ("workflow", record.workflows),
        ] {
            let labels = |name| Labels::of("tenant", &tenant).and(kind, Name::new(name, &tenant));
            all.extend(by_name.iter().map(|(name, &usage)| (labels(name), usage)));
        }
    }
    all
}

fn labels_of(load: &Load) -> Labels {
    let name = Name::new(&load.name, &load.tenant);
    match load.is_workflow {
        true => Labels::of("workflow", name),
        false => Labels::of("function", name).and("version", load.version),
    }
}

impl Collector for Reading {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(encoder);
        self.requests(page)?;
        self.rewinds(page)?;
        self.memory(page)?;
        self.triggers.encode(page)?;
        self.host.as_ref().map_or(Ok(()), |host| host.encode(page))
    }
}

impl Reading {
    /// A value for each pool that is shown in detail.
    fn each<'r, T>(&'r self, value: impl Fn(&'r Load) -> T) -> impl Iterator<Item = (Labels, T)> {
        let detailed = self.pools.iter().take(DETAILED_POOLS);
        detailed.map(move |(labels, load, _)| (labels.clone(), value(load)))
    }

    /// A number for every pool, except the zeros of those that are not shown in detail.
    fn numbers(&self, value: impl Fn(&Load) -> u64) -> impl Iterator<Item = (Labels, u64)> {
        let all = self.pools.iter().enumerate();
        all.filter_map(move |(rank, (labels, load, _))| {
            let number = value(load);
            (rank < DETAILED_POOLS || number > 0).then(|| (labels.clone(), number))
        })
    }

    fn requests(&self, page: &mut Page) -> fmt::Result {
        let by_start = |count| {
            self.pools.iter().take(count).flat_map(|(labels, load, _)| {
                (load.meters.latency_us.iter()).map(|(start, it)| (labels.and("start", start), it))
            })
        };
        let counts = by_start(usize::MAX).map(|(labels, it)| (labels, it.count()));
        page.counter("requests", "Requests answered, by kind of start", counts)?;
        page.histogram(
            "request_seconds",
            "Time from a request's arrival at its queue to its answer",
            SECOND,
            by_start(DETAILED_POOLS),
        )?;
        // Include counts of zero, so that Prometheus sees the first failure as an increase.
        let failures = Failure::ALL.into_iter().flat_map(|cause| {
            let counts =
                self.numbers(move |it| it.meters.failures.get(&cause).copied().unwrap_or(0));
            counts.map(move |(labels, count)| (labels.and("cause", name_of(&cause)), count))
        });
        page.counter("failures", "Requests that had no result", failures)?;
        page.gauge(
            "running_requests",
            "Requests that have an instance, or start one",
            self.numbers(|it| it.running as u64),
        )?;
        let queued = self.numbers(|it| it.queued as u64);
        page.gauge("queued_requests", "Requests that wait", queued)?;
        let requests = self
            .usage
            .iter()
            .map(|(labels, it)| (labels.clone(), it.requests));
        page.counter("usage_requests", "Requests run, through restarts", requests)?;
        let time = self
            .usage
            .iter()
            .map(|(labels, it)| (labels.clone(), it.gb_seconds()));
        page.fractional_counter(
            "usage_gb_seconds",
            "Memory setting times duration, through restarts",
            time,
        )
    }

    fn rewinds(&self, page: &mut Page) -> fmt::Result {
        let times = || {
            self.each(|it| &it.meters.rewind_us)
                .filter(|(_, it)| it.count() > 0)
        };
        let pages = self
            .each(|it| &it.meters.rewind_pages)
            .filter(|(_, it)| it.count() > 0);
        let counts = times().map(|(labels, it)| (labels, it.count()));
        page.counter("rewinds", "Requests undone", counts)?;
        page.histogram("rewind_seconds", "The time of a rewind", SECOND, times())?;
        page.histogram(
            "rewind_pages",
            "The pages that a rewind restored",
            1.0,
            pages,
        )?;
        let taints = self.pools.iter().flat_map(|(labels, _, health)| {
            (health.taints.iter()).map(|(cause, &count)| (labels.and("cause", cause), count))
        });
        page.counter(
            "taints",
            "Instances replaced because a request could not be undone",
            taints,
        )
    }

    fn memory(&self, page: &mut Page) -> fmt::Result {
        let by_state = |value: fn(&InstanceInfo) -> u64| {
            InstanceState::ALL.map(|state| {
                let instances = self.instances.iter().filter(|it| it.state == state);
                let total = instances.map(value).sum();
                (Labels::of("state", name_of(&state)), total)
            })
        };
        page.gauge("instances", "Instances", by_state(|_| 1))?;
        page.gauge(
            "instance_bytes",
            "Bytes charged for instances' VMs or patches",
            by_state(InstanceInfo::held_bytes),
        )?;
        let stored = self.each(|it| it.stored_bytes);
        page.gauge("snapshot_bytes", "Bytes held for a snapshot", stored)?;
        let by_instances = self.instances.iter().map(InstanceInfo::saved_bytes).sum();
        let by_snapshots = self.pools.iter().map(|(_, it, _)| it.saved_bytes()).sum();
        let saved = [("instances", by_instances), ("snapshots", by_snapshots)];
        page.gauge(
            "saved_bytes",
            "Bytes saved by holding patches instead of pages",
            saved.map(|(of, it)| (Labels::of("of", of), it)),
        )
    }
}

impl HostReading {
    fn encode(&self, page: &mut Page) -> fmt::Result {
        let (memory, only) = (self.memory, |value| [(Labels::default(), value)]);
        let budget = only(memory.budget_bytes);
        page.gauge("budget_bytes", "The memory budget", budget)?;
        let uses = [
            ("shared", memory.shared_bytes),
            ("guests", memory.charged_bytes),
        ];
        page.gauge(
            "budget_used_bytes",
            "Bytes of the memory budget in use or reserved",
            uses.map(|(by, it)| (Labels::of("by", by), it)),
        )?;
        page.gauge(
            "budget_wanted_bytes",
            "Bytes of memory that waiting requests need",
            only(memory.wanted_bytes),
        )?;
        let paused = only(memory.paused_requests);
        page.gauge(
            "paused_requests",
            "Running requests that wait for memory",
            paused,
        )?;
        let by_start = self
            .latency_us
            .iter()
            .map(|(start, it)| (Labels::of("start", start), it));
        page.histogram(
            "host_request_seconds",
            "As request_seconds, over all functions and workflows",
            SECOND,
            by_start,
        )?;
        page.gauge(
            "disk_free_bytes",
            "Free bytes on the state folder's disk",
            only(self.free_disk_bytes),
        )?;
        let held = only(fcfaas_vmm::host::memory::held_by_daemon());
        page.gauge("daemon_bytes", "The daemon's own memory", held)?;
        let descriptors =
            only(std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64);
        page.gauge("daemon_descriptors", "The daemon's open files", descriptors)?;
        let running = only(self.running_executions as u64);
        page.gauge(
            "executions_running",
            "Stored executions that have not ended",
            running,
        )?;
        if let Some(Syncs { writes, syncs }) = self.syncs {
            page.counter(
                "execution_writes",
                "Writes of executions' records",
                only(writes),
            )?;
            page.counter(
                "execution_syncs",
                "Syncs of the disk for those writes",
                only(syncs),
            )?;
        }
        let Some(bucket) = &self.bucket else {
            return Ok(());
        };
        let reachable = only(bucket.is_reachable.into());
        page.gauge("bucket_reachable", "1 if the bucket answers", reachable)?;
        let cluster = bucket.cluster;
        for (name, help, value) in [
            (
                "cluster_lease",
                "1 if this host has its lease",
                cluster.has_lease.into(),
            ),
            (
                "cluster_hosts",
                "Active hosts that share the bucket",
                cluster.hosts,
            ),
            (
                "cluster_silent_hosts",
                "Active hosts that do not answer this one",
                cluster.silent_hosts,
            ),
        ] {
            page.gauge(name, help, only(value as u64))?;
        }
        page.counter(
            "bucket_fetched_bytes",
            "Bytes read from the bucket",
            only(bucket.fetched_bytes),
        )?;
        page.counter(
            "bucket_uploaded_bytes",
            "Bytes written to the bucket",
            only(bucket.uploaded_bytes),
        )
    }
}
