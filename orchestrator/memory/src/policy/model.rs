//! The policy's inputs and outputs.

use std::time::Duration;

use super::Demand;

/// The operator's choices for the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    /// The bytes that everything together may hold or have reserved.
    pub budget: u64,
    /// After this long unused, a warm instance may be deduplicated and a merged file released.
    pub idle: Duration,
    /// The longest that an instance stays warm unused, unless [`Goal::min_warm`] holds it.
    pub keep_alive: Duration,
    /// How long after `idle` an unused, deduplicated instance is kept.
    pub keep_dedup: Duration,
    /// The most pooled VMs for each function.
    pub max_pooled: usize,
}

impl Default for Settings {
    /// The daemon's periods, with no limit on memory. Memory that nothing else needs stays in use.
    fn default() -> Self {
        Self {
            budget: u64::MAX,
            idle: Duration::from_secs(86_400),
            keep_alive: Duration::from_secs(86_400),
            keep_dedup: Duration::from_secs(3600),
            max_pooled: 4,
        }
    }
}

impl Settings {
    /// The shortest of the periods.
    pub fn shortest_period(&self) -> Duration {
        self.idle.min(self.keep_alive)
    }
}

/// The operator's choices for one function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Goal {
    /// A bound on the mean time that a request waits for its instance to start.
    pub latency_target: Option<Duration>,
    /// Instances that are kept running, busy ones included.
    pub min_warm: usize,
}

/// The time that each kind of start takes for one function, and the memory that each state holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Costs {
    /// A start from a pooled VM.
    pub pooled: Duration,
    /// A start from [`Tier::Merged`].
    pub clone: Duration,
    /// A start from a deduplicated instance.
    pub wake: Duration,
    /// A start from [`Tier::Patches`].
    pub unpack: Duration,
    /// A start from [`Tier::Disk`].
    pub load: Duration,
    /// Bytes reserved for an instance that starts.
    pub running_bytes: u64,
    /// Bytes held by a warm instance.
    pub warm_bytes: u64,
    /// Bytes held by a pooled VM.
    pub pooled_bytes: u64,
    /// Bytes held by a deduplicated instance.
    pub deduplicated_bytes: u64,
    /// The size of the snapshot's merged file.
    pub merged_bytes: u64,
    /// The size of the snapshot's patches, which stay in memory while the merged file exists too.
    pub patches_bytes: u64,
}

/// Where a function's snapshot is held, from the fastest to start to the slowest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// In memory, as a file that clones map, and as patches.
    Merged,
    /// In memory as patches only.
    #[default]
    Patches,
    /// On disk only.
    Disk,
}

/// The state of an instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// Serving a request, or otherwise not to be touched.
    Busy,
    /// Running and free.
    Warm,
    /// Started ahead of need, and yet to run any of its function's code.
    Pooled,
    /// Held as patches, with no VMM.
    Deduplicated,
}

/// One instance or pooled VM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instance {
    /// Unique within its function.
    pub id: u64,
    /// Its current state.
    pub state: State,
    /// The time since its last request ended, or since it was created.
    pub unused_for: Duration,
    /// The bytes that dropping it would free.
    pub bytes: u64,
    /// Whether it keeps caches between requests, which dropping it would lose.
    pub has_state: bool,
    /// Whether its backend can deduplicate it.
    pub can_deduplicate: bool,
}

/// One function, as it is now.
#[derive(Debug, Clone, Default)]
pub struct Function {
    /// The operator's latency target and minimum of warm instances.
    pub goal: Goal,
    /// Its recent requests.
    pub demand: Demand,
    /// Its measured times and sizes.
    pub costs: Costs,
    /// Where its snapshot is.
    pub tier: Tier,
    /// The time since its last request ended, or since it was deployed.
    pub unused_for: Duration,
    /// Whether each instance serves one request only.
    pub single_use: bool,
    /// The policy adds no instance beyond this number, pooled VMs included.
    pub max_instances: usize,
    /// Its instances in any order, including any that are still being started.
    pub instances: Vec<Instance>,
}

/// The host's memory use and demand at the time of a plan.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Host {
    /// The current time, on the clock that [`Demand`] was given.
    pub now: Duration,
    /// Bytes held or reserved.
    pub used: u64,
    /// Bytes that waiting requests need.
    pub wanted: u64,
    /// The part of `wanted` that the first waiting request needs.
    pub wanted_first: u64,
    /// The sum of all functions' [`Function::expected_bytes`].
    pub expected: u64,
    /// Whether memory is being freed now. Freeing briefly needs extra memory.
    pub is_freeing: bool,
    /// The bytes of instances that are being deduplicated, which `used` leaves out.
    pub deduplicating: u64,
}

/// A step for one function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Action {
    /// The function's index in the list that was given to `plan`.
    pub function: usize,
    /// The step to take.
    pub step: Step,
}

/// One change to a function's instances or snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Turn this warm instance into patches.
    Deduplicate(u64),
    /// End this instance or pooled VM.
    Drop(u64),
    /// Load one more VM into the pool.
    AddPooled,
    /// Wake a deduplicated instance that has state; failing that, start one more.
    AddWarm,
    /// Free the merged file. After the steps before this one, no VM maps it.
    ReleaseMerged,
    /// Free the snapshot's patches. After the steps before this one, there is no instance.
    Unload,
}
