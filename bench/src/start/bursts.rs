//! Starts that are all needed at the same instant.

use anyhow::{Context, Result};
use clap::value_parser;

use super::{Daemons, Mode};
use crate::findings::{Chart, Findings};
use crate::program::Program;
use crate::rig::{Rig, Setup};

const MODES: [Mode; 5] = [
    Mode::Boot,
    Mode::Pooled,
    Mode::Clone,
    Mode::Warm,
    Mode::InstanceWake,
];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many requests come at once; what this host has no room for is left out
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(default_value = "1,10,100", value_parser = value_parser!(u16).range(1..=1000))]
    at_once: Vec<u16>,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    let rig = Rig::start(setup, "")?;
    let mut findings = Findings::on(&rig.host);
    // Each mode's daemon may use all of this room, as guests use a small part of what they reserve.
    let room = rig.room_for_instances()?;
    let rounds = if rig.takes_few_samples() { 1 } else { 5 };
    let mut modes = MODES.to_vec();
    if rig.host.emulated && setup.quick {
        modes.remove(0);
        findings.note("Left out: boots, which under emulation would take minutes.");
    }
    drop(rig);
    let fits = |count: &u16| usize::from(*count) <= room.max(1);
    let (counts, too_many): (Vec<_>, Vec<_>) = args.at_once.iter().copied().partition(fits);
    let note = |it| format!("Left out: {it} at once, as this host has memory for {room}.");
    findings.notes.extend(too_many.into_iter().map(note));

    let program = Program::quote()?;
    let most = counts.iter().copied().max();
    let most = most.context("this host has room for none of those")?;
    let daemons = Daemons::start(setup, &program, &modes, u16::into(most))?;
    let mut chart = Chart::dots("bursts", "To each request's response", "ms");
    let mut strays = 0;
    for count in counts.into_iter().map(usize::from) {
        eprintln!("  {count} at once");
        // A small burst needs more turns to give as many samples.
        for _ in 0..rounds * 4usize.div_ceil(count) {
            for &mode in &daemons.modes {
                let times = daemons.subject(mode).burst(mode, count)?;
                if mode == Mode::Boot {
                    // Booted guests share no memory, so end them to free it.
                    daemons.subject(mode).end_instances()?;
                }
                strays += count - times.len();
                chart.add_batch(format!("{count} at once"), mode.label(), &times);
            }
        }
    }
    if strays > 0 {
        findings.note(format!(
            "Left out: {strays} requests that got another kind of start."
        ));
    }
    findings.note_unsettled(daemons.unsettled());
    findings.add_charts([chart]);
    Ok(findings)
}
