//! Firecracker's scenarios, on a machine that needs the lab for them.

use std::process::Command;

use libtest_mimic::{Arguments, Trial};

use crate::{daemon, packages};

/// A whole run takes hours there. Unless scenarios are asked for, these stand for the
/// rest, which QEMU runs: between them they use all that is Firecracker's own.
const ROUTINE: &[&str] = &[
    "the_host_is_out_of_reach_unless_a_list_admits_it",
    "the_largest_event_comes_back_whole",
    "a_killed_instance_is_replaced",
    "the_next_start_clears_up_after_sigkill",
    "an_instance_shrinks_and_carries_on_through_five_wakes",
    "a_woken_instance_still_rewinds_and_has_the_time",
    "forks_share_a_cache_and_nothing_after_it",
    "each_vmm_has_its_own_user_root_and_cgroup",
    "a_start_takes_a_spare_vmm_or_does_without",
    "every_wake_has_a_new_generation_id",
];

/// One trial that runs all the chosen ones, since the lab is slow to start.
pub fn trial(arguments: &Arguments, trials: &[Trial], is_routine: bool) -> Option<Trial> {
    let all: Vec<_> = trials.iter().map(|trial| trial.name().to_owned()).collect();
    let chosen = trials
        .iter()
        .filter(|trial| !arguments.is_filtered_out(trial));
    let mut chosen: Vec<_> = chosen.map(|trial| trial.name().to_owned()).collect();
    if is_routine {
        chosen.retain(|name| ROUTINE.iter().any(|routine| name.ends_with(routine)));
        let others = all.len() - chosen.len();
        eprintln!(
            "SKIPPED: {others} scenarios on Firecracker in the lab; FCFAAS_THOROUGH=1 runs them"
        );
    }
    if chosen.is_empty() {
        return None;
    }
    // Its name must pass the same filter.
    let name = match &arguments.filter {
        Some(filter) if arguments.exact => filter.clone(),
        filter => format!(
            "firecracker::in_the_lab[{}]",
            filter.as_deref().unwrap_or("all")
        ),
    };
    Some(Trial::test(name, move || {
        // The lab has no network.
        daemon::build_assets();
        packages::build_all();
        crate::cluster::seaweed::program();
        crate::closed_off::opentofu();
        crate::triggers::minio();
        let (report, failed) = run(&all, chosen);
        println!("{report}");
        assert!(
            failed.is_empty(),
            "these did not pass in the lab: {failed:?}"
        );
        Ok(())
    }))
}

/// Gives what the lab printed, and the scenarios that did not pass.
fn run(all: &[String], mut chosen: Vec<String>) -> (String, Vec<String>) {
    let mut lab = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/lab"));
    lab.arg(std::env::current_exe().unwrap())
        .arg("firecracker::");
    let skips = all.iter().filter(|name| !chosen.contains(name));
    let output = lab
        .args(skips.map(|name| format!("--skip={name}")))
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let passed = || printed.lines().filter(|line| line.ends_with("... ok"));
    chosen.retain(|name| !passed().any(|line| line.contains(name)));
    (format!("{printed}{}", daemon::stderr(&output)), chosen)
}
