//! Chooses the functions that may run as threads of one process, from their settings alone. The
//! guest narrows the choice once it has seen their code and their inits.

use std::collections::BTreeSet;

use fcfaas_model::catalog::{FunctionVersion, Isolation};
use fcfaas_protocol::Runtime;
use fcfaas_protocol::workflow::{RunsIn, is_process_wide};

/// With the value `processes`, this variable keeps a function in its sandbox.
const CHOICE_VARIABLE: &str = "FCFAAS_LANES";

pub(super) struct Candidate<'a> {
    pub function: &'a FunctionVersion,
    pub runs_alone: bool,
    pub runs_beside_others: bool,
}

/// Each function's lane, or why it keeps its sandbox. The largest group that can share is chosen.
pub(super) fn choose(all: &[Candidate<'_>]) -> Vec<Result<RunsIn, String>> {
    let able = Vec::from_iter(
        all.iter()
            .filter(|it| hindrance(it).is_none())
            .map(|it| it.function),
    );
    let group_size = |one: &&&FunctionVersion| {
        able.iter()
            .filter(|it| difference(one, it).is_none())
            .count()
    };
    let leader = able.iter().rev().max_by_key(group_size);
    let lane_of = |it: &Candidate<'_>| {
        let differs = || {
            let (leader, name) = (leader?, &leader?.name.short);
            Some(format!(
                "its {} differs from {name}'s",
                difference(it.function, leader)?
            ))
        };
        match hindrance(it).or_else(differs) {
            Some(why) => Err(why),
            None if it.runs_beside_others => Ok(RunsIn::ThreadAndSandboxes),
            None => Ok(RunsIn::Thread),
        }
    };
    all.iter().map(lane_of).collect()
}

/// Why a function can be a thread of no process.
fn hindrance(candidate: &Candidate<'_>) -> Option<String> {
    let (function, settings) = (candidate.function, candidate.function.settings());
    let needs_a_process = |(name, value): &(&String, &String)| match name.as_str() {
        CHOICE_VARIABLE => !value.trim().eq_ignore_ascii_case("threads"),
        "AWS_LAMBDA_EXEC_WRAPPER" => !value.is_empty(),
        _ => name.starts_with("LD_"),
    };
    let why = if function.version.code.is_image {
        "it is a container image"
    } else if function.runtime().runtime() != Runtime::Python3 {
        "it is not in Python"
    } else if function.runtime().version() == "3.12" {
        "Python 3.12's subinterpreters can deadlock once a function starts a thread"
    } else if !candidate.runs_alone {
        "it runs beside other branches or items"
    } else if settings.isolation == Isolation::None {
        "its isolation is none"
    } else if function.version.has_snap_start() {
        "it has SnapStart"
    } else {
        return (settings.env.iter().find(needs_a_process))
            .map(|(name, _)| format!("it sets {name}"));
    };
    Some(why.to_owned())
}

/// Names a setting that a process has only once, and in which two functions differ.
fn difference(one: &FunctionVersion, other: &FunctionVersion) -> Option<String> {
    let (ours, theirs) = (one.settings(), other.settings());
    let what = if one.runtime().lambda_name() != other.runtime().lambda_name() {
        "runtime"
    } else if ours.role != theirs.role {
        "role"
    } else if ours.network != theirs.network {
        "network setting"
    } else {
        let names = BTreeSet::from_iter(ours.env.keys().chain(theirs.env.keys()));
        let differs =
            |name: &&String| is_process_wide(name) && ours.env.get(*name) != theirs.env.get(*name);
        return names
            .into_iter()
            .find(differs)
            .map(|name| format!("variable {name}"));
    };
    Some(what.to_owned())
}
