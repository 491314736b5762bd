//! Which slot a request goes to. No I/O and no clock, so it is tested by itself.
//!
//! A slot runs one request at a time, in whatever instance it has or can get.

use std::collections::VecDeque;

pub type SlotId = u64;

/// What a free slot's next request would pay, dearest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Deduplicated,
    /// A request calls that off, and the same VM runs on.
    Deduplicating,
    /// It has answered and may be rewinding. That ends far sooner than a clone would.
    Settling,
    Warm,
}

pub trait Job {
    /// A caller's requests prefer the slot that has its state.
    fn caller(&self) -> Option<&str>;
    /// Whether nobody waits for its answer.
    fn is_abandoned(&self) -> bool;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision<J> {
    /// Run it in this slot, which was free.
    Reuse(SlotId, J),
    /// Run it in this new slot.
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
    slots: usize,
    next_id: SlotId,
    /// The most recently freed is last, and wins ties, so that the others can go idle.
    free: Vec<FreeSlot>,
    queue: VecDeque<J>,
}

impl<J: Job> Admission<J> {
    pub fn new(max_slots: usize, max_queue: usize) -> Self {
        Self {
            max_slots,
            max_queue,
            slots: 0,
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
        if let Some(best) = (0..self.free.len()).max_by_key(|&index| rank(&self.free[index])) {
            return Decision::Reuse(self.free.remove(best).id, job);
        }
        if let Some(id) = self.open() {
            return Decision::Open(id, job);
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

    /// A new slot, which is busy, unless there are as many as there may be.
    pub fn open(&mut self) -> Option<SlotId> {
        (self.room() > 0).then(|| {
            self.slots += 1;
            self.next_id += 1;
            self.next_id
        })
    }

    /// How many more slots can be opened.
    pub fn room(&self) -> usize {
        self.max_slots - self.slots
    }

    /// Requests that run or wait.
    pub fn in_flight(&self) -> usize {
        self.slots - self.free.len() + self.queue.len()
    }

    /// `None` if the slot is busy.
    pub fn readiness(&self, id: SlotId) -> Option<Readiness> {
        let slot = self.free.iter().find(|slot| slot.id == id);
        slot.map(|slot| slot.readiness)
    }

    /// A busy slot has answered `last_caller`. It gets the next request, or is free.
    pub fn release(&mut self, id: SlotId, last_caller: Option<String>) -> Option<J> {
        while let Some(job) = self.queue.pop_front() {
            if !job.is_abandoned() {
                return Some(job);
            }
        }
        self.free.push(FreeSlot {
            id,
            readiness: Readiness::Settling,
            last_caller,
        });
        None
    }

    /// Takes requests from the head of the queue.
    pub fn dequeue_while(&mut self, is_chosen: impl Fn(&J) -> bool) -> Vec<J> {
        let count = self.queue.iter().take_while(|job| is_chosen(job)).count();
        self.queue.drain(..count).collect()
    }

    /// Updates a free slot. False if it has been given a request.
    pub fn mark(&mut self, id: SlotId, readiness: Readiness) -> bool {
        let slot = self.free.iter_mut().find(|slot| slot.id == id);
        slot.map(|slot| slot.readiness = readiness).is_some()
    }

    /// Closes a free slot. False if it has been given a request.
    pub fn close(&mut self, id: SlotId) -> bool {
        let Some(index) = self.free.iter().position(|slot| slot.id == id) else {
            return false;
        };
        self.free.remove(index);
        self.slots -= 1;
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
    }

    impl Job for Test {
        fn caller(&self) -> Option<&str> {
            self.caller
        }

        fn is_abandoned(&self) -> bool {
            self.abandoned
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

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
