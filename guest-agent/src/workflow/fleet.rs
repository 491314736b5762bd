//! All of a guest's lanes: starting them, hearing them, and making them fit for the next execution.

use std::collections::HashMap;

use std::time::Instant;

use fcfaas_protocol::network::Station;
use fcfaas_protocol::workflow::{Capacity, MAX_MEMBERS, Member};
use fcfaas_protocol::{Checkpoint, Credentials, Loaded, RewindReport, Sharing, Status, Tracker};
use rustix::event::{PollFd, PollFlags};
use zeroize::Zeroizing;

use super::crew::{Crew, News, Setback};
use super::lane::{Lane, State};
use super::nursery::{Agent, Berth, Nursery};
use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::network::Interface;
use crate::platform::Layout;
use crate::waiter::Waiter;

/// At a time.
const MAX_LANES: usize = 128;

pub(super) struct Fleet {
    pub crews: Vec<Crew>,
    pub capacity: Capacity,
    pub news: News,
    /// The crew that runs a function, by each of its names.
    pub by_name: HashMap<String, usize>,
    /// Every one that has had a lane. Its position gives its user.
    stations: Vec<Station>,
    nursery: Nursery,
    has_interface: bool,
    buffer: Box<[u8]>,
}

impl Fleet {
    pub fn new(layout: &Layout, agent: Agent, channel: &mut Channel) -> Result<Self> {
        Ok(Self {
            nursery: Nursery::start(layout, agent, channel)?,
            has_interface: layout.has_interface,
            crews: Vec::new(),
            capacity: Capacity::default(),
            news: News::default(),
            by_name: HashMap::new(),
            stations: Vec::new(),
            buffer: vec![0; 64 * 1024].into(),
        })
    }

    pub fn enlist(&mut self, member: Member) -> Result<()> {
        if self.crews.len() == MAX_MEMBERS {
            return Err(Error::OutOfTurn("too many functions"));
        }
        for name in &member.names {
            self.by_name.insert(name.clone(), self.crews.len());
        }
        self.crews.push(Crew::new(member));
        Ok(())
    }

    pub fn entrust(&mut self, index: u8, credentials: Credentials) -> Result<()> {
        let crew = self.crews.get_mut(usize::from(index));
        let crew = crew.ok_or(Error::OutOfTurn("credentials for no function"))?;
        crew.credentials = Some(Zeroizing::new(credentials));
        crew.lanes
            .iter_mut()
            .for_each(|lane| lane.has_credentials = false);
        Ok(())
    }

    /// Runs every init. A function that cannot run here is left to the host, with a warning.
    pub fn load(&mut self, capacity: Capacity, waiter: &mut Waiter) -> Result<Loaded> {
        self.capacity = capacity;
        self.nursery
            .shared_cgroup()
            .limit_memory(capacity.shared_mib)?;
        if !capacity.has_snapshot {
            // It may have no VM, whose size would do this.
            self.nursery.cgroup.limit_memory(capacity.memory_mib)?;
        }
        if self.has_interface {
            Interface::find()
                .and_then(Interface::share)
                .step("share the network interface")?;
        }
        // A first lane shows how much memory the next will take.
        let most = self.crews.iter().map(|crew| crew.member.sandboxes).max();
        for round in 0..most.unwrap_or(0) {
            for index in 0..self.crews.len() {
                self.wait_while(waiter, |fleet| fleet.inits() >= capacity.cpus.max(1))?;
                if round < self.crews[index].member.sandboxes && self.can_grow(index) {
                    self.grow(index)?;
                }
            }
            self.wait_while(waiter, Self::is_active)?;
        }
        let warnings = (0..self.crews.len()).filter_map(|index| self.give_up_if_empty(index));
        let warnings = warnings.collect();
        let loads = || self.crews.iter().filter_map(|crew| crew.loaded.as_ref());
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

    /// That of the function whose init repeats longest, with its name in the obstacle.
    fn least_sharing(&self) -> Option<Sharing> {
        let all = self.crews.iter().filter_map(|crew| {
            Some((
                &crew.member.spec.name,
                crew.loaded.as_ref()?.sharing.clone()?,
            ))
        });
        let (name, mut least) = all.max_by_key(|(_, it)| (it.shared.repeats(), it.repeated))?;
        if let Some(obstacle) = &mut least.obstacle {
            obstacle.what = format!("in {name}, {}", obstacle.what);
        }
        Some(least)
    }

    fn give_up_if_empty(&mut self, index: usize) -> Option<String> {
        let crew = &mut self.crews[index];
        let why = match crew.setback.take().filter(|_| crew.lanes.is_empty())? {
            Setback::InitFailed(error) => {
                format!("its init failed: {}", String::from_utf8_lossy(&error))
            }
            Setback::NoSandbox(why) => format!("its sandbox failed: {why}"),
            Setback::NoCheckpoint(why) => format!("it cannot be rewound: {why}"),
        };
        self.by_name.retain(|_, crew| *crew != index);
        Some(format!(
            "{} runs in VMs of its own, as {why}",
            crew.member.spec.name
        ))
    }

    fn tracker(&self) -> Tracker {
        self.news.tracker.unwrap_or(Tracker::Compare)
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.crews.iter().flat_map(|crew| &crew.lanes)
    }

    fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.crews.iter_mut().flat_map(|crew| &mut crew.lanes)
    }

    /// Counts the sandboxes, of all functions, whose state passes `is_counted`.
    pub fn count(&self, is_counted: fn(&State) -> bool) -> u32 {
        self.crews.iter().map(|it| it.count(is_counted)).sum()
    }

    pub fn inits(&self) -> u32 {
        self.count(|it| matches!(it, State::Starting))
    }

    fn is_active(&self) -> bool {
        self.lanes().any(Lane::is_active)
    }

    /// Whether a crew can have another lane, if need be in place of others' idle ones.
    pub fn can_grow(&self, index: usize) -> bool {
        let crew = &self.crews[index];
        crew.setback.is_none()
            && self.berth_for(index).is_some()
            && (!crew.has_first_lane()
                || self.has_room_for(crew, |other, lane| !is_spare(other, lane)))
    }

    fn has_room_for(&self, crew: &Crew, stays: impl Fn(&Crew, &Lane) -> bool) -> bool {
        let (mut lanes, mut mib) = (1, crew.lane_mib());
        for other in &self.crews {
            let kept = |lane: &&Lane| !lane.is_leaving() && stays(other, lane);
            for lane in other.lanes.iter().filter(kept) {
                lanes += 1;
                mib += u32::from(!lane.berth.is_first) * other.lane_mib();
            }
        }
        lanes <= MAX_LANES && mib <= self.capacity.shared_mib
    }

    /// Its own memory, and what sandboxes have left of the shared.
    pub fn interpreter_mib(&self) -> u32 {
        let shared = |crew: &Crew| {
            let lanes = crew.lanes.iter().filter(|it| !it.berth.is_first);
            lanes.map(|_| crew.lane_mib()).sum::<u32>()
        };
        let used = self.crews.iter().map(shared).sum();
        self.capacity.interpreter_mib + self.capacity.shared_mib.saturating_sub(used)
    }

    /// Stations are used again, since the host remembers each.
    fn berth_for(&self, index: usize) -> Option<Berth> {
        let (crew, function) = (&self.crews[index], index.try_into().ok()?);
        let mut stations = (0..=u8::MAX).map(|sandbox| Station { function, sandbox });
        let station =
            stations.find(|it| crew.lanes.iter().all(|lane| lane.berth.station != *it))?;
        let user = self.stations.iter().position(|it| *it == station);
        Some(Berth {
            user: user.unwrap_or(self.stations.len()).try_into().ok()?,
            root: crew.member.root,
            is_first: !crew.has_first_lane(),
            station,
        })
    }

    /// Only if [`Self::can_grow`].
    pub fn grow(&mut self, index: usize) -> Result<()> {
        let Some(berth) = self.berth_for(index) else {
            return Ok(());
        };
        while !berth.is_first
            && !self.has_room_for(&self.crews[index], |_, _| true)
            && self.dismiss_a_spare()
        {}
        if usize::from(berth.user) == self.stations.len() {
            self.stations.push(berth.station);
        }
        let (mut lane, crew) = (
            Lane::new(berth, self.nursery.spawn(berth)?),
            &mut self.crews[index],
        );
        lane.load(&crew.member.spec, crew.credentials.as_deref());
        // The first comes first, so that it is used most.
        crew.lanes
            .insert(if berth.is_first { 0 } else { crew.lanes.len() }, lane);
        Ok(())
    }

    fn dismiss_a_spare(&mut self) -> bool {
        self.crews.iter_mut().any(|crew| {
            let spare = crew.lanes.iter().rposition(|lane| is_spare(crew, lane));
            spare.map(|index| crew.lanes[index].dismiss()).is_some()
        })
    }

    /// Sleeps until a lane or the host stirs or `deadline` passes, and hears the lanes.
    pub fn wait(&mut self, waiter: &mut Waiter, deadline: Option<Instant>) -> Result<()> {
        let active = self.lanes().filter(|lane| lane.is_active());
        let interests = active.map(|lane| PollFd::new(lane, PollFlags::IN));
        let mut ready = waiter.wait(interests, deadline)?.ready.into_iter();
        for crew in &mut self.crews {
            for index in 0..crew.lanes.len() {
                if crew.lanes[index].is_active() && ready.next() == Some(true) {
                    let (cgroup, channel) = (&self.nursery.cgroup, &mut waiter.channel);
                    crew.hear(index, &mut self.buffer, cgroup, &mut self.news, channel)?;
                }
            }
            crew.lanes.retain(|lane| !matches!(lane.state, State::Gone));
        }
        Ok(())
    }

    fn wait_while(&mut self, waiter: &mut Waiter, holds: impl Fn(&Self) -> bool) -> Result<()> {
        while holds(self) {
            self.wait(waiter, None)?;
        }
        Ok(())
    }

    /// Undoes what an execution has left, and says whether the guest is fit for another.
    pub fn settle(&mut self, waiter: &mut Waiter) -> Result<Status> {
        loop {
            for lane in self.lanes_mut() {
                match lane.state {
                    // No function's code may run between executions.
                    State::Starting => drop(lane.dismiss()),
                    State::Running(..) => lane.cancel(),
                    State::Used => lane.rewind(),
                    _ => {}
                }
            }
            if !self.is_active() {
                break;
            }
            self.wait(waiter, None)?;
        }
        let mut crippled = None;
        for crew in &mut self.crews {
            crew.queue.clear();
            (crew.setback, crew.declined) = (None, None);
            if std::mem::take(&mut crew.has_lost_a_lane) && crew.lanes.is_empty() {
                crippled = Some(format!("{} lost its sandbox", crew.member.spec.name));
            }
        }
        self.news.finished.clear();
        let nothing = RewindReport::empty(self.tracker());
        let rewound = self.news.rewound.take().unwrap_or(nothing);
        Ok(match crippled.filter(|_| self.capacity.has_snapshot) {
            Some(cause) => Status::Tainted(cause),
            None => Status::Ready(Some(rewound)),
        })
    }

    pub fn park(&mut self, waiter: &mut Waiter) -> Result<()> {
        self.crews
            .iter_mut()
            .for_each(|crew| crew.credentials = None);
        self.lanes_mut().for_each(Lane::park);
        self.wait_while(waiter, Self::is_active)
    }

    /// Whether a rewind is followed by some of an init.
    pub fn repeats_init(&self) -> bool {
        let mut all = self.crews.iter().flat_map(|it| &it.member.spec.sharing);
        all.any(|it| it.shared.repeats())
    }

    pub fn finish_init(&mut self, waiter: &mut Waiter) -> Result<Status> {
        for crew in &mut self.crews {
            let credentials = crew.credentials.as_deref();
            (crew.lanes.iter_mut()).for_each(|lane| lane.finish_init(credentials));
        }
        self.wait_while(waiter, Self::is_active)?;
        Ok(match self.settle(waiter)? {
            Status::Ready(_) => Status::Ready(None),
            tainted => tainted,
        })
    }

    pub fn diverge(&mut self) {
        self.lanes_mut().for_each(|lane| lane.must_diverge = true);
    }
}

/// Whether a lane holds shared memory that its function has no use for now.
fn is_spare(crew: &Crew, lane: &Lane) -> bool {
    !lane.berth.is_first
        && crew.queue.is_empty()
        && matches!(lane.state, State::Ready | State::Used)
}
