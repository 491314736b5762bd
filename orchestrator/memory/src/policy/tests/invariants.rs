//! Invariants that hold for every plan on every host.

use fastrand::Rng;
use proptest::prelude::{ProptestConfig, Strategy, any, prop_assert, prop_assert_eq, proptest};
use proptest::test_runner::RngSeed;

use super::*;

fn period(rng: &mut Rng) -> Duration {
    seconds(rng.choice([0, 1, 20, 60, 300, 700, 5000]).unwrap())
}

fn demand(rng: &mut Rng, now: Duration) -> Demand {
    let mut demand = Demand::default();
    let (last, gap) = (now - period(rng), period(rng));
    for earlier in (0..rng.u32(..12)).rev() {
        demand.arrive(last - gap * earlier, rng.usize(1..4));
        if rng.bool() {
            demand.need_instance(last - gap * earlier);
        }
    }
    demand
}

fn world(seed: u64) -> World {
    let rng = &mut Rng::with_seed(seed);
    let mut world = World {
        now: seconds(100_000),
        wanted: rng.choice([0, 0, 0, 10, 270, 3000]).unwrap() * MIB,
        ..World::default()
    };
    for index in 0..rng.usize(1..8) {
        world.functions.push(Function {
            goal: Goal {
                latency_target: (rng.u8(..4) == 0).then(|| Duration::from_millis(rng.u64(..80))),
                min_warm: rng.usize(..8).saturating_sub(5),
            },
            demand: demand(rng, world.now),
            costs: Costs {
                running_bytes: rng.u64(270..600) * MIB,
                merged_bytes: rng.u64(..400) * MIB,
                wake: Duration::from_millis(rng.u64(..80)),
                ..COSTS
            },
            tier: rng
                .choice([Tier::Merged, Tier::Patches, Tier::Disk])
                .unwrap(),
            unused_for: period(rng),
            single_use: rng.u8(..4) == 0,
            max_instances: rng.usize(..8),
            instances: Vec::new(),
        });
        for _ in 0..rng.usize(..5) {
            use State::*;
            let state = rng
                .choice([Busy, Warm, Warm, Pooled, Deduplicated])
                .unwrap();
            let instance = world.add(index, state);
            instance.unused_for = period(rng);
            instance.has_state = state != Pooled && rng.u8(..4) == 0;
            instance.can_deduplicate = rng.u8(..4) > 0;
        }
    }
    world.settings = Settings {
        budget: rng.u64(world.used() / 2..=world.used() * 2 + 1000 * MIB),
        idle: period(rng),
        keep_alive: period(rng),
        keep_dedup: period(rng),
        max_pooled: rng.usize(..4),
    };
    world
}

fn worlds() -> impl Strategy<Value = World> {
    any::<u64>().prop_map(world)
}

fn adds(action: &Action) -> bool {
    matches!(action.step, Step::AddWarm | Step::AddPooled)
}

/// The bytes still used when only the busy instances and their snapshots are left.
fn least_used(mut world: World) -> u64 {
    for function in &mut world.functions {
        function.instances.retain(|it| it.state == State::Busy);
        if function.instances.is_empty() {
            function.tier = Tier::Disk;
        }
    }
    world.used()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn waiting_requests_get_their_room_if_there_can_be_any(mut world in worlds()) {
        let (least, budget) = (least_used(world.clone()), world.settings.budget);
        world.step();
        let room = world.wanted_first();
        prop_assert!(room == 0 || least + room > budget || world.used() + room <= budget);
    }

    #[test]
    fn state_is_lost_only_to_let_a_request_in(mut world in worlds(), is_freeing: bool) {
        world.is_freeing = is_freeing;
        (world.settings.keep_alive, world.settings.keep_dedup) = (Duration::MAX, Duration::MAX);
        world.functions.iter_mut().for_each(|it| it.single_use = false);
        let with_state = |world: &World| {
            let instances = world.functions.iter().flat_map(|it| &it.instances);
            instances.filter(|it| it.has_state).count()
        };
        let before = with_state(&world);
        world.step();
        if with_state(&world) < before {
            prop_assert!(world.wanted > 0 && !is_freeing);
            prop_assert!(world.used() + world.wanted_first() <= world.settings.budget);
        }
    }

    #[test]
    fn nothing_is_added_beyond_the_budget_or_while_requests_wait(mut world in worlds()) {
        if world.step().iter().any(adds) {
            prop_assert_eq!(world.wanted, 0);
            prop_assert!(world.used() <= world.settings.budget);
        }
    }

    #[test]
    fn planning_again_comes_to_rest_and_undoes_nothing(mut world in worlds()) {
        let last_old_id = world.last_id;
        let actions: Vec<_> = (0..20).flat_map(|_| world.step()).collect();
        prop_assert_eq!(world.step(), []);
        for (turn, action) in actions.iter().enumerate() {
            if let Step::Drop(id) | Step::Deduplicate(id) = action.step {
                prop_assert!(id <= last_old_id, "{actions:?}");
            }
            let mut later = actions[turn..].iter().filter(|it| it.function == action.function);
            prop_assert!(action.step != Step::ReleaseMerged || !later.any(adds), "{actions:?}");
        }
    }

    #[test]
    fn with_no_demand_only_patches_and_the_minimum_are_left(mut world in worlds()) {
        (world.settings.budget, world.wanted) = (u64::MAX, 0);
        world.wait(seconds(20_000));
        world.step();
        for function in &world.functions {
            let warm = count(function, State::Warm);
            prop_assert!(warm <= function.goal.min_warm);
            prop_assert_eq!(warm + count(function, State::Busy), function.instances.len());
            let is_held = function.goal.min_warm > 0 || !function.instances.is_empty();
            prop_assert!(is_held || function.tier != Tier::Merged);
        }
    }

    #[test]
    fn extreme_figures_cause_no_panic(mut world in worlds(), huge in any::<[bool; 5]>()) {
        let bytes = |is_huge| if is_huge { u64::MAX } else { 0 };
        let time = |is_huge| Duration::from_secs(bytes(is_huge));
        let (idle, keep) = (time(huge[0]), time(huge[1]));
        let settings = Settings { budget: bytes(huge[2]), idle, keep_alive: keep, keep_dedup: keep, ..world.settings };
        for function in &mut world.functions {
            function.demand.arrive(idle, usize::MAX);
            function.demand.need_instance(keep);
            (function.costs.running_bytes, function.costs.merged_bytes) = (bytes(huge[3]), bytes(huge[3]));
        }
        let host = Host { now: keep, used: bytes(huge[4]), wanted: world.wanted, wanted_first: world.wanted_first(), expected: bytes(huge[3]), is_freeing: false, deduplicating: bytes(huge[4]) };
        let actions = plan(&settings, &host, &world.functions);
        prop_assert!(actions.iter().all(|it| it.function < world.functions.len()));
    }
}
