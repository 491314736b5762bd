//! A chain of functions that pass a payload on: in one VM, and from the host with a VM for each.
//!
//! A hop is the time that one more function adds, so each chain is compared with a single function.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::{Args, deploy_function, execute};
use crate::client::Client;
use crate::rig::Rig;
use crate::stats::{median, millis};

/// The handler of every function. The first in a chain makes the payload, and the last returns its
/// size.
const RELAY: &str = "\
def handler(event, context):
    if 'data' not in event:
        event['data'] = 'x' * event['bytes']
    event['left'] -= 1
    return event if event['left'] else len(event['data'])
";
pub(super) const FUNCTIONS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chain {
    /// Six functions, each used once.
    Six,
    /// Two functions in turn, ten times each, and so rewound as the chain runs.
    Two,
}

pub(super) struct Hops {
    pub chain: Chain,
    pub bytes: usize,
    /// One sample per round. This and `from_the_host` are measured in turns.
    pub in_one_vm: Vec<Hop>,
    pub from_the_host: Vec<Hop>,
}

#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub whole_ms: f64,
    /// The part outside the function's `Duration`: from one function's response to the next one's
    /// event.
    pub between_ms: f64,
}

impl Chain {
    fn name(self) -> String {
        format!("{self:?}")
    }

    fn functions(self) -> Vec<&'static str> {
        match self {
            Self::Six => FUNCTIONS.to_vec(),
            Self::Two => FUNCTIONS[..2].repeat(10),
        }
    }
}

pub(super) fn measure(rig: &Rig, args: &Args) -> Result<Vec<Hops>> {
    let Rig { client, host, .. } = rig;
    for name in &FUNCTIONS {
        deploy_function(client, name, RELAY)?;
    }
    client.deploy_workflow("One", &definition(&FUNCTIONS[..1]), "EXPRESS", args.vcpus)?;
    for chain in [Chain::Six, Chain::Two] {
        client.deploy_workflow(
            &chain.name(),
            &definition(&chain.functions()),
            "EXPRESS",
            args.vcpus,
        )?;
    }
    let rounds = rig.rounds(15, 15);
    let compare = |(chain, bytes): (Chain, usize)| {
        let batch = match (host.emulated, rig.is_quick) {
            (true, _) => 1,
            (false, true) => 2,
            (false, false) => 15,
        };
        let timer = Timer {
            client,
            bytes,
            batch,
        };
        let (name, functions) = (chain.name(), chain.functions());
        let round = |_| {
            let inside = timer.hop(&functions, |is_whole, event| {
                execute(client, if is_whole { &name } else { "One" }, &event)
            })?;
            let outside = timer.hop(&functions, |is_whole, event| {
                let mut called = functions.iter().take(if is_whole { usize::MAX } else { 1 });
                called.try_fold(event, |event, name| {
                    client.exchange(&format!("2015-03-31/functions/{name}/invocations"), &event)
                })
            })?;
            Ok((inside, outside))
        };
        // The first rounds start the instances, and show the rewind which pages are written.
        (0..2).try_for_each(|turn| round(turn).map(drop))?;
        let (in_one_vm, from_the_host) = (0..rounds).map(round).collect::<Result<_>>()?;
        Ok(Hops {
            chain,
            bytes,
            in_one_vm,
            from_the_host,
        })
    };
    let cases = [
        (Chain::Two, 0),
        (Chain::Six, 1_000),
        (Chain::Six, 1_000_000),
    ];
    cases.into_iter().map(compare).collect()
}

pub(super) fn definition(functions: &[&str]) -> Value {
    let state = |(index, function): (usize, &&str)| {
        let mut task = json!({"Type": "Task", "Resource": function});
        match index + 1 == functions.len() {
            true => task["End"] = true.into(),
            false => task["Next"] = (index + 1).to_string().into(),
        }
        (index.to_string(), task)
    };
    let states: Map<_, _> = functions.iter().enumerate().map(state).collect();
    json!({"StartAt": "0", "States": states})
}

struct Timer<'c> {
    client: &'c Client,
    bytes: usize,
    batch: usize,
}

impl Timer<'_> {
    /// Times one hop. `run` is told whether to run all of `functions`, or only the first.
    fn hop(&self, functions: &[&str], run: impl Fn(bool, String) -> Result<String>) -> Result<Hop> {
        let long = self.time(functions, |event| run(true, event))?;
        let short = self.time(&functions[..1], |event| run(false, event))?;
        let hops = (functions.len() - 1) as f64;
        Ok(Hop {
            whole_ms: (long.whole_ms - short.whole_ms) / hops,
            between_ms: (long.between_ms - short.between_ms) / hops,
        })
    }

    /// The medians of a batch, for all of `functions` together.
    fn time(&self, functions: &[&str], run: impl Fn(String) -> Result<String>) -> Result<Hop> {
        let event = json!({"left": functions.len(), "bytes": self.bytes}).to_string();
        let time = |_| {
            // This waits for the last run's rewinds.
            self.client.instances()?;
            let started = Instant::now();
            let answer = run(event.clone())?;
            let took = millis(started.elapsed());
            let is_right = answer == self.bytes.to_string();
            ensure!(is_right, "a chain answered {answer}");
            Ok(took)
        };
        let whole: Vec<_> = (0..self.batch).map(time).collect::<Result<_>>()?;
        let mut between = whole.clone();
        for name in FUNCTIONS {
            let uses = functions.iter().filter(|it| **it == name).count();
            if uses > 0 {
                let reported = self.client.reported_millis(name)?;
                let first = reported.len().checked_sub(uses * self.batch);
                let first = first.context("a log is too short")?;
                for (rest, durations) in between.iter_mut().zip(reported[first..].chunks(uses)) {
                    *rest -= durations.iter().sum::<f64>();
                }
            }
        }
        Ok(Hop {
            whole_ms: median(whole),
            between_ms: median(between),
        })
    }
}
