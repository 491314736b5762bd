//! One example for each rule of the policy.

use Step::*;

use super::*;

impl World {
    fn of(functions: usize) -> Self {
        let function = Function {
            costs: COSTS,
            max_instances: 16,
            ..Function::default()
        };
        Self {
            functions: vec![function; functions],
            ..Self::default()
        }
    }

    /// Simulates a request that ends at once.
    fn call(&mut self, function: usize) {
        let function = &mut self.functions[function];
        function.demand.arrive(self.now, 1);
        function.unused_for = Duration::ZERO;
        function
            .instances
            .iter_mut()
            .take(1)
            .for_each(|it| it.unused_for = Duration::ZERO);
    }

    fn steps(&mut self) -> Vec<Step> {
        self.step().iter().map(|action| action.step).collect()
    }

    /// The steps taken in two hours without requests, each with its time in seconds.
    fn timeline(&mut self) -> Vec<(u64, Step)> {
        let each_second = |second| {
            let steps = self.steps();
            self.wait(seconds(1));
            steps.into_iter().map(move |step| (second, step))
        };
        (0..7200).flat_map(each_second).collect()
    }
}

#[test]
fn after_a_burst_an_instance_cools_by_the_periods() {
    let mut world = World::of(1);
    world.add(0, State::Warm);
    (0..500).for_each(|_| world.call(0));
    let expected = [(60, Deduplicate(1)), (60, ReleaseMerged), (3660, Drop(1))];
    assert_eq!(world.timeline(), expected);
}

#[test]
fn a_steady_rate_earns_the_first_instance_a_longer_wait() {
    let mut world = World::of(1);
    world.add(0, State::Warm);
    for _ in 0..20 {
        world.wait(seconds(100));
        world.call(0);
    }
    world.add(0, State::Warm);
    let timeline = world.timeline();
    assert_eq!(timeline[0], (60, Deduplicate(2)));
    assert!(
        matches!(timeline[1], (250..=300, Deduplicate(1))),
        "{timeline:?}"
    );
}

#[test]
fn only_a_target_that_a_wake_would_miss_keeps_an_instance_warm() {
    for (milliseconds, second) in [(20, 600), (35, 60)] {
        let mut world = World::of(1);
        world.add(0, State::Warm);
        world.functions[0].goal.latency_target = Some(Duration::from_millis(milliseconds));
        assert_eq!(world.timeline()[0], (second, Deduplicate(1)));
    }
}

#[test]
fn a_minimum_is_filled_and_held() {
    let mut world = World::of(1);
    world.add(0, State::Deduplicated);
    (
        world.functions[0].goal.min_warm,
        world.functions[0].max_instances,
    ) = (2, 2);
    assert_eq!(world.timeline(), [(0, Drop(1)), (0, AddWarm), (0, AddWarm)]);
}

#[test]
fn a_pool_follows_the_need_for_new_instances() {
    for (single_use, needs, size) in [(true, 1, 1), (false, 1, 0), (false, 2, 2), (true, 9, 4)] {
        let mut world = World::of(1);
        world.functions[0].single_use = single_use;
        (0..needs).for_each(|_| world.functions[0].demand.need_instance(Duration::ZERO));
        let added = (0..size).map(|_| (0, AddPooled));
        let reaped = (1..=size).map(|id| (60, Drop(id)));
        let released = (size > 0).then_some((60, ReleaseMerged));
        let expected: Vec<_> = added.chain(reaped).chain(released).collect();
        assert_eq!(world.timeline(), expected);
    }
}

#[test]
fn pressure_takes_the_rarely_used_then_the_busy_then_state_then_the_minimum() {
    let mut world = World::of(4);
    world.functions[0].goal.min_warm = 1;
    for function in 0..4 {
        world.add(function, State::Warm).has_state = function == 1;
    }
    world.wait(seconds(30));
    (0..100).for_each(|_| world.call(2));
    let mut actions = Vec::new();
    for _ in 0..20 {
        (world.settings.budget, world.wanted) = (world.used(), 1);
        actions.extend(world.step().iter().map(|it| (it.function, it.step)));
    }
    let turn = |action| actions.iter().position(|it| *it == action).unwrap();
    let order = [(3, ReleaseMerged), (2, Drop(3)), (1, Drop(2)), (0, Drop(1))];
    assert!(order.map(turn).is_sorted(), "{actions:?}");
}

#[test]
fn of_two_like_instances_the_one_that_holds_the_larger_file_goes() {
    let mut world = World::of(2);
    world.functions[1].costs.merged_bytes *= 2;
    world.add(0, State::Warm);
    world.add(1, State::Warm);
    (world.settings.budget, world.wanted) = (world.used(), 50 * MIB);
    assert_eq!(world.steps(), [Drop(2), ReleaseMerged]);
}

#[test]
fn with_nobody_waiting_room_is_made_by_deduplicating_and_only_when_it_is_short() {
    let mut world = World::of(1);
    world.settings = Settings::default();
    world.add(0, State::Warm);
    world.wait(seconds(8 * 3600));
    assert_eq!(world.steps(), []);
    world.settings.budget = world.used();
    assert_eq!(world.steps(), [Deduplicate(1)]);
}

#[test]
fn room_is_made_ahead_of_a_busy_function_s_next_request() {
    let mut world = World::of(2);
    world.add(0, State::Warm);
    world.add(1, State::Warm);
    world.wait(seconds(30));
    world.settings.budget = world.used() + 30 * MIB;
    assert_eq!(world.steps(), []);
    (0..100).for_each(|_| world.functions[0].demand.arrive(world.now, 2));
    world.call(0);
    let actions = world.step();
    assert!(!actions.is_empty() && actions.iter().all(|it| it.function == 1));
}

#[test]
fn nothing_is_given_up_for_a_request_that_must_wait_for_another_anyway() {
    let mut world = World::of(2);
    world.add(0, State::Busy);
    world.add(1, State::Warm);
    (world.settings.budget, world.wanted) = (500 * MIB, COSTS.running_bytes);
    assert_eq!(world.steps(), []);
}

#[test]
fn a_minimum_is_filled_by_waking_an_instance_with_state_even_at_the_limit() {
    let mut world = World::of(1);
    world.add(0, State::Deduplicated).has_state = true;
    let function = &mut world.functions[0];
    (function.goal.min_warm, function.max_instances) = (1, 1);
    assert_eq!(world.steps(), [AddWarm]);
}

#[test]
fn when_memory_is_scarce_a_merged_file_must_pay_for_itself() {
    let merges = |used, copied| is_worth_merging(1000 * MIB, used * MIB, 90 * MIB, copied * MIB);
    assert!(merges(410, 10) && !merges(411, 10));
    assert!(merges(900, 90) && !merges(900, 80));
}
