//! The time of one wake and one dedup, among few and among many.
//!
//! Each size has a daemon of its own, so that they can take turns, which cancels drift.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::fleet::Fleet;
use super::{Args, FACTOR};
use crate::client::{Client, Start};
use crate::generated::Generated;
use crate::program::Program;
use crate::rig::{Rig, Setup};
use crate::start::Subject;

#[derive(Debug, Default, Serialize)]
pub(super) struct Times {
    /// How many functions or instances the daemon held.
    pub among: u32,
    pub wake_ms: Vec<f64>,
    pub dedup_ms: Vec<f64>,
    pub unsettled: u32,
}

/// The times among few functions or instances, and among many.
pub(super) type Scaling = [Times; 2];

/// Both daemons are timed on the same functions, after the same requests.
pub(super) fn by_functions(args: &Args, setup: &Setup, many: &Fleet) -> Result<Scaling> {
    let count = (many.size / FACTOR).min(20);
    let mut few = Fleet::start(setup)?;
    few.grow_to(count)?;
    few.call_each()?;
    let call = |turn: u32| Generated::new(turn % count).call(turn.into());
    let calls = Vec::from_iter((0..args.samples).map(call));
    let names = calls.iter().map(|it| it.function.as_str());
    let wake = |rig: &Rig, turn: usize| rig.call(&calls[turn], Start::Wake).map(drop);
    let sides = [(&few.rig, count), (&many.rig, many.size)];
    compare(sides, names, wake, Client::dedup)
}

pub(super) fn by_instances(args: &Args, setup: &Setup) -> Result<Scaling> {
    const NAME: &str = "quote";
    let program = Program::quote()?;
    let crowd = |count: u32| {
        let rig = Rig::with_vms(setup, &format!("max_instances = {count}"))?;
        let subject = Subject::deploy(rig.into(), &program, NAME, &["--isolation=none"])?;
        subject.run_instances(count as usize)?;
        subject.rig.client.dedup_instances(NAME)?;
        anyhow::Ok((subject.rig, count))
    };
    let (few, many) = (crowd(args.instances)?, crowd(args.instances * FACTOR)?);
    let sides = [(&*few.0, few.1), (&*many.0, many.1)];
    let wake = |rig: &Rig, _| {
        let start = program.call(&rig.client, NAME)?.start;
        ensure!(start == Start::Wake, "the start was {start:?}");
        Ok(())
    };
    let names = (0..args.samples).map(|_| NAME);
    let scaling = compare(sides, names, wake, Client::dedup_instances)?;
    for (rig, count) in sides {
        let left = rig.instances_of(NAME)?.len();
        ensure!(left == count as usize, "{left} of {count} instances remain");
    }
    Ok(scaling)
}

/// Each turn wakes one instance of its function, so the dedup that follows has only that one to do.
fn compare<'a>(
    sides: [(&Rig, u32); 2],
    functions: impl Iterator<Item = &'a str>,
    wake: impl Fn(&Rig, usize) -> Result<()>,
    dedup: fn(&Client, &str) -> Result<()>,
) -> Result<Scaling> {
    let mut scaling = sides.map(|(_, among)| Times {
        among,
        ..Times::default()
    });
    for (turn, function) in functions.enumerate() {
        // Neither side always goes first.
        for side in [turn % 2, 1 - turn % 2] {
            let (rig, times) = (sides[side].0, &mut scaling[side]);
            let (wake_ms, ()) = rig.time(|| wake(rig, turn))?;
            let (dedup_ms, ()) = rig.time(|| dedup(&rig.client, function))?;
            let instances = rig.instances_of(function)?;
            let awake = instances.iter().find(|it| it.state != "deduplicated");
            ensure!(awake.is_none(), "a dedup left an instance: {awake:?}");
            rig.settle();
            times.wake_ms.push(wake_ms);
            times.dedup_ms.push(dedup_ms);
            times.unsettled = rig.unsettled();
        }
    }
    Ok(scaling)
}
