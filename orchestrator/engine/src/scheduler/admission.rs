//! Assigns requests to slots. No I/O and no clock, so it can be tested alone.
//!
//! A slot runs one request at a time, in whatever instance it has or can get.
//!
//! A function may be waiting for a function that it called. To prevent deadlock, a request deeper
//! than all running requests may exceed the limit, and the deepest waiting request goes first.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

pub type SlotId = u64;

/// How ready a free slot is for a request, slowest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Deduplicated,
    /// A request cancels the deduplication, and the same VM runs on.
    Deduplicating,
    /// The instance has answered and may be rewinding, which is usually far quicker than a clone.
    Settling,
    Warm,
}

pub trait Job {
    /// A caller's requests prefer the slot that has the caller's state.
    fn caller(&self) -> Option<&str>;
    /// Whether nobody waits for the answer.
    fn is_abandoned(&self) -> bool;
    /// How many functions stand between the request and the client that began the chain.
    fn depth(&self) -> u32;
    /// Whether the request can run elsewhere, and so must neither wait nor make others wait.
    fn is_optional(&self) -> bool;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision<J> {
    /// Run the job in this slot, which was free.
    Reuse(SlotId, J),
    /// Run the job in this new slot.
    Open(SlotId, J),
    Queued,
    Refused(J),
}

#[derive(Debug)]
struct FreeSlot {
    id: SlotId,
    readiness: Readiness,
    last_caller: Option<String>,
}

#[derive(Debug)]
pub struct Admission<J> {
    max_slots: usize,
    max_queue: usize,
    /// The busy slots, each with the depth of its request.
    busy: HashMap<SlotId, u32>,
    next_id: SlotId,
    /// The most recently freed slot is last and wins ties, so that the other slots can go idle.
    free: Vec<FreeSlot>,
    queue: VecDeque<J>,
}

impl<J: Job> Admission<J> {
    pub fn new(max_slots: usize, max_queue: usize) -> Self {
        Self {
            max_slots,
            max_queue,
            busy: HashMap::new(),
            next_id: 0,
            free: Vec::new(),
            queue: VecDeque::new(),
        }
    }

    pub fn submit(&mut self, job: J) -> Decision<J> {
        let rank = |slot: &FreeSlot| {
            let is_running = slot.readiness >= Readiness::Settling;
            let is_home = job.caller().is_some() && slot.last_caller.as_deref() == job.caller();
            (is_running, is_home, slot.readiness)
        };
        if job.is_optional() && self.busy.len() >= self.max_slots - self.max_slots / 4 {
            return Decision::Refused(job);
        }
        if self.may_run(&job) {
            let best = (0..self.free.len()).max_by_key(|&index| rank(&self.free[index]));
            let Some(best) = best else {
                return Decision::Open(self.open_at(job.depth()), job);
            };
            let id = self.free.remove(best).id;
            self.busy.insert(id, job.depth());
            return Decision::Reuse(id, job);
        }
        if self.queue.len() >= self.max_queue {
            self.queue.retain(|job| !job.is_abandoned());
        }
        if self.queue.len() >= self.max_queue {
            return Decision::Refused(job);
        }
        self.queue.push_back(job);
        Decision::Queued
    }

    /// Opens a busy slot, unless the limit on slots is reached.
    pub fn open(&mut self) -> Option<SlotId> {
        (self.room() > 0).then(|| self.open_at(0))
    }

    fn open_at(&mut self, depth: u32) -> SlotId {
        self.next_id += 1;
        self.busy.insert(self.next_id, depth);
        self.next_id
    }

    fn may_run(&self, job: &J) -> bool {
        self.busy.len() < self.max_slots || self.busy.values().all(|&depth| depth < job.depth())
    }

    /// How many more slots can be opened.
    pub fn room(&self) -> usize {
        self.max_slots
            .saturating_sub(self.busy.len() + self.free.len())
    }

    pub fn in_flight(&self) -> usize {
        self.busy.len() + self.queue.len()
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// `None` if the slot is busy.
    pub fn readiness(&self, id: SlotId) -> Option<Readiness> {
        let slot = self.free.iter().find(|slot| slot.id == id);
        slot.map(|slot| slot.readiness)
    }

    /// Frees a slot that has answered `last_caller`, or returns the slot's next request.
    pub fn release(&mut self, id: SlotId, last_caller: Option<String>) -> Option<J> {
        self.busy.remove(&id);
        self.queue.retain(|job| !job.is_abandoned());
        let queued = self.queue.iter().enumerate();
        let next = queued.min_by_key(|(_, job)| Reverse(job.depth()));
        if let Some((place, job)) = next.filter(|(_, job)| self.may_run(job)) {
            self.busy.insert(id, job.depth());
            return self.queue.remove(place);
        }
        self.free.push(FreeSlot {
            id,
            readiness: Readiness::Settling,
            last_caller,
        });
        None
    }

    /// Keeps requests away from a slot that has answered, until the slot is released again.
    pub fn hold(&mut self, id: SlotId) {
        self.free.retain(|slot| slot.id != id);
        self.busy.insert(id, 0);
    }

    /// Whether a request would start at once.
    pub fn has_place(&self) -> bool {
        self.busy.len() < self.max_slots
    }

    /// Takes requests from the head of the queue.
    pub fn dequeue_while(&mut self, is_chosen: impl Fn(&J) -> bool) -> Vec<J> {
        let count = self.queue.iter().take_while(|job| is_chosen(job)).count();
        self.queue.drain(..count).collect()
    }

    /// Sets a free slot's readiness. False if the slot has been given a request.
    pub fn mark(&mut self, id: SlotId, readiness: Readiness) -> bool {
        let slot = self.free.iter_mut().find(|slot| slot.id == id);
        slot.map(|slot| slot.readiness = readiness).is_some()
    }

    /// Closes a free slot. False if the slot has been given a request.
    pub fn close(&mut self, id: SlotId) -> bool {
        let Some(index) = self.free.iter().position(|slot| slot.id == id) else {
            return false;
        };
        self.free.remove(index);

        true
    }

    pub fn free_slots(&self) -> impl Iterator<Item = SlotId> {
        self.free.iter().map(|slot| slot.id)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Debug, PartialEq, Eq, Default)]
    struct Test {
        number: usize,
        caller: Option<&'static str>,
        abandoned: bool,
        optional: bool,
        depth: u32,
    }

    impl Job for Test {
        fn caller(&self) -> Option<&str> {
            self.caller
        }

        fn is_abandoned(&self) -> bool {
            self.abandoned
        }

        fn depth(&self) -> u32 {
            self.depth
        }

        fn is_optional(&self) -> bool {
            self.optional
        }
    }

    fn with_free_slots(slots: &[(Readiness, Option<&str>)]) -> Admission<Test> {
        let mut admission = Admission::new(8, 0);
        for _ in slots {
            admission.submit(Test::default());
        }
        for (id, (readiness, caller)) in (1..).zip(slots) {
            admission.release(id, caller.map(str::to_owned));
            admission.mark(id, *readiness);
        }
        admission
    }

    fn reused(admission: &mut Admission<Test>, caller: Option<&'static str>) -> SlotId {
        match admission.submit(Test {
            caller,
            ..Test::default()
        }) {
            Decision::Reuse(id, _) => id,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_cheapest_and_then_the_latest_slot_wins() {
        use Readiness::*;
        let slots = [Warm, Warm, Deduplicating, Settling, Deduplicated].map(|it| (it, None));
        let mut admission = with_free_slots(&slots);
        assert_eq!(slots.map(|_| reused(&mut admission, None)), [2, 1, 4, 3, 5]);
    }

    #[test]
    fn a_caller_returns_to_its_slot() {
        let mut admission = with_free_slots(&[
            (Readiness::Settling, Some("a")),
            (Readiness::Warm, Some("b")),
        ]);
        assert_eq!(reused(&mut admission, Some("a")), 1);
    }

    #[test]
    fn an_abandoned_request_gives_up_its_place() {
        let mut admission = Admission::new(1, 1);
        admission.submit(Test::default());
        admission.submit(Test {
            abandoned: true,
            ..Test::default()
        });
        assert_eq!(admission.submit(Test::default()), Decision::Queued);
        assert!(matches!(
            admission.submit(Test::default()),
            Decision::Refused(_)
        ));
    }

    #[test]
    fn optional_requests_never_queue_and_leave_a_quarter_of_the_slots() {
        let mut admission = Admission::new(8, 100);
        let mut runs = |optional| {
            matches!(
                admission.submit(Test {
                    optional,
                    depth: 1,
                    ..Test::default()
                }),
                Decision::Open(..)
            )
        };
        assert_eq!((0..20).filter(|_| runs(true)).count(), 6);
        assert!(runs(false) && runs(false));
        assert_eq!(admission.in_flight(), 8);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_deepest_request_always_runs_and_the_excess_is_bounded(
            steps in prop::collection::vec((0..6u32, any::<prop::sample::Index>()), 0..300),
        ) {
            const DEEPEST: u32 = 3;
            let mut admission = Admission::new(2, 1000);
            for (depth, pick) in steps {
                let mut busy: Vec<_> = admission.busy.keys().copied().collect();
                busy.sort();
                if depth <= DEEPEST {
                    admission.submit(Test { depth, ..Test::default() });
                } else if !busy.is_empty() {
                    admission.release(*pick.get(&busy), None);
                }
                let waiting = admission.queue.iter().map(|job| &job.depth).max();
                prop_assert!(waiting <= admission.busy.values().max());
                prop_assert!(admission.busy.len() + admission.free.len() <= 2 + DEEPEST as usize);
            }
        }

        #[test]
        fn every_admitted_request_runs_once_in_order_within_the_limits(
            steps in prop::collection::vec((0..4u8, any::<prop::sample::Index>()), 0..200),
        ) {
            let mut admission = Admission::new(3, 2);
            let (mut busy, mut admitted, mut ran) = (Vec::new(), Vec::new(), Vec::new());
            for (number, (step, pick)) in steps.into_iter().enumerate() {
                match step {
                    0 | 1 => match admission.submit(Test { number, ..Test::default() }) {
                        Decision::Reuse(id, job) | Decision::Open(id, job) => {
                            prop_assert!(!busy.contains(&id));
                            busy.push(id);
                            admitted.push(number);
                            ran.push(job.number);
                        }
                        Decision::Queued => admitted.push(number),
                        Decision::Refused(_) => prop_assert_eq!(admitted.len() - ran.len(), 2),
                    },
                    2 if !busy.is_empty() => {
                        let index = pick.index(busy.len());
                        match admission.release(busy[index], None) {
                            Some(job) => ran.push(job.number),
                            None => drop(busy.remove(index)),
                        }
                    }
                    _ => {
                        let id = pick.index(8) as SlotId;
                        prop_assert!(!(admission.close(id) && busy.contains(&id)));
                    }
                }
                prop_assert!(busy.len() + admission.free_slots().count() <= 3);
                prop_assert!(admitted.len() == ran.len() || busy.len() == 3);
            }
            while let Some(job) = busy.first().and_then(|id| admission.release(*id, None)) {
                ran.push(job.number);
            }
            prop_assert_eq!(ran, admitted);
        }
    }
}
