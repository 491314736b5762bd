//! Starts a guest's sandboxes, reads their messages, and readies them for the next execution.

mod threads;

use std::collections::HashMap;
use std::time::Instant;

use fcfaas_protocol::network::Station;
use fcfaas_protocol::workflow::{Capacity, MAX_MEMBERS, Member};
use fcfaas_protocol::{Checkpoint, Credentials, Loaded, RewindReport, Sharing, Status, Tracker};
use rustix::event::{PollFd, PollFlags};
use zeroize::Zeroizing;

use super::function::{LocalFunction, Results, StartFailure};
use super::lanes::{self, Lanes};
use super::sandbox_handle::{SandboxHandle, State};
use super::spawner::{Agent, SandboxConfig, Spawner};
use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::network::Interface;
use crate::platform::Layout;
use crate::waiter::Waiter;

/// The most sandboxes at a time.
const MAX_LIVE_SANDBOXES: usize = 128;

pub(super) struct SandboxManager {
    pub functions: Vec<LocalFunction>,
    pub lanes: Option<Lanes>,
    pub capacity: Capacity,
    pub results: Results,
    /// The index in `functions` of each name that tasks may call.
    pub by_name: HashMap<String, usize>,
    /// Every station that has had a sandbox. Its index is the offset of its user id.
    stations: Vec<Station>,
    spawner: Spawner,
    layout: Layout,
    buffer: Box<[u8]>,
}

impl SandboxManager {
    pub fn new(layout: &Layout, agent: Agent, channel: &mut Channel) -> Result<Self> {
        Ok(Self {
            spawner: Spawner::start(layout, agent, channel)?,
            layout: layout.clone(),
            functions: Vec::new(),
            lanes: None,
            capacity: Capacity::default(),
            results: Results::default(),
            by_name: HashMap::new(),
            stations: Vec::new(),
            buffer: vec![0; 64 * 1024].into(),
        })
    }

    pub fn add_function(&mut self, member: Member) -> Result<()> {
        if self.functions.len() == MAX_MEMBERS {
            return Err(Error::OutOfTurn("too many functions"));
        }
        for name in &member.names {
            self.by_name.insert(name.clone(), self.functions.len());
        }
        self.functions.push(LocalFunction::new(member));
        Ok(())
    }

    pub fn set_credentials(&mut self, index: u8, credentials: Credentials) -> Result<()> {
        let function = self.functions.get_mut(usize::from(index));
        let function = function.ok_or(Error::OutOfTurn("credentials for no function"))?;
        function.credentials = Some(Zeroizing::new(credentials));
        let of_lanes = self
            .lanes
            .iter_mut()
            .flat_map(|it| &mut it.process.sandboxes);
        for sandbox in function.sandboxes.iter_mut().chain(of_lanes) {
            sandbox.has_credentials = false;
        }
        Ok(())
    }

    /// Runs every init. A function that cannot run here is left to the host, with a warning.
    pub fn load(&mut self, capacity: Capacity, waiter: &mut Waiter) -> Result<Loaded> {
        self.capacity = capacity;
        let shared = self.spawner.shared_cgroup();
        shared.limit_memory(capacity.shared_mib)?;
        if !capacity.has_snapshot {
            // Without snapshots there may be no VM, whose size would limit the memory.
            self.spawner.cgroup.limit_memory(capacity.memory_mib)?;
        }
        if self.layout.has_interface {
            let interface = Interface::find().and_then(Interface::share);
            interface.step("share the network interface")?;
        }
        // Start in rounds, as a function's first sandbox shows how much memory the next will take.
        let most = self.functions.iter().map(|it| it.member.sandboxes).max();
        for round in 0..most.unwrap_or(0) {
            for index in 0..self.functions.len() {
                self.wait_while(waiter, |manager| manager.inits() >= capacity.cpus.max(1))?;
                if round < self.functions[index].member.sandboxes && self.can_grow(index) {
                    self.grow(index)?;
                }
            }
            self.wait_while(waiter, Self::is_active)?;
        }
        let warnings =
            (0..self.functions.len()).filter_map(|index| self.leave_to_host_if_failed(index));
        let mut warnings: Vec<_> = warnings.collect();
        warnings.extend(self.start_lanes(waiter)?);
        let loads = || self.with_lanes().filter_map(|it| it.loaded.as_ref());
        Ok(Loaded {
            warnings,
            sharing: self.least_sharing(),
            used_network: loads().any(|it| it.used_network),
            held_key_ids: loads().flat_map(|it| it.held_key_ids.clone()).collect(),
            checkpoint: Checkpoint::Taken,
            tracker: self.tracker(),
            warmups: 0,
        })
    }

    /// The sharing of the function whose init repeats longest, with its name added to the obstacle.
    fn least_sharing(&self) -> Option<Sharing> {
        let all = self.functions.iter().filter_map(|function| {
            let sharing = function.loaded.as_ref()?.sharing.clone()?;
            Some((&function.member.spec.name, sharing))
        });
        let (name, mut least) = all.max_by_key(|(_, it)| (it.shared.repeats(), it.repeated))?;
        if let Some(obstacle) = &mut least.obstacle {
            obstacle.what = format!("in {name}, {}", obstacle.what);
        }
        Some(least)
    }

    fn leave_to_host_if_failed(&mut self, index: usize) -> Option<String> {
        let function = &mut self.functions[index];
        let failure = function.start_failure.take();
        let why = match failure.filter(|_| function.sandboxes.is_empty())? {
            StartFailure::InitFailed(error) => {
                format!("its init failed: {}", String::from_utf8_lossy(&error))
            }
            StartFailure::NoSandbox(why) => format!("its sandbox failed: {why}"),
            StartFailure::NoCheckpoint(why) => format!("it cannot be rewound: {why}"),
        };
        self.by_name.retain(|_, function| *function != index);
        let name = &function.member.spec.name;
        Some(format!("{name} runs in VMs of its own, as {why}"))
    }

    fn tracker(&self) -> Tracker {
        self.results.tracker.unwrap_or(Tracker::Compare)
    }

    /// The functions, and then the process of any thread lanes.
    fn with_lanes(&self) -> impl Iterator<Item = &LocalFunction> {
        (self.functions.iter()).chain(self.lanes.iter().map(|it| &it.process))
    }

    pub fn sandboxes(&self) -> impl Iterator<Item = &SandboxHandle> {
        self.with_lanes().flat_map(|it| &it.sandboxes)
    }

    fn sandboxes_mut(&mut self) -> impl Iterator<Item = &mut SandboxHandle> {
        with_lanes_mut(&mut self.functions, &mut self.lanes).flat_map(|it| &mut it.sandboxes)
    }

    /// Counts the sandboxes, of all functions, whose state passes `is_counted`.
    pub fn count(&self, is_counted: fn(&State) -> bool) -> u32 {
        self.functions.iter().map(|it| it.count(is_counted)).sum()
    }

    pub fn inits(&self) -> u32 {
        self.count(|it| matches!(it, State::Starting))
    }

    fn is_active(&self) -> bool {
        self.sandboxes().any(SandboxHandle::is_active)
    }

    /// Whether a function can have another sandbox, if need be by evicting others' idle ones.
    pub fn can_grow(&self, index: usize) -> bool {
        let function = &self.functions[index];
        function.start_failure.is_none()
            && self.config_for(index).is_some()
            && (!function.has_first_sandbox()
                || self.has_room_for(function, |other, sandbox| !is_evictable(other, sandbox)))
    }

    fn has_room_for(
        &self,
        function: &LocalFunction,
        stays: impl Fn(&LocalFunction, &SandboxHandle) -> bool,
    ) -> bool {
        let (mut sandboxes, mut mib) = (1, function.sandbox_mib());
        for other in &self.functions {
            let kept = |sandbox: &&SandboxHandle| !sandbox.is_exiting() && stays(other, sandbox);
            for sandbox in other.sandboxes.iter().filter(kept) {
                sandboxes += 1;
                mib += u32::from(!sandbox.config.is_first) * other.sandbox_mib();
            }
        }
        sandboxes <= MAX_LIVE_SANDBOXES && mib <= self.capacity.shared_mib
    }

    /// The interpreter's own memory, plus the shared memory that sandboxes leave unused.
    pub fn interpreter_mib(&self) -> u32 {
        let shared = |function: &LocalFunction| {
            let sandboxes = function.sandboxes.iter().filter(|it| !it.config.is_first);
            sandboxes.map(|_| function.sandbox_mib()).sum::<u32>()
        };
        let used = self.functions.iter().map(shared).sum();
        self.capacity.interpreter_mib + self.capacity.shared_mib.saturating_sub(used)
    }

    /// Picks the settings of a function's next sandbox. It reuses stations, as the host remembers
    /// each.
    fn config_for(&self, index: usize) -> Option<SandboxConfig> {
        self.config_among(index, 0..lanes::SANDBOX)
    }

    fn config_among(
        &self,
        index: usize,
        numbers: impl Iterator<Item = u8>,
    ) -> Option<SandboxConfig> {
        let (function, number) = (&self.functions[index], index.try_into().ok()?);
        let mut stations = numbers.map(|sandbox| Station {
            function: number,
            sandbox,
        });
        let taken = || function.sandboxes.iter().map(|it| it.config.station);
        let station = stations.find(|it| taken().all(|other| other != *it))?;
        let user = self.stations.iter().position(|it| *it == station);
        Some(SandboxConfig {
            user: user.unwrap_or(self.stations.len()).try_into().ok()?,
            root: function.member.root,
            is_first: !function.has_first_sandbox(),
            station,
        })
    }

    /// Starts another sandbox for a function. Call it only if [`Self::can_grow`].
    pub fn grow(&mut self, index: usize) -> Result<()> {
        let Some(config) = self.config_for(index) else {
            return Ok(());
        };
        while !config.is_first
            && !self.has_room_for(&self.functions[index], |_, _| true)
            && self.evict_one()
        {}
        let mut sandbox = SandboxHandle::new(self.register(config), self.spawner.spawn(config)?);
        let function = &mut self.functions[index];
        sandbox.load(&function.member.spec, function.credentials.as_deref());
        // The sandbox with memory of its own goes first, so that it is used most.
        match config.is_first {
            true => function.sandboxes.insert(0, sandbox),
            false => function.sandboxes.push(sandbox),
        }
        Ok(())
    }

    /// Takes note of the user id of a sandbox that is about to start.
    fn register(&mut self, config: SandboxConfig) -> SandboxConfig {
        if usize::from(config.user) == self.stations.len() {
            self.stations.push(config.station);
        }
        config
    }

    fn evict_one(&mut self) -> bool {
        self.functions.iter_mut().any(|function| {
            let mut sandboxes = function.sandboxes.iter();
            let index = sandboxes.rposition(|it| is_evictable(function, it));
            index.map(|it| function.sandboxes[it].shut_down()).is_some()
        })
    }

    /// Sleeps until a sandbox or the host sends something or `deadline` passes, and handles the
    /// sandboxes' messages.
    pub fn wait(&mut self, waiter: &mut Waiter, deadline: Option<Instant>) -> Result<()> {
        let active = self.sandboxes().filter(|it| it.is_active());
        let interests = active.map(|sandbox| PollFd::new(sandbox, PollFlags::IN));
        let (link, output) = self.lanes.as_ref().map(Lanes::interests).unzip();
        let link = link.flatten();
        let of_lanes = link
            .as_ref()
            .map(|it| it.replies())
            .into_iter()
            .chain(output);
        let of_lanes = of_lanes.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        let mut ready = waiter.wait(interests.chain(of_lanes), deadline)?.ready;
        let has_output = output.is_some() && ready.pop() == Some(true);
        let has_reply = link.is_some() && ready.pop() == Some(true);
        drop(link);
        let mut ready = ready.into_iter();
        for function in with_lanes_mut(&mut self.functions, &mut self.lanes) {
            for index in 0..function.sandboxes.len() {
                if function.sandboxes[index].is_active() && ready.next() == Some(true) {
                    let (cgroup, channel) = (&self.spawner.cgroup, &mut waiter.channel);
                    let (buffer, results) = (&mut self.buffer, &mut self.results);
                    function.receive(index, buffer, cgroup, results, channel)?;
                }
            }
            let is_alive = |it: &SandboxHandle| !matches!(it.state, State::Exited);
            function.sandboxes.retain(is_alive);
        }
        self.act_on_lanes(&mut waiter.channel, |it, guest| {
            it.receive(has_reply, has_output, guest)
        })
    }

    fn wait_while(&mut self, waiter: &mut Waiter, holds: impl Fn(&Self) -> bool) -> Result<()> {
        while holds(self) {
            self.wait(waiter, None)?;
        }
        Ok(())
    }

    /// Undoes what an execution has left, and says whether the guest is fit for another.
    pub fn settle(&mut self, waiter: &mut Waiter) -> Result<Status> {
        while let Some(due) = self.act_on_lanes(&mut waiter.channel, Lanes::settle)? {
            self.wait(waiter, Some(due))?;
        }
        loop {
            for sandbox in self.sandboxes_mut() {
                match sandbox.state {
                    // No function's code may run between executions.
                    State::Starting => drop(sandbox.shut_down()),
                    State::Running(..) => sandbox.cancel(),
                    State::Used => sandbox.rewind(),
                    _ => {}
                }
            }
            if !self.is_active() {
                break;
            }
            self.wait(waiter, None)?;
        }
        let mut lost = None;
        for function in with_lanes_mut(&mut self.functions, &mut self.lanes) {
            function.queue.clear();
            (function.start_failure, function.declined) = (None, None);
            if std::mem::take(&mut function.has_lost_a_sandbox) && function.sandboxes.is_empty() {
                lost = Some(format!("{} lost its sandbox", function.member.spec.name));
            }
        }
        self.results.finished.clear();
        self.results.repeats.clear();
        let nothing = RewindReport::empty(self.tracker());
        let rewound = self.results.rewound.take().unwrap_or(nothing);
        Ok(match lost.filter(|_| self.capacity.has_snapshot) {
            Some(cause) => Status::Tainted(cause),
            None => Status::Ready(Some(rewound)),
        })
    }

    pub fn park(&mut self, waiter: &mut Waiter) -> Result<()> {
        self.functions
            .iter_mut()
            .for_each(|it| it.credentials = None);
        self.sandboxes_mut().for_each(SandboxHandle::park);
        self.wait_while(waiter, Self::is_active)
    }

    /// Whether a rewind is followed by some of an init.
    pub fn repeats_init(&self) -> bool {
        let mut all = self.functions.iter().flat_map(|it| &it.member.spec.sharing);
        all.any(|it| it.shared.repeats())
    }

    pub fn finish_init(&mut self, waiter: &mut Waiter) -> Result<Status> {
        for function in &mut self.functions {
            let credentials = function.credentials.as_deref();
            (function.sandboxes.iter_mut()).for_each(|it| it.finish_init(credentials));
        }
        self.wait_while(waiter, Self::is_active)?;
        Ok(match self.settle(waiter)? {
            Status::Ready(_) => Status::Ready(None),
            tainted => tainted,
        })
    }

    pub fn diverge(&mut self) {
        self.sandboxes_mut().for_each(|it| it.must_diverge = true);
    }
}

fn with_lanes_mut<'a>(
    functions: &'a mut [LocalFunction],
    lanes: &'a mut Option<Lanes>,
) -> impl Iterator<Item = &'a mut LocalFunction> {
    (functions.iter_mut()).chain(lanes.iter_mut().map(|it| &mut it.process))
}

/// Whether a sandbox holds shared memory that its function has no use for now.
fn is_evictable(function: &LocalFunction, sandbox: &SandboxHandle) -> bool {
    !sandbox.config.is_first
        && function.queue.is_empty()
        && matches!(sandbox.state, State::Ready | State::Used)
}
