//! Assigns requests to slots. No I/O and no clock, so it can be tested alone.
//!
//! A slot runs one request at a time, in whatever instance it has or can get.
//!
//! A function may be waiting for a function that it called. To prevent deadlock, a call deeper
//! than all running requests may exceed the limit, and the deepest waiting call goes first.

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

/// Who waits for a request's result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Class {
    /// Another request.
    Call,
    #[default]
    Client,
    /// Nobody.
    Event,
}

pub trait Job {
    fn class(&self) -> Class;
    /// A caller's requests prefer the slot that has the caller's state.
    fn caller(&self) -> Option<&str>;
    /// Whether nobody waits for the answer.
    fn is_abandoned(&self) -> bool;
    /// How many functions stand between the request and the client that began the chain.
    fn depth(&self) -> u32;
    /// Whether the request can run elsewhere, and so must neither wait nor make others wait.
    fn is_optional(&self) -> bool;
}

/// Events and optional requests leave a quarter of the slots to others.
pub fn background_slots(max_slots: usize) -> usize {
    max_slots - max_slots / 4
}

/// A job that has been given a slot.
#[derive(Debug, PartialEq, Eq)]
pub struct Placed<J> {
    pub slot: SlotId,
    pub is_new_slot: bool,
    pub job: J,
}

#[derive(Debug)]
struct FreeSlot {
    id: SlotId,
    readiness: Readiness,
    last_caller: Option<String>,
}

#[derive(Debug, Clone, Copy)]
struct BusySlot {
    depth: u32,
    class: Class,
}

#[derive(Debug)]
pub struct Admission<J> {
    max_slots: usize,
    max_queue: usize,
    busy: HashMap<SlotId, BusySlot>,
    running_events: usize,
    next_id: SlotId,
    /// The most recently freed slot is last and wins ties, so that the other slots can go idle.
    free: Vec<FreeSlot>,
    /// Indexed by class. Calls are in order of depth, deepest first.
    queues: [VecDeque<J>; 3],
}

impl<J: Job> Admission<J> {
    pub fn new(max_slots: usize, max_queue: usize) -> Self {
        Self {
            max_slots,
            max_queue,
            busy: HashMap::new(),
            running_events: 0,
            next_id: 0,
            free: Vec::new(),
            queues: Default::default(),
        }
    }

    /// Queues a job, or gives it back if too many run and wait already.
    pub fn submit(&mut self, job: J) -> Result<(), J> {
        let is_full = |it: &Self| it.in_flight() >= it.max_slots.saturating_add(it.max_queue);
        if is_full(self) {
            self.dequeue(J::is_abandoned);
        }
        if is_full(self) && !(job.class() == Class::Call && self.may_run(&job)) {
            return Err(job);
        }
        let queue = &mut self.queues[job.class() as usize];
        let place = match job.class() {
            Class::Call => queue.partition_point(|it| it.depth() >= job.depth()),
            Class::Client | Class::Event => queue.len(),
        };
        queue.insert(place, job);
        Ok(())
    }

    /// Queues a job again that had been given a slot, before all others.
    pub fn put_back(&mut self, job: J) {
        self.queues[job.class() as usize].push_front(job);
    }

    /// Gives a slot to the next job that `admit` accepts. `admit` is told which free slot the job
    /// would get, if any.
    ///
    /// Each call is offered, since any may be the one that all others wait for. Of the other
    /// classes only the first job is. An event goes before clients only if no event runs.
    pub fn place_next(
        &mut self,
        mut admit: impl FnMut(&mut J, Option<(SlotId, Readiness)>) -> bool,
    ) -> Option<Placed<J>> {
        for queue in &mut self.queues {
            while queue.pop_front_if(|job| job.is_abandoned()).is_some() {}
        }
        let calls = (0..self.queues[Class::Call as usize].len()).map(|place| (Class::Call, place));
        let others = match (
            self.running_events,
            self.queues[Class::Client as usize].len(),
        ) {
            (0, _) | (_, 0) => &[Class::Event, Class::Client][..],
            _ => &[Class::Client],
        };
        for (class, place) in calls.chain(others.iter().map(|&class| (class, 0))) {
            let job = self.queues[class as usize].get(place);
            let Some(job) = job.filter(|job| self.may_run(job)) else {
                continue;
            };
            let best = self.best_free_slot(job);
            let offer = best.map(|index| (self.free[index].id, self.free[index].readiness));
            if admit(&mut self.queues[class as usize][place], offer) {
                let job = self.queues[class as usize].remove(place)?;
                let reused = best.map(|index| self.free.remove(index).id);
                let slot = self.occupy(reused, job.depth(), class);
                let is_new_slot = reused.is_none();
                return Some(Placed {
                    slot,
                    is_new_slot,
                    job,
                });
            }
        }
        None
    }

    fn best_free_slot(&self, job: &J) -> Option<usize> {
        let rank = |slot: &FreeSlot| {
            let is_running = slot.readiness >= Readiness::Settling;
            let is_home = job.caller().is_some() && slot.last_caller.as_deref() == job.caller();
            (is_running, is_home, slot.readiness)
        };
        (0..self.free.len()).max_by_key(|&index| rank(&self.free[index]))
    }

    /// Opens a busy slot, unless the limit on slots is reached.
    pub fn open(&mut self) -> Option<SlotId> {
        (self.room() > 0).then(|| self.occupy(None, 0, Class::Client))
    }

    fn occupy(&mut self, reused: Option<SlotId>, depth: u32, class: Class) -> SlotId {
        self.next_id += u64::from(reused.is_none());
        let id = reused.unwrap_or(self.next_id);
        self.running_events += usize::from(class == Class::Event);
        self.busy.insert(id, BusySlot { depth, class });
        id
    }

    fn vacate(&mut self, id: SlotId) {
        let was_event = self
            .busy
            .remove(&id)
            .is_some_and(|it| it.class == Class::Event);
        self.running_events -= usize::from(was_event);
    }

    fn may_run(&self, job: &J) -> bool {
        let (busy, most) = (self.busy.len(), background_slots(self.max_slots));
        match job.class() {
            _ if job.is_optional() => busy < most,
            Class::Event => busy < self.max_slots && self.running_events < most,
            Class::Client => busy < self.max_slots,
            Class::Call => {
                busy < self.max_slots || self.busy.values().all(|it| it.depth < job.depth())
            }
        }
    }

    /// How many more slots can be opened.
    pub fn room(&self) -> usize {
        self.max_slots
            .saturating_sub(self.busy.len() + self.free.len())
    }

    pub fn in_flight(&self) -> usize {
        self.busy.len() + self.queued()
    }

    pub fn queued(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    /// The jobs that [`Self::place_next`] may offer, or has lately offered.
    pub fn candidates(&mut self) -> impl Iterator<Item = &mut J> {
        let [calls, clients, events] = &mut self.queues;
        // A job that was put back stands before the one that was last offered.
        (calls.iter_mut().chain(clients.iter_mut().take(2))).chain(events.iter_mut().take(2))
    }

    /// `None` if the slot is busy.
    pub fn readiness(&self, id: SlotId) -> Option<Readiness> {
        let slot = self.free.iter().find(|slot| slot.id == id);
        slot.map(|slot| slot.readiness)
    }

    /// Frees a slot that has answered `last_caller`.
    pub fn release(&mut self, id: SlotId, last_caller: Option<String>) {
        self.vacate(id);
        self.free.push(FreeSlot {
            id,
            readiness: Readiness::Settling,
            last_caller,
        });
    }

    /// Keeps requests away from a slot that has answered, until the slot is released again.
    pub fn hold(&mut self, id: SlotId) {
        self.free.retain(|slot| slot.id != id);
        self.vacate(id);
        self.occupy(Some(id), 0, Class::Client);
    }

    /// Takes the chosen jobs out of the queues.
    pub fn dequeue(&mut self, is_chosen: impl Fn(&J) -> bool) -> Vec<J> {
        let mut chosen = Vec::new();
        for queue in self
            .queues
            .iter_mut()
            .filter(|it| it.iter().any(&is_chosen))
        {
            let (taken, left): (VecDeque<J>, _) = queue.drain(..).partition(&is_chosen);
            chosen.extend(taken);
            *queue = left;
        }
        chosen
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
mod tests;
