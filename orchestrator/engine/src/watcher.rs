//! Keeps each guest's reservation just above the memory that it holds, and pauses a guest that
//! grows when the budget cannot give it more.
//!
//! The host measures and pauses, and asks nothing of the guest. A guest could not do this for
//! itself: it sees neither the pages that it copies from its snapshot nor its VMM's memory.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use fcfaas_memory::budget::{Budget, Reservation, Ticket};
use fcfaas_vmm::backend::Pausable;
use fcfaas_vmm::host::cpu;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// About the fastest that one processor fills new memory.
const BYTES_PER_MICROSECOND: u64 = 2048;
const SHORTEST_PERIOD: Duration = Duration::from_millis(2);
const LONGEST_PERIOD: Duration = Duration::from_millis(50);
/// Between two looks, running guests may use up at most this fraction of the budget's slack.
const SLACK_DIVISOR: u64 = 2;
/// Between two looks, guests may pass the budget by at most this fraction of it.
const OVERSHOOT_DIVISOR: u64 = 16;
/// An idle guest runs no function's code, so only a subverted one can grow.
const LONGEST_IDLE_PERIOD: Duration = Duration::from_secs(1);
/// Idle guests are measured this many at a time, in turn, so that their number costs nothing.
const IDLE_SLICE: usize = 32;
/// How often the daemon's own memory is measured while requests run.
const AUDIT_PERIOD: Duration = Duration::from_millis(20);
/// How long a reservation stays well above its guest's use before it is cut.
const SURPLUS_TIME: Duration = Duration::from_secs(1);

/// The reservation for a guest that holds `held_bytes`. The margin covers a usual request.
pub fn with_margin(held_bytes: u64) -> u64 {
    held_bytes + held_bytes / 32 + (2 << 20)
}

/// The id of a guest's reservation, and a number that tells its guests apart.
type Key = (u64, usize);
type Guests = BTreeMap<Key, Arc<Mutex<Watched>>>;

#[derive(Default)]
pub struct Watcher {
    guests: Mutex<Guests>,
    /// Woken when a paused guest may go on.
    notify: Arc<Notify>,
}

/// Keeps a guest watched. Dropping this lets the guest run.
pub struct Watch {
    watcher: Arc<Watcher>,
    key: Key,
    watched: Arc<Mutex<Watched>>,
}

struct Watched {
    guest: Arc<dyn Pausable>,
    /// `None` once the watch has ended.
    reservation: Option<Arc<Reservation>>,
    /// Waits exactly while the guest is paused.
    ticket: Ticket,
    surplus_since: Option<Instant>,
    peak_bytes: u64,
    has_starved: bool,
}

impl Watcher {
    pub fn watch(
        self: &Arc<Self>,
        guest: Arc<dyn Pausable>,
        reservation: Arc<Reservation>,
    ) -> Watch {
        let id = reservation.id();
        let watched = Arc::new(Mutex::new(Watched {
            ticket: reservation.budget().ticket(self.notify.clone()),
            reservation: Some(reservation),
            surplus_since: None,
            peak_bytes: 0,
            has_starved: false,
            guest,
        }));
        let key = (id, Arc::as_ptr(&watched).addr());
        self.guests.lock().insert(key, watched.clone());
        let watcher = self.clone();
        Watch {
            watcher,
            key,
            watched,
        }
    }

    /// Never returns. The less memory is left, the more often it looks.
    pub async fn run(self: Arc<Self>, budget: Arc<Budget>) {
        let rate = BYTES_PER_MICROSECOND * u64::from(cpu::count());
        let time_to_fill = |bytes: u64| Duration::from_micros(bytes / rate);
        let (mut audited, mut saw_idle) = (Instant::now(), Instant::now());
        let (mut paused, mut last_idle) = (Guests::new(), None);
        loop {
            let mut accounts = budget.accounts();
            let is_active = accounts.running_bytes > 0 || budget.has_waiters();
            if is_active && audited.elapsed() >= AUDIT_PERIOD {
                (accounts, audited) = (budget.audit(), Instant::now());
            }
            let safe_time =
                time_to_fill(accounts.free_bytes() + budget.total_bytes / OVERSHOOT_DIVISOR);
            let (mut due, running) = (paused, budget.running_ids());
            {
                let guests = self.guests.lock();
                let copy = |(&key, watched): (&Key, &Arc<Mutex<Watched>>)| (key, watched.clone());
                let in_reservation = |id| guests.range((id, 0)..=(id, usize::MAX));
                due.extend(running.into_iter().flat_map(in_reservation).map(copy));
                if saw_idle.elapsed() >= (2 * safe_time).min(LONGEST_IDLE_PERIOD) {
                    let next = guests.range((last_idle.map_or(Unbounded, Excluded), Unbounded));
                    let slice = Vec::from_iter(next.take(IDLE_SLICE).map(copy));
                    last_idle = slice.get(IDLE_SLICE - 1).map(|it| it.0);
                    saw_idle = Instant::now();
                    due.extend(slice);
                }
            }
            due.retain(|_, watched| watched.lock().check());
            paused = due;
            let period = safe_time.min(time_to_fill(budget.slack_bytes() / SLACK_DIVISOR));
            let period = period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
            let _ = timeout(period, self.notify.notified()).await;
        }
    }
}

impl Watched {
    /// Returns whether the guest is paused.
    fn check(&mut self) -> bool {
        let was_paused = self.ticket.is_waiting();
        let Some(reservation) = self.reservation.clone() else {
            return false;
        };
        let held = self.guest.held_bytes().unwrap_or(0);
        self.peak_bytes = self.peak_bytes.max(held);
        let (wanted, reserved) = (with_margin(held), reservation.bytes());
        let margin = wanted - held;
        if reserved >= held + margin / 2 {
            self.ticket.withdraw();
        } else {
            if held > reserved {
                reservation.settle_at(held);
            }
            if reservation.try_grow_to(wanted, &mut self.ticket).is_err() {
                self.has_starved = true;
                self.guest.kill();
            }
        }
        if self.ticket.is_waiting() != was_paused {
            self.guest.set_paused(!was_paused);
        }
        let has_surplus = reserved > wanted + margin / 2 && !reservation.is_leaving();
        self.surplus_since = has_surplus.then(|| self.surplus_since.unwrap_or_else(Instant::now));
        if (self.surplus_since).is_some_and(|since| since.elapsed() >= SURPLUS_TIME) {
            reservation.shrink_to(wanted);
        }
        self.ticket.is_waiting()
    }
}

impl Watch {
    /// The most that the guest has been seen to hold, now included.
    pub fn peak_bytes(&self) -> u64 {
        let watched = self.watched.lock();
        (watched.peak_bytes).max(watched.guest.held_bytes().unwrap_or(0))
    }

    /// Whether the guest was ended because no wait could give it the memory that it needed.
    pub fn has_starved(&self) -> bool {
        self.watched.lock().has_starved
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watcher.guests.lock().remove(&self.key);
        let mut watched = self.watched.lock();
        if watched.ticket.is_waiting() {
            watched.ticket.withdraw();
            watched.guest.set_paused(false);
        }
        watched.reservation = None;
    }
}
