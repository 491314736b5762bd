//! The host's half of a start, on a Firecracker that never resumes.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::phases::{OWN, Sample, chart_phases};
use crate::client::parse_phases;
use crate::daemon::configuration;
use crate::findings::{Chart, Findings, Unavailable};
use crate::rig::{Setup, require_root};
use crate::target::Target;

/// The numbers of pages to write: none; about a small Python instance's; at least its function's
/// diff; and that diff with its runtime's, for a runtime that has no merged file.
const CASES: [(u16, &str); 4] = [
    (0, "no pages"),
    (768, "3 MiB written"),
    (1536, "6 MiB written"),
    (3072, "12 MiB written"),
];

pub(crate) fn run(setup: &Setup) -> Result<Findings> {
    require_root()?;
    let kvm = File::options().read(true).write(true).open("/dev/kvm");
    kvm.map_err(|error| Unavailable(format!("/dev/kvm cannot be opened: {error}")))?;
    ensure!(
        ["auto", "firecracker"].contains(&setup.backend.as_str()),
        Unavailable("it is for Firecracker".to_owned())
    );
    let mut is_emulated = false;
    let mut cases = Vec::new();
    for (suffix, spares) in [("", 2), (", no spare VMM", 0)] {
        cases.extend(measure(setup, suffix, spares, &mut is_emulated)?);
    }
    let mut loads = Chart::dots("paused-loads", "To a VM that is ready to resume", "ms");
    for (label, samples) in &cases {
        loads.add("", label, samples.iter().map(|it| it.millis));
    }
    let named = cases.iter().map(|it| (it.0.as_str(), &it.1[..]));
    let phases = chart_phases("paused-phases", "Where the host's time goes", named);
    let mut findings = Findings::default();
    if is_emulated {
        findings.note("This host is emulated, so these times say nothing of real hardware.");
    }
    let millis = |case: usize| Vec::from_iter(cases[case].1.iter().map(|it| it.millis));
    let measure = format!("A load with {}, to a bare load", CASES[2].1);
    (findings.targets).push(Target::paired(measure, &millis(2), &millis(0), 1.2));
    findings.note(OWN);
    findings.add_charts([loads, phases]);
    Ok(findings)
}

fn measure(
    setup: &Setup,
    suffix: &str,
    spares: u8,
    is_emulated: &mut bool,
) -> Result<[(String, Vec<Sample>); 4]> {
    let config = tempfile::NamedTempFile::new()?;
    let own = format!("spare_vmms = {spares}");
    let lines = setup.set.iter().chain([&own]).map(String::as_str);
    fs::write(&config, configuration(lines))?;
    let pages = CASES.map(|it| it.0.to_string()).join(",");
    let samples = if setup.quick { "5" } else { "100" };
    let mut load = Command::new(setup.program()?);
    load.args(crate::daemon::WORKER);
    load.args(["load-paused", "--pages", &pages, "--samples", samples]);
    load.arg("--config").arg(config.path());
    let output = load.stdin(Stdio::null()).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let last_line = complaint.lines().last().unwrap_or_default();
    let complaint = last_line.trim_start_matches("error: ");
    // With no output, Firecracker may be missing or this KVM may refuse it. Skip rather than fail.
    ensure!(
        !output.stdout.is_empty(),
        Unavailable(format!("Firecracker did not start: {complaint}"))
    );
    ensure!(output.status.success(), "{complaint}");

    let mut cases = CASES.map(|(_, label)| (format!("{label}{suffix}"), Vec::new()));
    let loads = String::from_utf8(output.stdout)?;
    for (line, case) in loads.lines().zip((0..CASES.len()).cycle()) {
        let (emulated, phases) = line.split_once(' ').context("a load has no phases")?;
        *is_emulated = emulated.parse()?;
        cases[case].1.push(Sample::of(parse_phases(phases)));
    }
    Ok(cases)
}
