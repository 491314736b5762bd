//! A chain of functions that pass a payload on: in process lanes, and in thread lanes.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::hops::{FUNCTIONS, definition};
use super::{Args, deploy_function, execute};
use crate::findings::{Chart, Findings};
use crate::rig::Rig;
use crate::stats::{median, millis};
use crate::target::Target;

/// The first function makes the payload, and the last returns its size. Each payload has about 1 MB.
const RELAY: &str = "\
MAKERS = {
    'nothing': lambda: '',
    'string': lambda: 'x' * 1_000_000,
    'strings': lambda: [f'{n:>1000}' for n in range(1000)],
    'records': lambda: [{'id': n, 'name': f'{n:>50}', 'tags': ['a', 'b']} for n in range(10_000)],
}
def handler(event, context):
    if 'data' not in event:
        event['data'] = MAKERS[event['make']]()
    event['left'] -= 1
    return event if event['left'] else len(event['data'])
";
const KINDS: [&str; 2] = ["processes", "trusting-threads"];

struct Case {
    label: &'static str,
    /// The chain: `two` functions in turn, `six` once each, or those six with `retries`.
    chain: &'static str,
    make: &'static str,
    answer: &'static str,
    target: Option<f64>,
}

const fn case(
    label: &'static str,
    [chain, make, answer]: [&'static str; 3],
    target: Option<f64>,
) -> Case {
    Case {
        label,
        chain,
        make,
        answer,
        target,
    }
}

const CASES: [Case; 5] = [
    case("two no-ops in turn", ["two", "nothing", "0"], Some(0.2)),
    case("a string of 1 MB", ["six", "string", "1000000"], Some(0.1)),
    case(
        "1,000 strings of 1 KB",
        ["six", "strings", "1000"],
        Some(0.1),
    ),
    case("10,000 records", ["six", "records", "10000"], None),
    case(
        "1,000 strings, with Retry",
        ["retries", "strings", "1000"],
        None,
    ),
];

fn machine(chain: &str) -> (usize, Value) {
    let functions = match chain {
        "one" => FUNCTIONS[..1].to_vec(),
        "two" => FUNCTIONS[..2].repeat(10),
        _ => FUNCTIONS.to_vec(),
    };
    let names = Vec::from_iter(functions.iter().map(|it| format!("lane-{it}")));
    let mut machine = definition(&Vec::from_iter(names.iter().map(String::as_str)));
    for index in (0..names.len()).filter(|_| chain == "retries") {
        machine["States"][index.to_string()]["Retry"] = json!([{"ErrorEquals": ["States.ALL"]}]);
    }
    (names.len(), machine)
}

pub(super) fn measure(rig: &Rig, args: &Args, findings: &mut Findings) -> Result<()> {
    let client = &rig.client;
    for name in FUNCTIONS {
        deploy_function(client, &format!("lane-{name}"), RELAY)?;
    }
    let deploy = |chain: &str| {
        KINDS.iter().try_for_each(|kind| {
            let settings = json!({"vcpus": args.vcpus, "lanes": kind});
            let warnings = client.deploy_workflow_with(
                &format!("{chain}-{kind}"),
                &machine(chain).1,
                settings,
            )?;
            ensure!(!warnings.contains("keeps its sandbox"), "{warnings}");
            Ok(())
        })
    };
    let batch = if rig.takes_few_samples() { 1 } else { 15 };
    let time = |case: &Case, chain: &str, kind: &str, tasks: usize| {
        let event = json!({"left": tasks, "make": case.make}).to_string();
        let once = |_| {
            // This waits for the last run's rewinds.
            client.instances()?;
            let started = Instant::now();
            let answer = execute(client, &format!("{chain}-{kind}"), &event)?;
            ensure!(answer == case.answer, "a chain answered {answer}");
            Ok(millis(started.elapsed()))
        };
        (0..batch).map(once).collect::<Result<Vec<_>>>().map(median)
    };
    deploy("one")?;
    let mut chart = Chart::dots("lanes", "A whole hop, by the kind of lane", "µs");
    let cases = &CASES[..if rig.is_quick { 1 } else { CASES.len() }];
    for cases in cases.chunk_by(|a, b| a.chain == b.chain) {
        deploy(cases[0].chain)?;
        let tasks = machine(cases[0].chain).0;
        for case in cases {
            let hop = |kind| {
                let added = time(case, case.chain, kind, tasks)? - time(case, "one", kind, 1)?;
                anyhow::Ok(added * 1e3 / (tasks - 1) as f64)
            };
            let round = |_| Ok((hop(KINDS[0])?, hop(KINDS[1])?));
            // The first rounds start the instances, and show the rewind which pages are written.
            (0..2).try_for_each(|it| round(it).map(drop))?;
            let (processes, threads): (Vec<_>, Vec<_>) =
                (0..rig.rounds(15, 15)).map(round).collect::<Result<_>>()?;
            let ratio = median(threads.iter().copied()) / median(processes.iter().copied());
            chart.add(case.label, "processes", processes);
            chart.add(case.label, "threads", threads);
            let measure = format!("A hop in thread lanes, to process lanes: {}", case.label);
            (findings.targets).extend(case.target.map(|it| Target::at_most(measure, ratio, it)));
        }
    }
    findings.add_charts([chart]);
    Ok(())
}
