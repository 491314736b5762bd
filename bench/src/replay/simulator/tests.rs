use super::*;

/// Small functions, called at these seconds for 100 ms each.
fn scenario(calls: impl IntoIterator<Item = (u64, usize)>) -> Scenario {
    let request = |(second, function)| Request {
        at: Duration::from_secs(second),
        function,
        duration: Duration::from_millis(100),
    };
    let requests: Vec<_> = calls.into_iter().map(request).collect();
    let count = requests.iter().map(|it| it.function + 1).max().unwrap();
    Scenario {
        functions: vec![Costs::example().small; count],
        requests,
        disk_ms_per_mib: 2.0,
        settings: Settings::default(),
        first_tier: Tier::Disk,
    }
}

fn starts(run: &Run) -> Vec<(Kind, usize)> {
    let starts = run.outcome.starts.clone().into_iter();
    starts.filter(|&(_, count)| count > 0).collect()
}

#[test]
fn each_strategy_pays_its_own_price_for_a_pause() {
    use Kind::*;
    let mut scenario = scenario([(0, 0), (10, 0), (200, 0), (2000, 0)]);
    let by_default = scenario.run(Strategy::Fcfaas, 4096);
    assert_eq!(starts(&by_default), [(Warm, 3), (Disk, 1)]);
    scenario.settings.idle = Duration::from_secs(60);
    let [fixed, adaptive, snapshots, fcfaas] = Strategy::ALL.map(|it| scenario.run(it, 4096));
    assert_eq!(starts(&fixed), [(Warm, 2), (Boot, 2)]);
    assert_eq!(starts(&adaptive), [(Warm, 3), (Boot, 1)]);
    assert_eq!(starts(&snapshots), [(Warm, 3), (Disk, 1)]);
    assert_eq!(starts(&fcfaas), [(Warm, 1), (Wake, 2), (Disk, 1)]);
    assert_eq!(fixed.outcome.delay_ms.mean, 2.0 * 2000.0 / 4.0);
    assert_eq!(snapshots.outcome.delay_ms.mean, 70.0 / 4.0);
    assert_eq!(fcfaas.outcome.delay_ms.mean, (62.0 + 2.0 * 50.0) / 4.0);
    // The peaks: a VM's whole RAM; its use and a merged file; plus patches, their base and a diff.
    assert_eq!(
        [fixed, snapshots, fcfaas].map(|it| it.peak_mib),
        [264.0, 70.25, 131.25]
    );
}

#[test]
fn the_adaptive_baseline_warms_a_regular_function_in_time() {
    let scenario = scenario((0..20).map(|turn| (turn * 1230, 0)));
    let run = scenario.run(Strategy::AdaptiveKeepAlive, 4096);
    assert_eq!(starts(&run), [(Kind::Warm, 19), (Kind::Boot, 1)]);
    assert_eq!(run.boots, 1 + 9);
}

#[test]
fn no_strategy_exceeds_its_budget_or_loses_a_request() {
    let mut rng = fastrand::Rng::with_seed(1);
    let scenario = scenario((0..600).map(|turn| (turn / 3 * 5, rng.usize(..12))));
    for strategy in Strategy::ALL {
        let run = scenario.run(strategy, 750);
        assert!(run.peak_mib <= 750.0, "{run:?}");
        assert_eq!(run.outcome.requests, 600);
        assert_eq!(run.outcome.starts[&Kind::Refused], 0, "{run:?}");
        assert_eq!(run, scenario.run(strategy, 750));
        assert_eq!(starts(&scenario.run(strategy, 60)), [(Kind::Refused, 600)]);
    }
}
