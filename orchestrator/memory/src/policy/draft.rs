//! A working copy of one function's state, with the steps planned so far applied.

use std::iter::repeat_n;
use std::time::Duration;

use super::{Function, Instance, State, Step, Tier};

/// An instance that is not busy, with the state that the plan leaves it in.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub instance: &'a Instance,
    /// Its position in the order in which instances get requests, from 1, busy instances first.
    pub rank: usize,
    /// `None` once it is dropped.
    pub state: Option<State>,
}

/// A step that frees memory. The number is an index into [`Draft::members`].
#[derive(Clone, Copy)]
pub enum Cut {
    Deduplicate(usize),
    Drop(usize),
    ReleaseMerged,
    Unload,
}

#[derive(Clone)]
pub struct Draft<'a> {
    pub function: &'a Function,
    pub busy: usize,
    /// The instances that are not busy, in order of rank.
    pub members: Vec<Member<'a>>,
    pub tier: Tier,
    pub added_warm: usize,
    pub added_pooled: usize,
}

impl<'a> Draft<'a> {
    pub fn new(function: &'a Function) -> Self {
        let free = function.instances.iter();
        let mut members: Vec<Member> = free
            .filter(|instance| instance.state != State::Busy)
            .map(|instance| Member {
                instance,
                rank: 0,
                state: Some(instance.state),
            })
            .collect();
        members.sort_by_key(|Member { instance, .. }| {
            let is_pooled = instance.state == State::Pooled;
            (is_pooled, instance.state, instance.unused_for, instance.id)
        });
        let busy = function.instances.len() - members.len();
        for (rank, member) in (busy + 1..).zip(&mut members) {
            member.rank = rank;
        }
        Self {
            function,
            busy,
            members,
            tier: function.tier,
            added_warm: 0,
            added_pooled: 0,
        }
    }

    pub fn count(&self, state: State) -> usize {
        let members = self.members.iter();
        members.filter(|member| member.state == Some(state)).count()
    }

    /// The number of VMs that map the merged file.
    pub fn vms(&self) -> usize {
        let added = self.added_warm + self.added_pooled;
        self.busy + self.count(State::Warm) + self.count(State::Pooled) + added
    }

    pub fn instances(&self) -> usize {
        self.vms() + self.count(State::Deduplicated)
    }

    /// Whether the mean wait would exceed the latency target if every request at `rank` or beyond
    /// had to wait `start` for an instance.
    pub fn would_miss_target(&self, rank: usize, start: Duration) -> bool {
        let Function { goal, demand, .. } = self.function;
        goal.latency_target.is_some_and(|target| {
            demand.share_from(rank) * start.as_secs_f64() > target.as_secs_f64()
        })
    }

    /// Applies `cut`, and returns the bytes that it frees.
    pub fn apply(&mut self, cut: Cut) -> u64 {
        let costs = &self.function.costs;
        let (place, state) = match cut {
            Cut::Deduplicate(place) => (place, Some(State::Deduplicated)),
            Cut::Drop(place) => (place, None),
            Cut::ReleaseMerged => {
                self.tier = Tier::Patches;
                return costs.merged_bytes;
            }
            Cut::Unload => {
                self.tier = Tier::Disk;
                return costs.patches_bytes;
            }
        };
        let member = &mut self.members[place];
        let bytes = |member: &Member| match member.state {
            None => 0,
            Some(state) if state == member.instance.state => member.instance.bytes,
            Some(_) => costs.deduplicated_bytes.min(member.instance.bytes),
        };
        let before = bytes(member);
        member.state = state;
        before.saturating_sub(bytes(member))
    }

    /// The steps that take the function from its current state to this draft.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let of_members = self.members.iter().filter_map(|member| match member.state {
            None => Some(Step::Drop(member.instance.id)),
            Some(state) if state == member.instance.state => None,
            Some(_) => Some(Step::Deduplicate(member.instance.id)),
        });
        let leaves = |tier| self.function.tier <= tier && tier < self.tier;
        of_members
            .chain(leaves(Tier::Merged).then_some(Step::ReleaseMerged))
            .chain(leaves(Tier::Patches).then_some(Step::Unload))
            .chain(repeat_n(Step::AddWarm, self.added_warm))
            .chain(repeat_n(Step::AddPooled, self.added_pooled))
    }
}
