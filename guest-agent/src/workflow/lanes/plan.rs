//! Chooses the functions that become lanes, and describes their process.

use fcfaas_protocol::workflow::{Member, RunsIn, is_process_wide};
use fcfaas_protocol::{FunctionSpec, LogSettings, SharedInit};
use fcfaas_workflow::MAX_STANDARD_DURATION;
use serde_json::{Value, json};

use super::libraries::Libraries;
use crate::error::Result;
use crate::platform::Layout;
use crate::sandbox::plain_variables;
use crate::workflow::function::{LocalFunction, StartFailure};

/// A function that the host chose as a lane, and why it is none.
pub(in crate::workflow) type Refusal = (usize, String);

/// Narrows the host's choice, once each function has run its init in a sandbox.
pub(in crate::workflow) fn choose(
    functions: &[LocalFunction],
    layout: &Layout,
) -> (Vec<usize>, Vec<Refusal>) {
    let (mut chosen, mut refused) = (Vec::<(usize, Libraries)>::new(), Vec::new());
    for (index, function) in functions.iter().enumerate() {
        if function.member.runs_in == RunsIn::Sandboxes || function.sandboxes.is_empty() {
            continue;
        }
        let libraries = Libraries::find(&layout.code.join(index.to_string()));
        let clash = chosen.iter().find_map(|(other, theirs)| {
            let (file, other) = (
                libraries.clash(theirs)?,
                &functions[*other].member.spec.name,
            );
            Some(format!("{other} also has a native library named {file}"))
        });
        let replaced = (layout.root_at(function.member.root)).and_then(|it| libraries.replaces(it));
        let replaced = replaced.map(|file| format!("it replaces the runtime's own {file}"));
        match unshared_init(function).or(replaced).or(clash) {
            Some(why) => refused.push((index, why)),
            None => chosen.push((index, libraries)),
        }
    }
    (chosen.into_iter().map(|it| it.0).collect(), refused)
}

/// The lanes that a process which has run its init cannot have. `members` are their functions.
pub(super) fn refusals(process: &LocalFunction, members: &[usize]) -> Vec<Refusal> {
    let why = match &process.start_failure {
        Some(StartFailure::InitFailed(error)) => {
            let error: Value = serde_json::from_slice(error).unwrap_or_default();
            let message = error["errorMessage"].as_str().unwrap_or_default();
            let each: Vec<Option<String>> = serde_json::from_str(message).unwrap_or_default();
            let each = members
                .iter()
                .zip(each)
                .filter_map(|(&it, why)| Some((it, why?)));
            match Vec::from_iter(each) {
                none if none.is_empty() => Some(format!("the lanes' init failed: {message}")),
                some => return some,
            }
        }
        Some(StartFailure::NoSandbox(why) | StartFailure::NoCheckpoint(why)) => {
            Some(format!("the lanes' sandbox failed: {why}"))
        }
        None => unshared_init(process),
    };
    Vec::from_iter(members.iter().filter_map(|&it| Some((it, why.clone()?))))
}

fn unshared_init(function: &LocalFunction) -> Option<String> {
    let sharing = function
        .member
        .spec
        .sharing
        .as_ref()
        .filter(|it| it.shared.repeats())?;
    let what = sharing.obstacle.as_ref().map_or("", |it| &it.what);
    Some(format!(
        "some of its init must run again after each rewind: {what}"
    ))
}

/// The process as one function, which has the memory of all the lanes.
pub(super) fn process(lanes: &[&LocalFunction]) -> Member {
    let (first, specs) = (&lanes[0].member, || lanes.iter().map(|it| &it.member.spec));
    let mut env = first.spec.env.clone();
    env.retain(|name, _| is_process_wide(name));
    env.insert("LD_PRELOAD".into(), "/var/runtime/fcfaas_lanes.so".into());
    Member {
        spec: FunctionSpec {
            handler: "fcfaas_lanes.process.handler".to_owned(),
            memory_mib: specs().map(|it| it.memory_mib).sum(),
            tmp_mib: specs().map(|it| it.tmp_mib).sum(),
            // Its request lasts for an execution, and each task has its own limit.
            timeout: MAX_STANDARD_DURATION,
            init_timeout: specs().map(|it| it.init_timeout).sum(),
            warmup: None,
            sharing: None,
            logging: LogSettings::default(),
            env,
            ..first.spec.clone()
        },
        ..first.clone()
    }
}

/// What the launcher needs to know of one lane.
pub(super) fn settings(function: &LocalFunction) -> Result<Value> {
    let Member {
        spec, qualifier, ..
    } = &function.member;
    let sharing = spec.sharing.as_ref();
    let is_warmed = sharing.is_some_and(|it| it.shared == SharedInit::Whole);
    Ok(json!({
        "variables": plain_variables(spec, function.credentials.is_some())?,
        "arn": qualifier.as_ref().map_or(spec.arn.clone(), |it| format!("{}:{it}", spec.arn)),
        "timeout_ms": spec.timeout.as_millis(),
        "rehearses": sharing.is_some_and(|it| !it.skips_rehearsal),
        "warmup": spec.warmup.as_ref().map(|it| &it.event),
        "warmups": function.loaded.as_ref().filter(|_| is_warmed).map_or(0, |it| it.warmups),
    }))
}
