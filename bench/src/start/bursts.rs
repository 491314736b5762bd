//! Starts that are all needed at the same instant.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use clap::value_parser;

use super::{Daemons, Mode};
use crate::findings::{Chart, Findings};
use crate::program::Program;
use crate::rig::{Rig, Setup};
use crate::target::Target;

const MODES: [Mode; 7] = [
    Mode::Boot,
    Mode::Plain,
    Mode::NoSpare,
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
    /// Bursts of each mode and size [default: 15, or 1 if emulated or quick]
    #[arg(long)]
    samples: Option<NonZeroU32>,
    /// Time only these modes
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Use `vm` isolation, so that every request needs a start and none is rewound
    #[arg(long)]
    no_reuse: bool,
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    let rig = Rig::start(setup, "")?;
    let mut findings = Findings::on(&rig.host);
    // Each mode's daemon may use all of this room, as guests use a small part of what they reserve.
    let room = rig.room_for_instances()?;
    let usual_rounds = if rig.takes_few_samples() { 1 } else { 15 };
    let rounds = args.samples.map_or(usual_rounds, NonZeroU32::get) as usize;
    let mut modes = MODES.to_vec();
    modes.retain(|it| args.mode.is_empty() || args.mode.contains(it));
    modes.retain(|it| !(args.no_reuse && it.reuses_an_instance()));
    if rig.host.emulated && setup.quick {
        modes.retain(|it| *it != Mode::Boot);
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
    let flags: &[&str] = if args.no_reuse {
        &["--isolation", "vm"]
    } else {
        &[]
    };
    let daemons = Daemons::start(setup, &program, &modes, u16::into(most), flags)?;
    let mut chart = Chart::dots("bursts", "To each request's response", "ms");
    let (plain, mut strays) = (daemons.plain()?, 0);
    for count in counts.into_iter().map(usize::from) {
        eprintln!("  {count} at once");
        let mut slowest = Vec::from_iter(daemons.modes.iter().map(|&mode| (mode, Vec::new())));
        // A small burst needs more turns to give as many samples.
        for _ in 0..rounds * 4usize.div_ceil(count) {
            for (mode, slowest) in &mut slowest {
                let all = match (*mode, &plain) {
                    (Mode::Plain, Some(plain)) => {
                        daemons.usual.end_instances()?;
                        let restores = plain.burst(count)?.into_iter();
                        restores.map(|it| (it.millis, true)).collect()
                    }
                    _ => daemons.subject(*mode).burst(*mode, count)?,
                };
                if *mode == Mode::Boot {
                    // Booted guests share no memory, so end them to free it.
                    daemons.subject(*mode).end_instances()?;
                }
                slowest.push(all.iter().map(|it| it.0).fold(0.0, f64::max));
                let times = Vec::from_iter(all.iter().filter(|it| it.1).map(|it| it.0));
                strays += count - times.len();
                chart.add_batch(format!("{count} at once"), mode.label(), &times);
            }
        }
        if count > 1 {
            findings.targets.extend(judge(count, &slowest));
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

/// Compares each round's slowest requests. A daemon keeps spare VMMs for a burst like its last one,
/// so a first burst lies between the two ratios.
fn judge(count: usize, slowest: &[(Mode, Vec<f64>)]) -> Vec<Target> {
    let of = |mode| slowest.iter().find(|it| it.0 == mode).map(|it| &it.1);
    let target = |(mode, when)| {
        let measure = format!("The slowest of {count} clones {when}, to that of plain restores");
        Some(Target::paired(measure, of(mode)?, of(Mode::Plain)?, 0.8))
    };
    let cases = [
        (Mode::Clone, "in a repeated burst"),
        (Mode::NoSpare, "with no spare VMM"),
    ];
    cases.into_iter().filter_map(target).collect()
}
