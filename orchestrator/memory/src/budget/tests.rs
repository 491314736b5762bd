//! The budget's rules, with sizes in MiB.

use std::pin::pin;

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::sleep;

use super::*;

const MIB: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

fn budget(mib: u64) -> Arc<Budget> {
    Budget::new(mib * MIB, PATIENCE, || 0)
}

/// `name` is `TENANT/FUNCTION`.
fn claim(name: &str, most_mib: u64) -> Claim {
    let (tenant, function) = name.split_once('/').unwrap();
    Claim {
        owner: Owner {
            tenant: tenant.into(),
            function: function.into(),
        },
        most_bytes: most_mib * MIB,
        pinned_bytes: 0,
        is_event: false,
        lineage: Lineage::default(),
    }
}

/// A request that keeps its place while it waits.
struct Asker {
    claim: Claim,
    reservation: Arc<Reservation>,
    ticket: Ticket,
}

impl Asker {
    fn new(budget: &Arc<Budget>, claim: Claim) -> Self {
        Self {
            reservation: budget.open(),
            ticket: budget.ticket(Arc::default()),
            claim,
        }
    }

    fn begin(&mut self, mib: u64) -> bool {
        (self
            .reservation
            .try_begin(&self.claim, mib * MIB, &mut self.ticket))
        .unwrap()
    }

    fn grow_to(&mut self, mib: u64) -> Result<bool, NoRoom> {
        self.reservation.try_grow_to(mib * MIB, &mut self.ticket)
    }
}

/// Starts requests of `mib` each until one must wait.
fn fill(budget: &Arc<Budget>, mib: u64, claim: impl Fn() -> Claim) -> Vec<Asker> {
    let start = || {
        let mut asker = Asker::new(budget, claim());
        asker.begin(mib).then_some(asker)
    };
    std::iter::from_fn(start).collect()
}

#[test]
fn a_busy_function_leaves_one_full_size_and_room_for_others() {
    let budget = budget(4096);
    let hog = fill(&budget, 32, || claim("a/hog", 1024));
    assert_eq!(hog.len(), (4096 - 1024 - 2 * 64) / 32 + 1);
    let sibling = fill(&budget, 64, || claim("a/other", 1024));
    let stranger = fill(&budget, 32, || claim("b/other", 1024));
    assert_eq!((sibling.len(), stranger.len()), (1, 1));
}

#[test]
fn a_poorer_waiter_gets_the_memory_that_a_richer_owner_frees() {
    for poor in ["a/poor", "b/poor"] {
        let budget = budget(4096);
        let mut rich = fill(&budget, 64, || claim("a/rich", 512));
        let (mut running, mut waiter) = (Vec::new(), Asker::new(&budget, claim(poor, 512)));
        for _ in 0..200 {
            while waiter.begin(64) {
                let next = Asker::new(&budget, claim(poor, 512));
                running.push(std::mem::replace(&mut waiter, next));
            }
            let mut ended = rich.remove(0);
            if ended.begin(64) {
                rich.push(ended);
            }
        }
        assert!(rich.len().abs_diff(running.len()) <= 2, "{poor}");
    }
}

#[test]
fn events_leave_room_for_clients_and_each_function_may_run_one() {
    let budget = budget(4096);
    let event = |name| Claim {
        is_event: true,
        ..claim(name, 512)
    };
    let events = fill(&budget, 32, || event("a/f"));
    let other_events = fill(&budget, 32, || event("a/g"));
    let clients = fill(&budget, 32, || claim("a/f", 512));
    assert_eq!(
        (events.len(), other_events.len(), clients.len()),
        (82, 1, 26)
    );
}

#[test]
fn what_is_set_aside_is_for_its_owner_alone() {
    let budget = budget(4096);
    budget.set_aside(&claim("b/reserved", 0).owner, 320 * MIB);
    let others = fill(&budget, 32, || claim("a/hog", 1024));
    assert_eq!(others.len(), (4096 - 1024 - 2 * 64 - 320) / 32 + 1);
    assert_eq!(fill(&budget, 32, || claim("b/reserved", 1024)).len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_large_request_holds_others_back_only_when_that_lets_it_in() {
    let budget = budget(2048);
    let small = || Asker::new(&budget, claim("a/small", 256));
    let mut blocker = Asker::new(&budget, claim("b/blocker", 1500));
    let mut large = Asker::new(&budget, claim("c/large", 1500));
    assert!(blocker.begin(1400) && !large.begin(1400));
    sleep(PATIENCE / 3).await;
    budget.audit();
    let mut stream = fill(&budget, 100, || claim("a/small", 256));
    assert_eq!(stream.len(), 4);

    drop(blocker);
    stream.extend(
        (0..4)
            .map(|_| small())
            .filter_map(|mut it| it.begin(100).then_some(it)),
    );
    assert_eq!(stream.len(), 4);
    stream.truncate(2);
    assert!(!small().begin(100) && large.begin(1400) && small().begin(100));
}

#[tokio::test(start_paused = true)]
async fn a_wait_extends_the_callers_and_a_hopeless_one_ends() {
    let budget = budget(1024);
    let mut caller = Asker::new(&budget, claim("a/caller", 896));
    assert!(caller.begin(800));
    let call = caller.claim.lineage.call();
    let lineage = Lineage::new(Some(&call), Arc::default());
    let mut callee = Asker::new(
        &budget,
        Claim {
            lineage,
            ..claim("a/callee", 512)
        },
    );
    assert!(callee.begin(100));
    assert_eq!(callee.grow_to(200), Ok(true));
    assert_eq!(callee.grow_to(300), Ok(false));
    sleep(PATIENCE / 2).await;
    assert_eq!(callee.grow_to(300), Ok(false));
    sleep(PATIENCE / 2).await;
    assert_eq!(callee.grow_to(300), Err(NoRoom::Now));
    sleep(PATIENCE).await;
    let sibling = Lineage::new(Some(&call), Arc::default());
    let waits = [&caller.claim.lineage, &callee.claim.lineage, &sibling];
    assert_eq!(
        waits.map(|it| (it.waited().as_secs(), it.waited_itself().as_secs())),
        [(10, 0), (10, 10), (0, 0)]
    );
}

#[test]
fn a_function_learns_the_size_of_its_longest_line_of_calls() {
    let appetites = [1, 10, 100].map(Appetite::new);
    for line in [[0, 1, 2].as_slice(), &[0, 2], &[1, 1, 1], &[1, 1, 1]] {
        line.iter().fold(None, |call: Option<Call>, &function| {
            Some(Lineage::new(call.as_ref(), appetites[function].clone()).call())
        });
    }
    assert_eq!(appetites.map(|it| it.most_bytes()), [111, 110, 100]);
}

#[test]
fn only_one_callee_of_a_fan_out_uses_what_is_kept_back_even_while_it_waits() {
    let budget = budget(1024);
    let mut caller = Asker::new(&budget, claim("a/caller", 850));
    assert!(caller.begin(400));
    let _others = fill(&budget, 10, || claim("b/other", 850));
    let call = caller.claim.lineage.call();
    let [mut first, mut second] = [(); 2].map(|()| {
        let lineage = Lineage::new(Some(&call), Arc::default());
        let claim = claim("a/callee", 600);
        Asker::new(&budget, Claim { lineage, ..claim })
    });
    let idle = budget.reserve_if_free(300 * MIB);
    assert!(first.begin(100) && first.grow_to(400) == Ok(false) && !second.begin(20));
    drop(idle);
    assert_eq!(first.grow_to(400), Ok(true));
    drop(first);
    assert!(second.begin(20));
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_on_for_bodies_and_for_any_number_of_earlier_requests() {
    let budget = Budget::new(1024 * MIB, PATIENCE, || 200 * MIB);
    budget.set_body_bytes(200 * MIB);
    let [mut first, mut second] = [(); 2].map(|()| Asker::new(&budget, claim("a/f", 890)));
    assert!(first.begin(50) && second.begin(20) && first.grow_to(800) == Ok(true));
    for _ in 0..3 {
        assert_eq!([first.grow_to(890), second.grow_to(890)], [Ok(false); 2]);
        sleep(PATIENCE * 40).await;
    }
    assert_eq!(second.grow_to(890), Ok(false));
}

#[test]
fn a_snapshot_that_a_request_pins_is_not_promised_to_another() {
    let budget = Budget::new(1024 * MIB, PATIENCE, || 600 * MIB);
    budget.set_cached_bytes(600 * MIB);
    let number = std::cell::Cell::new(0);
    let running = fill(&budget, 10, || Claim {
        pinned_bytes: 40 * MIB,
        ..claim(&format!("{}/f", number.replace(number.get() + 1)), 600)
    });
    assert_eq!(running.len(), (1024 - 590) / 50);
}

#[tokio::test(start_paused = true)]
async fn idle_memory_is_wanted_for_waiters_in_order_and_before_spare_work() {
    let budget = budget(100);
    let idle = budget.reserve(60 * MIB).await.unwrap();
    let mut large = pin!(budget.reserve(70 * MIB));
    let mut small = pin!(budget.reserve(30 * MIB));
    assert!(large.as_mut().now_or_never().is_none() && small.as_mut().now_or_never().is_none());
    let accounts = budget.audit();
    assert_eq!(
        (accounts.wanted_bytes, accounts.wanted_first_bytes),
        (100 * MIB, 70 * MIB)
    );
    assert!(budget.reserve_if_free(1).is_none());
    assert!(budget.open().borrow(56 * MIB) && !budget.open().borrow(57 * MIB));

    idle.settle_at(5 * MIB);
    let _large = large.await.unwrap();
    assert_eq!(small.await.err(), Some(NoRoom::Now));
    assert!(matches!(
        idle.grow_to(101 * MIB).await,
        Err(NoRoom::Ever { .. })
    ));
    let accounts = budget.audit();
    assert_eq!(
        (accounts.charged_bytes, accounts.wanted_bytes),
        (75 * MIB, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_may_wait_in_memory_that_was_reserved_ahead_of_it() {
    let budget = budget(100);
    let pooled = budget.admit_if_free(&claim("a/f", 80), 10 * MIB).unwrap();
    pooled.end_run();
    let idle = budget.reserve(60 * MIB).await.unwrap();
    pooled.take_over(&budget.admit(claim("a/f", 80), MIB).await.unwrap());
    let mut growing = pin!(pooled.grow_to(50 * MIB));
    assert!(growing.as_mut().now_or_never().is_none());
    drop(idle);
    assert_eq!(growing.await, Ok(()));
}

/// A request that grows to its limit, and may then call another that does the same.
struct Grower {
    asker: Asker,
    limit_mib: u64,
    callee: Option<(Box<Grower>, Option<Call>)>,
}

impl Grower {
    /// Returns whether the request moved on, or `None` once it has ended.
    fn step(&mut self, step_mib: u64) -> Option<bool> {
        let held_mib = self.asker.reservation.bytes() / MIB;
        if held_mib == 0 {
            return Some(self.asker.begin(16));
        }
        if held_mib < self.limit_mib {
            return Some(
                self.asker
                    .grow_to((held_mib + step_mib).min(self.limit_mib))
                    .unwrap(),
            );
        }
        let (callee, call) = self.callee.as_mut()?;
        if call.is_none() {
            let call = call.insert(self.asker.claim.lineage.call());
            callee.asker.claim.lineage = Lineage::new(Some(call), Arc::default());
        }
        callee.step(step_mib)
    }
}

#[test]
fn a_poorer_owners_request_grows_before_a_richer_ones_that_began_earlier() {
    for poor in ["a/poor", "b/poor"] {
        let budget = budget(2048);
        let grower = |name, limit_mib, most_mib| Grower {
            asker: Asker::new(&budget, claim(name, most_mib)),
            limit_mib,
            callee: None,
        };
        let mut rich = Vec::from_iter((0..20).map(|_| grower("a/rich", 420, 770)));
        let step_all = |rich: &mut Vec<Grower>| rich.retain_mut(|it| it.step(8).is_some());
        (0..20).for_each(|_| step_all(&mut rich));
        let mut late = grower(poor, 200, 1150);
        while late.step(8).is_some() {
            step_all(&mut rich);
        }
        assert!(rich.len() >= 15, "{poor} ended with {} left", rich.len());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 24, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn every_request_ends_within_the_budget_though_all_grow_to_their_limits(
        requests in prop::collection::vec((0..3u8, 32..900u64, prop::option::of(32..800u64)), 1..80),
        seed: u64,
    ) {
        let (budget, mut random) = (budget(2048), fastrand::Rng::with_seed(seed));
        let grower = |name: &str, limit_mib, most_mib, callee| Grower {
            asker: Asker::new(&budget, claim(name, most_mib)),
            limit_mib,
            callee,
        };
        let mut growers = Vec::from_iter(requests.iter().map(|&(tenant, limit, callee_limit)| {
            let callee = |limit| grower(&format!("{tenant}/callee"), limit, limit, None);
            let callee = callee_limit.map(|limit| (Box::new(callee(limit)), None));
            let name = format!("{tenant}/{}", limit % 4);
            grower(&name, limit, limit + callee_limit.unwrap_or(0), callee)
        }));
        // A first ask may only join the waiters, so one round without a move is no deadlock.
        let mut had_moved = true;
        while !growers.is_empty() {
            random.shuffle(&mut growers);
            let mut has_moved = false;
            growers.retain_mut(|grower| {
                let moved = grower.step(random.u64(1..200));
                has_moved |= moved != Some(false);
                assert!(budget.accounts().charged_bytes <= budget.total_bytes);
                moved.is_some()
            });
            prop_assert!(std::mem::replace(&mut had_moved, has_moved) || has_moved, "{} requests wait for each other", growers.len());
        }
        let accounts = budget.audit();
        prop_assert_eq!((accounts.charged_bytes, accounts.running_bytes), (0, 0));
    }
}
