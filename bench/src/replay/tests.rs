//! From a small trace's files to the verdict and the plots.

use std::fmt::Write;
use std::fs;

use clap::Parser;

use super::simulator::Run;
use super::*;

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    args: Args,
}

/// One busy function, and eleven that are called once a minute, for ten minutes.
fn write_trace(folder: &Path) {
    let percentiles = trace::PERCENTILES.map(|it| format!("percentile_Average_{it}"));
    let mut invocations = "HashApp,HashFunction,1,2,3,4,5,6,7,8,9,10\n".to_owned();
    let mut durations = format!("HashApp,HashFunction,{}\n", percentiles.join(","));
    let mut memory = "HashApp,AverageAllocatedMb\n".to_owned();
    for app in 0..12 {
        let counts = if app == 0 { ",60" } else { ",1" }.repeat(10);
        writeln!(invocations, "{app},f{counts}").unwrap();
        writeln!(durations, "{app},f,1,2,10,20,30,90,100").unwrap();
        writeln!(memory, "{app},{}", 10 * app).unwrap();
    }
    fs::write(folder.join("invocations.csv"), invocations).unwrap();
    fs::write(folder.join("durations.csv"), durations).unwrap();
    fs::write(folder.join("memory.csv"), memory).unwrap();
}

#[test]
fn a_trace_is_judged_where_fixed_keep_alive_starts_a_twentieth_cold() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_trace(folder);
    let trace = Cli::parse_from([Path::new("replay"), folder])
        .args
        .read_trace()
        .unwrap();
    let requests = schedule::draw(&trace.functions, 1).unwrap();
    let sweep = Sweep::run(&Scenario::new(&trace, requests, &Costs::example()), &[]).unwrap();

    assert_eq!(sweep.runs.len(), 8 * 4);
    let is_judged = |it: &&[Run]| it[0].budget_mib == sweep.verdict.unwrap().fixed_mib;
    let Some([fixed, .., fcfaas]) = sweep.runs.chunks(4).find(is_judged) else {
        panic!()
    };
    assert!(
        (1.0..=5.0).contains(&sweep::cold_percent(fixed)),
        "{fixed:?}"
    );
    assert_eq!((fcfaas.boots, fcfaas.outcome.requests), (12, 710));
    assert_eq!(sweep.targets[0].ratio, 12.0 / fixed.boots as f64);

    let mut findings = Findings::default();
    report::sweep(&sweep, &mut findings);
    assert!(findings.notes[0].contains(&format!("at {} MiB", fixed.budget_mib)));
    for chart in &findings.charts {
        let svg = crate::render::svg::draw(chart).unwrap();
        assert_eq!(svg.matches("<circle").count(), sweep.runs.len());
    }
}

#[test]
fn a_synthetic_trace_is_repeatable_and_has_busy_and_rare_functions() {
    let functions = || {
        Cli::parse_from(["replay"])
            .args
            .read_trace()
            .unwrap()
            .functions
    };
    assert_eq!((functions().len(), functions()), (100, functions()));
    let counts = Vec::from_iter(functions().iter().map(|it| it.request_count()));
    assert!(
        counts.iter().min() < Some(&5) && counts.iter().max() > Some(&5000),
        "{counts:?}"
    );
}
