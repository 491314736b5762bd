//! Measures the time to a first response for each kind of start.

pub(crate) mod bursts;
pub(crate) mod paused;
mod phases;
mod plain;
pub(crate) mod snapshots;
mod subject;

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::phases::{Sample, chart_phases, own_share};
use self::plain::PlainRestore;
pub(crate) use self::subject::Subject;
use crate::findings::{Chart, Findings};
use crate::program::Program;
use crate::rig::{Rig, Setup};
use crate::target::{Bound, Target};

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Args {
    /// Samples of each mode [default: 100, or 15 if emulated; fewer boots]
    #[arg(long)]
    samples: Option<NonZeroU32>,
    /// Time only these modes
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Then time clones again beside this many running VMs, each with its jail and namespace
    #[arg(long, value_name = "N")]
    crowd: Option<NonZeroU32>,
}

impl Args {
    pub fn leave_out_reuse(&mut self) {
        self.mode = Mode::value_variants().to_vec();
        self.mode.retain(|it| !it.reuses_an_instance());
    }
}

/// The kinds of start, in the order in which they are timed. Each leaves much of the state that the
/// next one needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Mode {
    /// A guest that boots, and runs init
    Boot,
    /// Firecracker alone, on the same snapshot
    Plain,
    /// A clone whose Firecracker is jailed on demand
    NoSpare,
    /// A clone from the pool
    Pooled,
    /// A clone that is loaded on demand
    Clone,
    /// An instance that is ready
    Warm,
    /// A deduplicated instance, whose function still has its merged file
    InstanceWake,
    /// A function with no instance, held as patches only
    FunctionWake,
}

impl Mode {
    fn label(self) -> &'static str {
        match self {
            Self::Boot => "boot",
            Self::Plain => "plain Firecracker restore",
            Self::NoSpare => "clone with no spare VMM",
            Self::Pooled => "pooled clone",
            Self::Clone => "clone",
            Self::Warm => "warm",
            Self::InstanceWake => "wake of an instance",
            Self::FunctionWake => "wake of a function",
        }
    }

    fn reuses_an_instance(self) -> bool {
        matches!(self, Self::Warm | Self::InstanceWake)
    }

    fn suits(self, backend: &str) -> bool {
        match self {
            Self::Boot | Self::Warm => true,
            Self::Plain | Self::NoSpare => backend == "firecracker",
            _ => backend != "process",
        }
    }
}

/// The daemons that the modes need, each with the function.
struct Daemons<'a> {
    usual: Subject<'a>,
    /// Further daemons, for the modes that need other settings.
    special: Vec<(Mode, Subject<'a>)>,
    modes: Vec<Mode>,
}

impl<'a> Daemons<'a> {
    /// Starts the daemons for those of the `wanted` modes that the backend supports.
    fn start(
        setup: &Setup,
        program: &'a Program,
        wanted: &[Mode],
        instances: u32,
        flags: &[&str],
    ) -> Result<Self> {
        let subject = |snapshot, settings: &str| {
            let settings = format!("max_instances = {instances}\n{settings}");
            let rig = Rig::start_from(setup, snapshot, &settings)?;
            Subject::deploy(rig.into(), program, "subject", flags)
        };
        let usual = subject("function", "")?;
        let host = &usual.rig.host;
        let modes = Mode::value_variants().iter().copied();
        let modes =
            Vec::from_iter(modes.filter(|it| wanted.contains(it) && it.suits(&host.backend)));
        let mut special = Vec::new();
        let pool = format!("max_pooled = {instances}");
        for (mode, snapshot, settings) in [
            (Mode::Boot, "nothing", ""),
            (Mode::NoSpare, "function", "spare_vmms = 0"),
            (Mode::Pooled, "function", &pool),
            // It replaces the merged file, which clones must share with plain restores: an emulator
            // translates the code in a new file anew.
            (Mode::FunctionWake, "function", ""),
        ] {
            if modes.contains(&mode) && host.has_vms() {
                special.push((mode, subject(snapshot, settings)?));
            }
        }
        Ok(Self {
            usual,
            special,
            modes,
        })
    }

    fn subject(&self, mode: Mode) -> &Subject<'a> {
        let special = self.special.iter().find(|it| it.0 == mode);
        special.map_or(&self.usual, |it| &it.1)
    }

    /// The baseline, if it is among the modes.
    fn plain(&self) -> Result<Option<PlainRestore<'_>>> {
        let has_plain = self.modes.contains(&Mode::Plain);
        has_plain.then(|| PlainRestore::of(&self.usual)).transpose()
    }

    fn unsettled(&self) -> u32 {
        let special = self.special.iter().map(|it| it.1.rig.unsettled());
        self.usual.rig.unsettled() + special.sum::<u32>()
    }
}

pub(crate) fn run(args: &Args, setup: &Setup) -> Result<Findings> {
    measure(args, setup, &Program::quote()?)
}

pub(crate) fn measure(args: &Args, setup: &Setup, program: &Program) -> Result<Findings> {
    let wanted = if args.mode.is_empty() {
        Mode::value_variants()
    } else {
        &args.mode
    };
    let instances = args.crowd.map_or(1, NonZeroU32::get);
    let daemons = Daemons::start(setup, program, wanted, instances, &[])?;
    let rig = &daemons.usual.rig;
    let rounds = args.samples.map_or(rig.rounds(100, 15), NonZeroU32::get);
    let boots = rig.rounds(20, 4).min(rounds);
    let plain = daemons.plain()?;

    let mut samples = Vec::from_iter(daemons.modes.iter().map(|&mode| (mode, Vec::new())));
    for round in 0..rounds {
        if round % rounds.div_ceil(5) == 0 {
            eprintln!("  round {} of {rounds}", round + 1);
        }
        for (mode, samples) in &mut samples {
            let sample = match (*mode, &plain) {
                // Boots are slow, so only `boots` of the rounds have one, evenly spread.
                (Mode::Boot, _) if round * boots % rounds >= boots => continue,
                (Mode::Plain, Some(plain)) => plain.sample(),
                _ => daemons.subject(*mode).sample(*mode),
            };
            samples.push(sample.with_context(|| format!("cannot time a {}", mode.label()))?);
        }
    }
    let mut findings = judge(rig, &samples);
    if let Some(count) = args.crowd {
        daemons.usual.start_crowd(count.get())?;
        let times = (0..rounds).map(|_| Ok(daemons.usual.sample(Mode::Clone)?.millis));
        let (label, starts) = (format!("clone beside {count} VMs"), &mut findings.charts[0]);
        starts.add("", &label, times.collect::<Result<Vec<_>>>()?);
        let median = |label| Some(starts.find("", label)?.median());
        if let (Some(crowded), Some(alone)) = (median(&label), median(Mode::Clone.label())) {
            let target = Target::at_most(format!("A {label}, to one alone"), crowded / alone, 1.25);
            findings.targets.push(target);
        }
    }
    findings.note_unsettled(daemons.unsettled());
    Ok(findings)
}

fn judge(rig: &Rig, samples: &[(Mode, Vec<Sample>)]) -> Findings {
    let mut findings = Findings::on(&rig.host);
    let mut starts = Chart::dots("starts", "To the first response", "ms");
    for (mode, samples) in samples {
        starts.add("", mode.label(), samples.iter().map(|it| it.millis));
    }
    let of = |mode: Mode| starts.find("", mode.label());
    let speed_up = |mode: Mode, at_least| {
        let ratio = of(Mode::Boot)?.median() / of(mode)?.median();
        let measure = format!("A boot, to a {}", mode.label());
        Some(Target::new(measure, ratio, Bound::AtLeast(at_least)))
    };
    let relative = |mode: Mode, to: Mode, at_most| {
        let (left, right) = (&of(mode)?.samples, &of(to)?.samples);
        let measure = format!("A {}, to a {}", mode.label(), to.label());
        Some(Target::paired(measure, left, right, at_most))
    };
    let targets = [
        speed_up(Mode::Clone, 10.0),
        speed_up(Mode::Pooled, 30.0),
        relative(Mode::Clone, Mode::Plain, 0.8),
        relative(Mode::Pooled, Mode::Plain, 0.25),
        relative(Mode::Pooled, Mode::NoSpare, 0.5),
        relative(Mode::FunctionWake, Mode::Clone, 1.1),
        relative(Mode::InstanceWake, Mode::Clone, 1.5),
    ];
    findings.targets.extend(targets.into_iter().flatten());
    for (mode, samples) in samples {
        if !matches!(mode, Mode::Plain | Mode::Warm) {
            let measure = format!("The orchestrator's share of a {}", mode.label());
            let target = Target::at_most(measure, own_share(samples), 0.1);
            findings.targets.push(target);
        }
    }
    let named = samples.iter().map(|it| (it.0.label(), &it.1[..]));
    let phases = chart_phases("start-phases", "Where the time goes", named);
    findings.note(phases::OWN);
    // Keep this chart even if it is empty, as `--crowd` adds its samples to it.
    findings.charts.push(starts);
    findings.add_charts([phases]);
    findings
}
