//! The time of one wake and one dedup, among few and among many.
//!
//! Each size has a daemon of its own, so that they can take turns, which cancels drift.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::fleet::Fleet;
use super::program::Program;
use super::{Args, FACTOR};
use crate::client::{Client, Start};
use crate::quote;
use crate::rig::{Call, NO_POOL, Rig, at_once};

#[derive(Debug, Serialize)]
pub(super) struct Times {
    /// How many functions or instances the daemon held.
    pub among: u32,
    pub wake_ms: Vec<f64>,
    pub dedup_ms: Vec<f64>,
    pub unsettled: u32,
}

/// Among few, and among many.
pub(super) type Scaling = [Times; 2];

/// Both daemons are timed on the same functions, after the same requests.
pub(super) fn by_functions(args: &Args, many: &Fleet) -> Result<Scaling> {
    let count = args.functions / FACTOR;
    let mut few = Fleet::start(&args.rig)?;
    few.grow_to(count)?;
    few.call_each()?;
    let calls = (0..args.samples).map(|turn| Program::new(turn % count).call(turn.into()));
    let sides = [(&few.rig, count), (&many.rig, args.functions)];
    compare(sides, calls, Client::dedup)
}

pub(super) fn by_instances(args: &Args) -> Result<Scaling> {
    let counts = [args.instances, args.instances * FACTOR];
    let (few, many) = (crowd(args, counts[0])?, crowd(args, counts[1])?);
    let calls = (0..args.samples).map(|turn| quote::call(turn.into()));
    let sides = [(&few, counts[0]), (&many, counts[1])];
    let scaling = compare(sides, calls, Client::dedup_instances)?;
    for (rig, count) in sides {
        let left = rig.instances_of(quote::NAME)?.len();
        ensure!(left == count as usize, "{left} of {count} instances remain");
    }
    Ok(scaling)
}

/// A daemon with `count` idle instances of one function.
fn crowd(args: &Args, count: u32) -> Result<Rig> {
    let rig = Rig::start(&args.rig, &format!("{NO_POOL}max_instances = {count}\n"))?;
    quote::deploy(&rig, "none")?;
    let mut call = quote::call(0);
    // No instance is free again before the last request has arrived.
    call.event["sleep"] = 1.into();
    let ids = at_once(count, || Ok(rig.call(&call, Start::Clone)?.instance))?;
    let made = ids.iter().collect::<HashSet<_>>().len();
    ensure!(made == ids.len(), "{count} requests made {made} instances");
    rig.client.dedup_instances(quote::NAME)?;
    Ok(rig)
}

/// Each call wakes one instance, so the dedup that follows has only that one to do.
fn compare(
    sides: [(&Rig, u32); 2],
    calls: impl Iterator<Item = Call>,
    dedup: fn(&Client, &str) -> Result<()>,
) -> Result<Scaling> {
    let mut scaling = sides.map(|(_, among)| Times {
        among,
        wake_ms: Vec::new(),
        dedup_ms: Vec::new(),
        unsettled: 0,
    });
    for (turn, call) in calls.enumerate() {
        // Neither side always goes first.
        for side in [turn % 2, 1 - turn % 2] {
            let (rig, times) = (sides[side].0, &mut scaling[side]);
            let (wake_ms, _) = rig.time(|| rig.call(&call, Start::Wake))?;
            let (dedup_ms, ()) = rig.time(|| dedup(&rig.client, &call.function))?;
            let instances = rig.instances_of(&call.function)?;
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
